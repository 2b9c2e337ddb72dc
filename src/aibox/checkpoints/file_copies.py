"""Clone, hard-link or copy an open file to a name in an open folder."""

import ctypes
import errno
import fcntl
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from aibox.core import tree, walk

Progress = Callable[[int], None] | None  # gets the size of each piece that is done

_FICLONE = 0x40049409


def stamp(info: os.stat_result) -> int:
    """What tells a change from a move."""
    return hash((info.st_mtime_ns, info.st_size, info.st_ino))


def remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _create(folder: int, name: str) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)


def clone(source: int, folder: int, name: str) -> bool:
    """Btrfs, XFS and APFS can, within one disk."""
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).fclonefileat(source, folder, os.fsencode(name), 0) == 0)
    with open(_create(folder, name), "wb") as file, suppress(OSError):
        fcntl.ioctl(file, _FICLONE, source)
        os.fsync(file)
        return True
    remove(folder, name)
    return False


def link(file: walk.Entry, folder: int, name: str) -> bool:
    """It fails for another disk, and for another user's file."""
    with suppress(OSError):
        os.link(file.name, name, src_dir_fd=file.parent, dst_dir_fd=folder, follow_symlinks=False)
        if not os.path.samestat(os.lstat(name, dir_fd=folder), file.info):
            remove(folder, name)  # it was replaced meanwhile
    with suppress(FileNotFoundError):
        return os.path.samestat(os.lstat(name, dir_fd=folder), file.info)
    return False


def chunks(file: int) -> Iterator[bytes]:
    return (os.pread(file, tree.CHUNK, offset) for offset in range(0, os.fstat(file).st_size, tree.CHUNK))


def copy(source: int, folder: int, name: str, version: int, count: Progress = None) -> None:
    """It fails as soon as the source no longer has the stamp `version`."""
    try:
        with open(_create(folder, name), "wb", buffering=0) as file:
            for chunk in chunks(source):
                tree.fill(file.fileno(), [chunk])
                if stamp(os.fstat(source)) != version:
                    raise OSError(errno.EBUSY, "it changed while it was copied")
                if count:
                    count(len(chunk))
            os.fsync(file)
    except BaseException:
        remove(folder, name)
        raise
