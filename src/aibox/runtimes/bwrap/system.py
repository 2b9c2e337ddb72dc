"""What a sandbox sees of the host: its system and the user's toolchains, read-only, less their secrets."""

import os
import stat
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aibox.core import masks
from aibox.core.guard import SECRETS
from aibox.core.masks import beneath
from aibox.core.plan import Mount
from aibox.runtimes.bwrap import toolchains

# /etc itself is aibox's, with links into this one. It is at the top, so that links like ../usr still work.
HOST_ETC = "/.etc"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt", "/nix/store")
_CPUS = "/sys/devices/system"
_USUAL_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


@dataclass(frozen=True)
class System:
    links: dict[str, str]  # such as /bin, on a system with a merged /usr
    mounts: tuple[Mount, ...]
    env: dict[str, str]
    inputs: tuple[str, ...]

    @property
    def linking(self) -> list[str]:
        return [word for name, target in self.links.items() for word in ("--symlink", target, name)]

    def shows(self, path: str) -> bool:
        return beneath(path, [*self.links, *(mount.target for mount in self.mounts if mount.mode == "ro")])


def survey(own: list[Path]) -> System:
    """`own` are aibox's folders, which must not show even if they are in a system folder."""
    links = {path: os.readlink(path) for path in _SYSTEM if _is_alias(path)}
    folders = [path for path in (*_SYSTEM, _CPUS) if path not in links and os.path.isdir(path)]
    mounts = [Mount(os.path.realpath(path), path, "ro") for path in folders]
    mounts.append(Mount("/etc", HOST_ETC, "ro"))

    home = os.path.realpath(Path.home())
    kept_out = [os.path.realpath(path) for path in (*own, *(Path(home, name) for name in SECRETS))]
    tools = toolchains.find()
    # The guest's code runs on the Python that aibox runs on, since the system's may be too old.
    python = os.path.realpath(sys.executable)
    interpreter = (python, f"{os.path.realpath(sys.base_prefix)}/lib")
    for mount in [*tools.mounts, *(Mount(path, path, "ro") for path in interpreter)]:
        too_wide = beneath(home, [mount.source]) or beneath(mount.source, kept_out)
        if not too_wide and not beneath(mount.target, [*links, *(known.target for known in mounts)]):
            mounts.append(mount)

    restricted, read = _restricted("/etc")
    hidden = [*kept_out, *restricted, *_credentials(home, mounts)]
    env = tools.env | {"AIBOX_PYTHON": python}
    return System(links, (*mounts, *_masks(hidden, mounts)), env, (*read, "/usr/bin"))


def search_path(shown: list[str]) -> list[str]:
    """The folders of the user's PATH that are among those shown."""
    entries = [entry for entry in os.environ.get("PATH", "").split(":") if os.path.isabs(entry)]
    # fnm and others put a link on PATH that is outside their folder.
    entries = [entry if beneath(entry, shown) else os.path.realpath(entry) for entry in entries]
    return list(dict.fromkeys([*(entry for entry in entries if beneath(entry, shown)), *_USUAL_PATH]))


def _is_alias(path: str) -> bool:
    return os.path.islink(path) and beneath(os.path.realpath(path), ["/usr"])


def _credentials(home: str, mounts: list[Mount]) -> Iterator[str]:
    yield from (os.path.realpath(f"{home}/{name}") for name in masks.CREDENTIALS)
    prefixes = [os.path.dirname(entry) for entry in os.get_exec_path()]
    for folder in {*prefixes, *(mount.source for mount in mounts)}:
        if not beneath(folder, ["/usr", "/etc"]) and folder != "/":
            yield from (os.path.realpath(f"{folder}/{name}") for name in toolchains.CREDENTIALS)


def _restricted(top: str) -> tuple[list[str], list[str]]:
    """What this user may read there and others may not (for root, /etc/shadow), and the folders read."""
    found, read = [], [top]
    for folder in read:
        try:
            entries = [
                (entry.path, entry.stat(follow_symlinks=False).st_mode) for entry in os.scandir(folder)
            ]
        except OSError:
            continue
        for path, mode in entries:
            if stat.S_ISSOCK(mode) or (not mode & stat.S_IROTH and os.access(path, os.R_OK)):
                found.append(path)
            elif stat.S_ISDIR(mode):
                read.append(path)
    return found, read


def _masks(paths: list[str], mounts: list[Mount]) -> list[Mount]:
    found: dict[str, Mount] = {}
    for path in sorted(filter(os.path.exists, paths)):
        for target in masks.shown_at(path, mounts):
            if not beneath(target, found):
                found[target] = masks.mask(target, folder=os.path.isdir(path))
    return list(found.values())
