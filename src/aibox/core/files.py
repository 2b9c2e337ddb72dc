"""File operations that survive a crash, and that no planted link can lead astray."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from aibox.core.walk import Cursor

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def folder_beneath(root: Path, relative: str | PurePosixPath, *, make: bool = False) -> Iterator[int]:
    """Open a folder below `root`, following no link on the way. New folders get their parent's owner."""
    path = PurePosixPath(relative)
    if path.is_absolute() or ".." in path.parts:
        raise PermissionError(f"{relative} leads out of {root}")
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in path.parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    own_like_parent(part, folder)
            parent, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def open_beneath(root: Path, relative: str | PurePosixPath) -> BinaryIO:
    """Open a regular file below `root` for reading. A link, pipe or device is an OSError."""
    path = PurePosixPath(relative)
    with folder_beneath(root, path.parent) as folder:
        file = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError(f"{relative} is not a regular file")
    return os.fdopen(file, "rb")


@contextmanager
def create_beneath(
    root: Path, relative: str | PurePosixPath, mode: int = 0o644, *, sync: bool = True
) -> Iterator[BinaryIO]:
    """Write a file below `root`. It gets its name only once it is whole, and with `sync` on the disk."""
    path = PurePosixPath(relative)
    part = f".aibox-{os.urandom(6).hex()}.part"
    with folder_beneath(root, path.parent, make=True) as folder:
        try:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(part, flags, mode, dir_fd=folder), "wb") as file:
                own_like_parent(part, folder)
                yield file
                file.flush()
                if sync:
                    os.fsync(file.fileno())
            os.replace(part, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(part, dir_fd=folder)


def write_whole(path: Path, data: bytes, mode: int = 0o644, *, sync: bool = True) -> None:
    """Replace a file whose folder is trusted, all at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_beneath(path.parent, path.name, mode, sync=sync) as file:
        file.write(data)


def remove_tree(path: Path) -> None:
    """Delete whatever is at `path`, however deep, read-only folders (Go's module cache) included."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with closing(Cursor(path.parent)) as cursor:
        pending = [[path.name]]  # at each level the folders that are left, of which the last is the open one
        while pending[0]:
            if not pending[-1]:
                pending.pop()
                cursor.leave()
                with suppress(FileNotFoundError):
                    os.rmdir(pending[-1].pop(), dir_fd=cursor.folder)
                continue
            try:
                cursor.enter(pending[-1][-1], unlock=stat.S_IRWXU)
            except FileNotFoundError:
                pending[-1].pop()
            else:
                pending.append(_remove_files(cursor.folder))


def _remove_files(folder: int) -> list[str]:
    """Returns the names of the folders, which are left."""
    with os.scandir(folder) as listing:
        is_folder = {item.name: item.is_dir(follow_symlinks=False) for item in listing}
    for name in is_folder:
        if not is_folder[name]:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
    return [name for name in is_folder if is_folder[name]]


def own_like_parent(name: str, folder: int) -> None:
    if os.geteuid() == 0:
        parent = os.fstat(folder)
        os.chown(name, parent.st_uid, parent.st_gid, dir_fd=folder, follow_symlinks=False)


def beneath(path: str, folders: Iterable[str]) -> bool:
    """Whether a path is one of these folders, or in one."""
    return any(path == folder or path.startswith(f"{folder.rstrip('/')}/") for folder in folders)


def mmap_updates_mtime(scratch: int) -> bool:
    """Whether at least the first write through a new mapping changes a file's times. On tmpfs it does not."""
    import mmap

    os.pwrite(scratch, b"\0", 0)
    with mmap.mmap(scratch, 1) as mapped:
        os.utime(scratch, (0, 0))
        mapped[0] += 1
        return os.fstat(scratch).st_mtime_ns != 0
