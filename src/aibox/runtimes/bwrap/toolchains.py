"""The user's own compilers, interpreters and version managers, which a sandbox gets read-only.

Only the parts that hold programs are mounted. Tools look for their download caches and settings in the home,
so in a sandbox they make the project's own, and the user's stay outside with what other projects put there.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from aibox.core.plan import Mount


@dataclass(frozen=True)
class Toolchain:
    folder: str  # where it usually is, from the home
    variable: str = ""  # says where it is instead
    parts: tuple[str, ...] = ("",)
    told: bool = False  # it needs its variable inside, where the home is another one


TOOLCHAINS = (
    Toolchain(".cargo", "CARGO_HOME", ("bin",)),
    Toolchain(".rustup", "RUSTUP_HOME", told=True),
    Toolchain("go", "GOPATH", ("bin",)),
    Toolchain(".nvm", "NVM_DIR", told=True),
    Toolchain(".volta", "VOLTA_HOME", told=True),
    Toolchain(".local/share/fnm", "FNM_DIR", told=True),
    Toolchain(".npm-global", parts=("bin", "lib")),
    Toolchain(".bun", "BUN_INSTALL", ("bin", "install/global")),
    Toolchain(".deno", "DENO_INSTALL", ("bin",)),
    Toolchain(".pyenv", "PYENV_ROOT", told=True),
    Toolchain(".local/share/uv", parts=("python", "tools")),
    Toolchain(".local/share/pipx", "PIPX_HOME", ("venvs",)),
    *(Toolchain(name) for name in ("miniconda3", "miniforge3", "anaconda3")),
    Toolchain(".rbenv", "RBENV_ROOT", told=True),
    Toolchain(".gem", parts=("ruby",)),
    Toolchain(".local/share/gem", parts=("ruby",)),
    Toolchain(".sdkman", "SDKMAN_DIR", ("candidates",)),
    Toolchain(".dotnet", "DOTNET_ROOT", told=True),
    Toolchain(".ghcup"),
    Toolchain(".asdf", "ASDF_DATA_DIR", told=True),
    Toolchain(".local/share/mise", "MISE_DATA_DIR", told=True),
    Toolchain(".nix-profile"),
    Toolchain("/home/linuxbrew/.linuxbrew", "HOMEBREW_PREFIX"),
    Toolchain(".local/bin"),
)
# Relative to a toolchain's folder, or to the folder above one on PATH.
CREDENTIALS = (".npmrc", "etc/npmrc", ".condarc", "credentials", "credentials.toml")


@dataclass
class Found:
    mounts: list[Mount] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)


def find(system_path: Iterable[str]) -> Found:
    found = Found()
    for toolchain in TOOLCHAINS:
        folder = Path.home() / (os.environ.get(toolchain.variable) or toolchain.folder)
        present = [folder / part for part in toolchain.parts if os.path.isdir(folder / part)]
        found.mounts += [Mount(os.path.realpath(path), os.path.normpath(path), "ro") for path in present]
        if present and toolchain.told:
            found.env[toolchain.variable] = str(folder)
    found.mounts += [Mount(os.path.realpath(path), path, "ro") for path in _optional(system_path)]
    return found


def _optional(system_path: Iterable[str]) -> list[str]:
    """The folders of /opt that a command comes from. The rest may be checkouts, or a service's data."""
    places = os.get_exec_path()
    for folder in (*system_path, "/etc/alternatives"):
        if os.path.isdir(folder) and not os.path.islink(folder):
            links = (entry.path for entry in os.scandir(folder) if entry.is_symlink())
            places += [os.path.join(folder, os.readlink(link)) for link in links]
    paths = (os.path.normpath(place) for place in places if "/opt/" in place)
    tops = {"/".join(path.split("/")[:3]) for path in paths if path.startswith("/opt/")}
    return sorted(filter(os.path.exists, tops))
