"""Walk a tree that a program may be changing, by file descriptor, so that no link can lead out of it.

A sandbox can nest folders without end. So nothing here recurses, opens a long path or holds each level open.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from aibox.core.errors import AiboxError

# What opening an entry gives when it was deleted or replaced since it was listed.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE)
MAX_DEPTH = 200  # of a tree that aibox takes in: a project, a workspace's work, a kit, a profile

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_OPEN_LEVELS = 32


def is_too_deep(folder: str) -> bool:
    """Of a path from the top of its tree."""
    return folder.count("/") >= MAX_DEPTH


def require_shallow(folder: str, top: str = "") -> None:
    if is_too_deep(folder):
        start = os.path.join(top, *folder.split("/")[:3])
        raise AiboxError(
            f"folders are nested more than {MAX_DEPTH} deep in {start}",
            "Nothing was changed. Delete them or move them away, then try again.",
        )


class Entry(NamedTuple):
    path: str  # below the top of the walk
    name: str
    parent: int  # open until the next entry
    info: os.stat_result


@dataclass
class _Level:
    folder: int | None  # None while it is closed
    info: os.stat_result
    locked: int | None = None  # the mode to give back


class Cursor:
    """An open folder that moves down and up a tree of any depth."""

    def __init__(self, top: "os.PathLike[str] | int") -> None:
        flags = os.O_RDONLY | os.O_DIRECTORY
        self.folder = os.dup(top) if isinstance(top, int) else os.open(top, flags)
        self._levels = [_Level(self.folder, os.fstat(self.folder))]

    def enter(self, name: str, unlock: int = 0) -> None:
        """Its owner, who is us, gets the permissions in `unlock` until it is left."""
        locked = _unlock(self.folder, name, unlock) if unlock and os.geteuid() != 0 else None
        self.folder = os.open(name, _FOLDER, dir_fd=self.folder)
        self._levels.append(_Level(self.folder, os.fstat(self.folder), locked))
        if len(self._levels) > _OPEN_LEVELS and (far := self._levels[-_OPEN_LEVELS - 1]).folder is not None:
            os.close(far.folder)
            far.folder = None

    def leave(self) -> None:
        above = self._levels[-2]
        if above.folder is None:
            folder = os.open("..", _FOLDER, dir_fd=self.folder)
            if not os.path.samestat(os.fstat(folder), above.info):
                os.close(folder)
                raise OSError(errno.EBUSY, "a folder was moved while aibox was in it")
            above.folder = folder
        self.folder = above.folder
        self._close_last()

    def close(self) -> None:
        with suppress(OSError):
            while len(self._levels) > 1:
                self.leave()
        while self._levels:
            self._close_last()

    def _close_last(self) -> None:
        level = self._levels.pop()
        if level.folder is not None:
            if level.locked is not None:
                os.fchmod(level.folder, level.locked)
            os.close(level.folder)


def walk(
    top: "os.PathLike[str] | int", skip: Callable[[str], bool] = lambda path: False, *, unlock: bool = True
) -> Iterator[Entry]:
    """Everything below `top`, in order of name, each folder before what it holds.

    Without `unlock`, no mode is changed, and a folder that cannot be read counts as empty.
    """
    needed = stat.S_IRUSR | stat.S_IXUSR
    with closing(Cursor(top)) as cursor:
        prefix, pending = "", [_names(cursor)]
        while pending[-1] or len(pending) > 1:
            if not pending[-1]:
                pending.pop()
                cursor.leave()
                prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
                continue
            name = pending[-1].pop()
            if skip(path := prefix + name):
                continue
            try:
                entry = Entry(path, name, cursor.folder, os.lstat(name, dir_fd=cursor.folder))
                if stat.S_ISDIR(entry.info.st_mode) and (
                    unlock or os.access(name, os.R_OK | os.X_OK, dir_fd=cursor.folder)
                ):
                    cursor.enter(name, needed & ~entry.info.st_mode)
                    prefix = path + "/"
                    pending.append(_names(cursor))
            except OSError as error:
                if error.errno in VANISHED:
                    continue
                raise OSError(error.errno, error.strerror, path) from None
            yield entry


def walk_only(top: "os.PathLike[str]", path: str) -> Iterator[Entry]:
    """One path below `top` with all that it holds, after the folders that lead to it."""
    inside = path + "/"
    return walk(top, lambda other: not (other.startswith(inside) or inside.startswith(other + "/")))


def open_entry(entry: Entry) -> int:
    """Open a file for reading, even one that its owner, who is us, may not read."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        return os.open(entry.name, flags, dir_fd=entry.parent)
    except PermissionError:
        locked = _unlock(entry.parent, entry.name, stat.S_IRUSR)
        file = os.open(entry.name, flags, dir_fd=entry.parent)
        if locked is not None:
            os.fchmod(file, locked)
        return file


def _names(cursor: Cursor) -> list[str]:
    with suppress(FileNotFoundError):  # deleted since it was entered
        return sorted(os.listdir(cursor.folder), reverse=True)
    return []


def _unlock(folder: int, name: str, bits: int) -> int | None:
    """Add to the mode of an entry of ours that lacks them, following no link. Returns its old mode."""
    info = os.lstat(name, dir_fd=folder)
    if info.st_mode & bits == bits or info.st_uid != os.geteuid():
        return None
    mode = stat.S_IMODE(info.st_mode)
    if sys.platform == "linux":  # whose `chmod` by name always follows a link
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            if not os.path.samestat(os.fstat(handle), info):
                return None
            os.chmod(f"/proc/self/fd/{handle}", mode | bits)
        finally:
            os.close(handle)
    else:
        os.chmod(name, mode | bits, dir_fd=folder, follow_symlinks=False)
    return mode
