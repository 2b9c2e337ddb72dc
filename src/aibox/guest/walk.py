"""Walk a tree that a program may be changing, by file descriptor, so that no link can lead out of it."""

import errno
import os
import resource
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

# What opening an entry gives when it was deleted or replaced since it was listed.
VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE)
DEEPEST = 20_000


class Entry(NamedTuple):
    path: str  # below the top of the walk
    name: str
    parent: int  # open until the walk leaves that folder
    info: os.stat_result


def walk(top: "os.PathLike[str]", skip: Callable[[str], bool] = lambda path: False) -> Iterator[Entry]:
    """Everything below `top`, in order of name, each folder before what it holds."""
    allow_deep_trees()
    levels = [_Level("", os.open(top, os.O_RDONLY | os.O_DIRECTORY), ExitStack())]
    try:
        while levels:
            level = levels[-1]
            if not level.names:
                levels.pop().leave()
                continue
            name = level.names.pop()
            if skip(path := level.prefix + name):
                continue
            try:
                entry = Entry(path, name, level.folder, os.lstat(name, dir_fd=level.folder))
                if stat.S_ISDIR(entry.info.st_mode):
                    levels.append(_enter(entry))
            except OSError as error:
                if error.errno in VANISHED:
                    continue
                raise OSError(error.errno, error.strerror, path) from None
            yield entry
    finally:
        for level in reversed(levels):
            level.leave()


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
        with ExitStack() as undo:
            _permit(entry, stat.S_IRUSR, undo)
            return os.open(entry.name, flags, dir_fd=entry.parent)


def allow_deep_trees() -> None:
    """Each level of a tree takes a file descriptor."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(hard, DEEPEST)
    if sys.platform == "linux" and 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Level:
    def __init__(self, prefix: str, folder: int, undo: ExitStack) -> None:
        undo.callback(os.close, folder)
        self.prefix = prefix
        self.folder = folder
        self.names = sorted(os.listdir(folder), reverse=True)
        self.leave = undo.close


def _enter(entry: Entry) -> _Level:
    needed = stat.S_IRUSR | stat.S_IXUSR
    with ExitStack() as undo:
        if entry.info.st_mode & needed != needed and os.geteuid() != 0:
            _permit(entry, needed, undo)
        folder = os.open(entry.name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=entry.parent)
        return _Level(entry.path + "/", folder, undo.pop_all())


def _permit(entry: Entry, bits: int, undo: ExitStack) -> None:
    """Add to an entry's mode until `undo`. It is held open, since `chmod` by name would follow a link."""
    if sys.platform == "linux":
        handle = os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.parent)
        undo.callback(os.close, handle)
        mode = os.fstat(handle).st_mode
        if not stat.S_ISLNK(mode):
            os.chmod(f"/proc/self/fd/{handle}", mode | bits)
            undo.callback(os.chmod, f"/proc/self/fd/{handle}", mode)
