"""What is left of dropped workspaces: the trash, and the files of a project's last large copy, its spare.

The next workspace takes from the spare each folder in which nothing has changed, there or on the host. That
is told by stamps, which rest on each entry's inode and ctime. No sandbox can set either.
"""

import fcntl
import json
import os
import stat
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile

from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath, mmap_updates_mtime, remove_tree, write_whole
from aibox.core.walk import VANISHED, grant, walk
from aibox.store import layout
from aibox.workspaces.inside.workspace import Base, Workspace

MANY = 2000  # entries. Fewer are deleted at once, and are not worth keeping
RESERVE_BYTES = 64 << 20  # a full store would also stop every other sandbox
_MOST_SPARES = 3
_RECORD, _STATE = "stamps.json", "state"


class Stamps:
    """A number for each folder, which changes with the folder itself and with each file in it."""

    def __init__(self, before_ns: float = float("inf")) -> None:
        """What has changed since `before_ns` could change again unnoticed, so its folder never matches."""
        self.folders: Counter[str] = Counter()
        self._before_ns = before_ns

    def add(self, path: str, info: os.stat_result) -> None:
        folder = path if stat.S_ISDIR(info.st_mode) else path.rpartition("/")[0]
        self.folders[folder] += hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size))
        if info.st_ctime_ns >= self._before_ns:
            self.spoil(folder)

    def spoil(self, folder: str) -> None:
        self.folders[folder] += int.from_bytes(os.urandom(8))

    def unchanged(self, offer: Mapping[str, int | None]) -> list[str]:
        """The outermost folders below the parts that have the offer's stamps, with all that they hold."""
        changed = {path for path in {*offer, *self.folders} if offer.get(path) != self.folders[path]}
        changed |= {path for path in offer if "/" not in path}
        changed |= {parent for path in changed for parent in tree.parents(path)}
        return [path for path in offer if path not in changed and path.rpartition("/")[0] in changed]


@dataclass
class Spare:
    folder: Path
    base: Base
    # The host's stamp of each folder that is as it was planted, and None for the others.
    offer: dict[str, int | None]
    _files: dict[str, int]  # the stamps here, less those of the folders

    @classmethod
    def take(cls, workspace: Workspace, owner: tuple[int, int]) -> "Spare | None":
        """It is then this job's alone, and what is left of it goes when the workspace is unlocked."""
        with suppress(OSError, AiboxError, ValueError):  # there is none, or its sandbox made it unreadable
            folder = (workspace.root / layout.spare(workspace.path)).rename(workspace.scratch())
            ids, needs, host, files, folders = json.loads((folder / _STATE / _RECORD).read_bytes())
            if tuple(ids) != owner or not has_room_for_two(workspace.root, *needs):
                remove_tree(folder)
                return None
            base = Base.load(folder / _STATE)
            now = Stamps(base.made_ns)
            for item in tree.scan(folder, "", lambda path, _: path == _STATE):
                now.add(item.path, item.stat())
            intact = {path for path in folders if now.folders[path] == files[path] + folders[path]}
            offer = {path: host.get(path) if path in intact else None for path in {*now.folders, *folders}}
            return cls(folder, base, offer, files)
        return None

    def move(self, folders: Collection[str], into: Path, planted: Stamps) -> None:
        for path in folders:
            try:
                self._move(path, into)
            except OSError as error:
                if error.errno not in VANISHED:  # else the host has just replaced it, or its parent
                    raise
        moved = {*folders}
        for path, stamp in self.offer.items():
            if stamp is not None and not moved.isdisjoint((path, *tree.parents(path))):
                planted.folders[path] = self._files[path]

    def _move(self, path: str, into: Path) -> None:
        parent, _, name = path.rpartition("/")
        with folder_beneath(self.folder, parent) as old, folder_beneath(into, parent) as new:
            os.fchmod(old, 0o700)
            read_only = grant(old, name, stat.S_IWUSR)  # which moving a folder takes
            os.rename(name, name, src_dir_fd=old, dst_dir_fd=new)
            if read_only:
                os.chmod(name, tree.mode_of(read_only), dir_fd=new)


def record(
    staged: Workspace, owner: tuple[int, int], needs: list[int], host: Mapping[str, int], planted: Stamps
) -> None:
    """Let a new workspace become a spare. `planted` has each folder, with the stamps of its files alone."""
    with TemporaryFile(dir=staged.state) as scratch:
        if not mmap_updates_mtime(scratch.fileno()):  # a sandbox's change could go unnoticed
            return
    folders = Stamps()
    for path in planted.folders:
        with suppress(OSError):  # it never matches
            folders.add(path, os.lstat(f"{staged.folder}/{path}"))
    saved = owner, needs, host, planted.folders, folders.folders
    write_whole(staged.state / _RECORD, json.dumps(saved).encode(), sync=False)


def discard(workspace: Workspace) -> bool:
    """Take a workspace out of the store. Returns whether `empty_trash` has any of it left to delete."""
    root = workspace.root
    if not (workspace.state / _RECORD).exists():
        return _move_to_trash(root, [workspace.folder, workspace.state])
    folder = workspace.folder.rename(workspace.scratch())
    rest = [one for one in folder.iterdir() if one.name not in workspace.parts]
    (place := root / layout.spare(workspace.path)).parent.mkdir(exist_ok=True)
    others = sorted({*place.parent.iterdir()} - {place}, key=_kept_at, reverse=True)
    in_trash = _move_to_trash(root, [*rest, place, *others[_MOST_SPARES - 1 :]])
    workspace.state.rename(folder / _STATE)
    with suppress(OSError):  # a concurrent copy was quicker
        folder.rename(place)
    return in_trash


def has_room_for_two(root: Path, files: int, size: int) -> bool:
    disk = os.statvfs(root)
    inodes = not disk.f_files or 2 * files <= disk.f_favail
    return inodes and 2 * size + RESERVE_BYTES <= disk.f_bavail * disk.f_frsize


def clear_trash(root: Path, *, spares_too: bool = False) -> None:
    if spares_too:
        _move_to_trash(root, root.glob(f"{layout.SPARES}/*"))
    with open(f"{_trash(root)}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for place in _trash(root).iterdir():
            with suppress(FileNotFoundError):  # `_move_to_trash` is deleting it
                remove_tree(place)


def _move_to_trash(root: Path, folders: Iterable[Path]) -> bool:
    """Rename them away, in this order. Returns whether they were too large to delete at once."""
    places = list(_moved(folders, _trash(root)))
    with suppress(OSError):
        if sum(1 for _ in islice(chain(*map(walk, places)), MANY)) < MANY:
            for place in places:
                remove_tree(place)
    return any(place.exists() for place in places)


def _moved(folders: Iterable[Path], into: Path) -> Iterator[Path]:
    for folder in folders:
        with suppress(FileNotFoundError):
            yield folder.rename(into / os.urandom(6).hex())


def _kept_at(spare: Path) -> float:
    with suppress(FileNotFoundError):  # a concurrent copy has taken it
        return spare.stat().st_ctime
    return 0


def _trash(root: Path) -> Path:
    folder = root / layout.CACHE / "work" / "trash"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
