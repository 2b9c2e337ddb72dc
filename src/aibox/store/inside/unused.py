"""Jobs that find and delete what the store can do without. It is downloaded again when it is needed."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from aibox.core.files import folder_beneath, remove_tree
from aibox.core.walk import grant, walk
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

_TRASH = f"{layout.CACHE}/cleaned"


@dataclass(frozen=True)
class Unused:
    name: str
    paths: list[str]
    disk_bytes: int


def agents(job: Job) -> list[Unused]:
    """The versions that an update has replaced."""
    with opened(job.root):
        found = []
        for link in sorted(job.root.glob(f"{layout.AGENTS}/*/current")):
            # `fresh` is an installation that may be under way.
            kept = ("fresh", os.readlink(link))
            found += [_version(job.root, old) for old in _folders(link.parent) if old.name not in kept]
        return found


def toolchains(job: Job, wanted: list[str]) -> list[Unused]:
    """The versions that none of these links leads to."""
    with opened(job.root):
        tools = job.root / layout.TOOLS
        kept = {(tools / link).resolve() for link in wanted}
        versions = [folder for tool in sorted(tools.glob("[!.]*")) for folder in _folders(tool)]
        found = [_version(job.root, folder) for folder in versions if folder.resolve() not in kept]
        for one in found:  # the links go first, so that a kill leaves none dangling
            folder = job.root / one.paths[0]
            links = (link for link in folder.parent.glob("for-*") if os.readlink(link) == folder.name)
            one.paths[:0] = (str(link.relative_to(job.root)) for link in links)
        return found


def caches(job: Job, homes: list[str]) -> list[Unused]:
    """One for each of these homes that has any, named as that home."""
    with opened(job.root):
        found = []
        for home in homes:
            sizes = {path: _bytes(job.root, path) for path in (f"{home}/{at}" for at in layout.HOME_CACHES)}
            if paths := [path for path, used in sizes.items() if used]:
                found.append(Unused(home, paths, sum(sizes.values())))
        return found


def spares(job: Job) -> list[Unused]:
    """The files of dropped copies, each named by its path."""
    with opened(job.root):
        paths = (str(folder.relative_to(job.root)) for folder in sorted(job.root.glob(f"{layout.SPARES}/*")))
        return [Unused(path, [path], _bytes(job.root, path)) for path in paths]


def delete(job: Job, paths: list[str]) -> None:
    """Each is moved aside first, so that a kill leaves it whole or gone. No link on its way is followed."""
    with opened(job.root):
        (trash := job.root / _TRASH).mkdir(parents=True, exist_ok=True)
        for path in map(PurePosixPath, paths):
            with suppress(OSError), folder_beneath(job.root, path.parent) as folder:
                # To move a folder takes the right to write in it, which Go's module cache withholds.
                grant(folder, path.name, stat.S_IWUSR)
                os.rename(path.name, trash / os.urandom(8).hex(), src_dir_fd=folder)
        for moved in trash.iterdir():
            remove_tree(moved)


def _folders(parent: Path) -> Iterator[Path]:
    return (path for path in sorted(parent.iterdir()) if path.is_dir() and not path.is_symlink())


def _version(root: Path, folder: Path) -> Unused:
    path = str(folder.relative_to(root))
    return Unused(f"{folder.parent.name} {folder.name}", [path], _bytes(root, path))


def _bytes(root: Path, path: str) -> int:
    """What deleting a folder frees. A file with a second name, as uv makes them, stays."""
    with suppress(OSError), folder_beneath(root, path) as folder:
        files = (entry.info for entry in walk(folder, unlock=False) if stat.S_ISREG(entry.info.st_mode))
        return sum(info.st_blocks * 512 for info in files if info.st_nlink == 1)
    return 0
