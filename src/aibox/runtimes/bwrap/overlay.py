"""The toolbox on bwrap: aibox's files and libraries, and an /etc that adds its settings to the host's."""

import compileall
import hashlib
import os
import re
import shutil
import stat
import sys
import tempfile
import time
import tomllib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import tomli_w

from aibox.core import inside
from aibox.core.files import remove_tree
from aibox.runtimes import shipped
from aibox.runtimes.bwrap.system import HOST_ETC, python

_LIB = "/.aibox/lib"
# To compile these would delay the first launch: aibox's modules for the host, and what only `serve` loads.
_NOT_COMPILED = re.compile(
    r"/lib/aibox/(?!core/|store/|[^/]+/(inside/|__init__))[^/]+/|/lib/(pygments|markdown_it|mdurl)/"
)
_LEFT_OUT = ("etc/sudoers.d/", "etc/ssh/aibox_sshd")  # there is no sudo, and no SSH host
_ADDED = {
    "etc/zsh/zshenv": ". /etc/zsh/aibox.zshenv",
    "etc/zsh/zshrc": ". /etc/zsh/aibox.zshrc",
    "etc/bash.bashrc": r'PS1="aibox${AIBOX_WORKSPACE:+:$AIBOX_WORKSPACE} \W \\$ "',
    # /etc/profile resets PATH in login shells, which agents use for their commands.
    "etc/profile.d/00-aibox-path.sh": "PATH=$AIBOX_PATH",
}
# ssh refuses an included file whose owner is neither the user nor root, and inside, root's are nobody's.
_COPIED = ("ssh/ssh_config.d/*.conf", "crypto-policies/back-ends/openssh.config")
# Gemini CLI skips these for the same reason. It takes them by an option, but only if they are not here too.
_UNLINKED = ("etc/gemini-cli/policies",)
_RESOLVER = "/etc/resolv.conf"
# These differ from one sandbox to the next, so the overlay has links to a folder that each one brings.
OWN_ETC, OWN_FILES = "/.aibox/etc", ("hosts", "resolv.conf")
# Agents that have one file for system-wide defaults. It gets those of aibox's settings that the host's lacks.
_MERGED = [str(path.relative_to(shipped.IMAGES)) for path in shipped.IMAGES.glob("etc/*/*.toml")]
# The host's files that an overlay has a copy of.
INPUTS = tuple(f"/{place}" for place in (*_ADDED, *_MERGED))


@dataclass(frozen=True)
class Overlay:
    folder: Path
    toolbox: str  # a digest of the part that is aibox's own

    @property
    def empty_file(self) -> Path:
        return self.folder / "empty"

    def mounting(self, own_etc: Path | None) -> list[str]:
        places = {"bin": inside.BIN, "lib": _LIB, "etc": "/etc"}
        options = [word for name, at in places.items() for word in ("--ro-bind", f"{self.folder}/{name}", at)]
        options += ["--ro-bind", str(own_etc), OWN_ETC] if own_etc else ["--symlink", HOST_ETC, OWN_ETC]
        # Often a link into /run. Its folder is not mounted, since the resolver's sockets are there too.
        resolver = os.path.realpath(_RESOLVER)
        return options if resolver.startswith("/etc/") else [*options, "--ro-bind-try", resolver, resolver]


def provide(parent: Path, shell: str, more: dict[str, bytes]) -> Overlay:
    """Each is named by what it is made from and never changes, so that a live program keeps its files."""
    files = {
        place: path.read_bytes() for place, path in shipped.files().items() if not place.startswith(_LEFT_OUT)
    }
    libraries = list(_libraries())
    toolbox = _digest(files, python(), sys.version, [library.version for library in libraries])
    files = _yielding_to_host(files) | _accounts(shell) | {"empty": b""} | more
    files["bin/aibox-guest"] = shipped.launcher(python(), "-I", "-S", _LIB)
    files |= {place: _hosts_own(place) + f"\n{line}\n".encode() for place, line in _ADDED.items()}
    copied = (str(path)[1:] for pattern in _COPIED for path in sorted(Path("/etc").glob(pattern)))
    files |= {place: _hosts_own(place) for place in copied}
    links = _links(files)
    digest = _digest(toolbox, {place: data for place, data in files.items() if place[:4] != "lib/"}, links)
    if not (parent / digest).exists():
        paths = (path for library in libraries for path in library.files or ())
        wanted = (path for path in paths if path.suffix != ".pyc" and ".." not in path.parts)  # nor scripts
        _build(parent / digest, files | {f"lib/{path}": path.read_binary() for path in wanted}, links)
    return Overlay(parent / digest, toolbox)


