"""Read and write one small file or link where a sandbox can write too, following no link."""

import os
import stat
from contextlib import suppress
from pathlib import Path, PurePosixPath

from aibox.access.inside.git_settings import overwrite
from aibox.core.files import create_beneath, folder_beneath, open_beneath

Version = tuple[int, bytes]  # its type and permissions, and its contents or a link's target

MAX_BYTES = 16 << 20
SAVE_S = 0.1  # some editors remove a file before they write the new one
_UNREAD = 0  # the type of what is too large, unreadable, or neither a file nor a link


def read(root: Path, path: Path) -> Version | None:
    """None if there is nothing, or a folder. `root` is a trusted folder above it."""
    try:
        if stat.S_ISLNK((info := path.lstat()).st_mode):
            return stat.S_IFLNK, os.fsencode(os.readlink(path))
    except OSError:
        return None
    if stat.S_ISDIR(info.st_mode):
        return None
    try:
        with open_beneath(root, str(path.relative_to(root))) as file:
            if info.st_size <= MAX_BYTES:
                return stat.S_IFREG | info.st_mode & 0o777, file.read(MAX_BYTES)
    except FileNotFoundError:
        return None
    except OSError:
        pass
    return _UNREAD, b"%d" % info.st_mtime_ns


def is_whole(version: Version) -> bool:
    """Whether `write` can make it again."""
    return version[0] != _UNREAD


def is_file(version: Version | None) -> bool:
    return version is not None and stat.S_ISREG(version[0])


def text_of(version: Version | None) -> bytes:
    return version[1] if version and is_file(version) else b""


def write(root: Path, path: Path, version: Version | None, *, in_place: bool = False) -> None:
    """None deletes it. A file that is mounted, or mounted on, must be written `in_place`."""
    relative = PurePosixPath(path.relative_to(root))
    if version and is_file(version) and not in_place:
        with create_beneath(root, relative) as file:
            os.fchmod(file.fileno(), stat.S_IMODE(version[0]))
            file.write(version[1])
        return
    with folder_beneath(root, relative.parent, make=bool(version)) as folder:
        if version and is_file(version):
            with suppress(OSError, ValueError, NotImplementedError):  # it may be read-only
                os.chmod(path.name, 0o600, dir_fd=folder, follow_symlinks=False)
            flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(path.name, flags, 0o600, dir_fd=folder), "wb") as file:
                overwrite(file.fileno(), version[1])
                os.fchmod(file.fileno(), stat.S_IMODE(version[0]))
            return
        with suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=folder)
        if version and is_whole(version):
            os.symlink(os.fsdecode(version[1]), path.name, dir_fd=folder)
