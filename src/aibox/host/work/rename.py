"""Renames in an open folder that never destroy what has the target name."""

import ctypes
import errno
import os
import shutil
import stat
import sys

# Linux's RENAME_NOREPLACE and RENAME_EXCHANGE, and macOS's RENAME_EXCL and RENAME_SWAP.
_FUNCTION, _EXCLUSIVE, _EXCHANGE = ("renameatx_np", 4, 2) if sys.platform == "darwin" else ("renameat2", 1, 2)
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_LIBC = ctypes.CDLL(None, use_errno=True)


def exchange(folder: int, source: str, target: str, spare: str) -> None:
    """Swap two names. Where that cannot be done at once, as on NFS, `target` goes by way of `spare`."""
    if not _rename(folder, source, target, _EXCHANGE):
        os.rename(target, spare, src_dir_fd=folder, dst_dir_fd=folder)
        move(folder, source, target)
        os.rename(spare, source, src_dir_fd=folder, dst_dir_fd=folder)


def move(folder: int, source: str, target: str) -> None:
    """Rename, or raise FileExistsError."""
    if _rename(folder, source, target, _EXCLUSIVE):
        return
    mode = os.lstat(source, dir_fd=folder).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target, stat.S_IMODE(mode), dir_fd=folder)
        os.rename(source, target, src_dir_fd=folder, dst_dir_fd=folder)  # fails unless that is still empty
        return
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(source, dir_fd=folder), target, dir_fd=folder)
    else:
        try:
            os.link(source, target, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.EPERM, *_UNSUPPORTED):
                raise
            _copy(folder, source, target, stat.S_IMODE(mode))  # exFAT has no hard links either
    os.unlink(source, dir_fd=folder)


def _rename(folder: int, source: str, target: str, flags: int) -> bool:
    """False if this system or file system lacks the flag."""
    function = getattr(_LIBC, _FUNCTION, None)
    if function and function(folder, os.fsencode(source), folder, os.fsencode(target), flags) == 0:
        return True
    if function and (code := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), target)
    return False


def _copy(folder: int, source: str, target: str, mode: int) -> None:
    new = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
    with (
        open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file,
        open(os.open(target, new, mode, dir_fd=folder), "wb") as copy,
    ):
        os.fchmod(copy.fileno(), mode)
        shutil.copyfileobj(file, copy)