def clear(parent: Path, keep: set[str]) -> None:
    """Delete those that no sandbox uses. One that is new may be about to be."""
    for folder in parent.glob("*"):
        if str(folder) not in keep and folder.stat().st_mtime < time.time() - 3600:
            remove_tree(folder)


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def _libraries() -> Iterator[metadata.Distribution]:
    for name in shipped.libraries():
        with suppress(metadata.PackageNotFoundError):  # a backport, which this Python does not need
            yield metadata.distribution(name)


def _yielding_to_host(shipped_files: dict[str, bytes]) -> dict[str, bytes]:
    """No file of aibox's covers one in the host's /etc, such as a company's settings for an agent."""
    files = {
        place: data
        for place, data in shipped_files.items()
        if not (place.startswith("etc/") and os.path.lexists(f"/{place}"))
    }
    for place in _MERGED:
        if place not in files and (own := _hosts_own(place).removeprefix(BOM_UTF8)):
            with suppress(ValueError):  # the agent reports a typo itself
                defaults = tomllib.loads(shipped_files[place].decode())
                files[place] = tomli_w.dumps(_merged(defaults, tomllib.loads(own.decode()))).encode()
    return files


def _merged(default: Any, own: Any) -> Any:
    """The host's values win. Lists, such as those of hooks, add up."""
    if isinstance(default, dict) and isinstance(own, dict):
        return default | {key: _merged(default.get(key), value) for key, value in own.items()}
    return [*own, *default] if isinstance(default, list) and isinstance(own, list) else own


def _accounts(shell: str) -> dict[str, bytes]:
    uid, gid = os.getuid(), os.getgid()
    users = f"aibox:*:{uid}:{gid}::{inside.HOME}:{shell}\nroot:*:0:0::/root:/bin/sh\n"
    return {
        "etc/passwd": f"{users}nobody:*:65534:65534::/:/bin/false\n".encode(),
        "etc/group": f"aibox:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n".encode(),
    }


def _hosts_own(place: str) -> bytes:
    try:
        path = Path("/", place)
        return path.read_bytes() if path.stat().st_mode & stat.S_IROTH else b""
    except OSError:
        return b""


def _links(files: dict[str, bytes]) -> dict[str, str]:
    """A link for each entry of the host's /etc, beside aibox's own."""
    unlinked = [place for place in _UNLINKED if os.getuid() and os.path.isdir(f"/{place}")]
    places = [*unlinked, *(place for place in files if place.startswith("etc/"))]
    folders = {str(folder) for place in places for folder in Path(place).parents[:-1]}
    links = {}
    for folder in sorted(folders):
        for name in sorted(os.listdir(f"/{folder}")) if os.access(f"/{folder}", os.R_OK) else ():
            if (place := f"{folder}/{name}") not in places and place not in folders:
                links[place] = HOST_ETC + place.removeprefix("etc")
    return links | {f"etc/{name}": f"{OWN_ETC}/{name}" for name in OWN_FILES}


def _build(folder: Path, files: dict[str, bytes], links: dict[str, str]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    part = Path(tempfile.mkdtemp(dir=folder.parent))
    for place, data in files.items():
        (part / place).parent.mkdir(parents=True, exist_ok=True)
        (part / place).write_bytes(data)
        (part / place).chmod(0o755 if place.startswith("bin/") else 0o644)
    for place, target in links.items():
        (part / place).parent.mkdir(exist_ok=True)
        (part / place).symlink_to(target)
    compileall.compile_dir(part / "lib", ddir=_LIB, rx=_NOT_COMPILED, quiet=2)  # it is read-only inside
    try:
        part.rename(folder)
    except OSError:  # a concurrent run was quicker
        shutil.rmtree(part)
