"""Tell whether a process is alive from wherever its files can be seen.

A pid means nothing outside its sandbox, and is used again after a restart. So the process holds a `flock`,
which the kernel frees however it ends. A sandbox's own kernel keeps its locks to itself, so there the
process also listens on a socket beside the lock. No socket reaches another node, so in a pod it renews a
lease.
"""

import errno
import fcntl
import json
import os
import socket
import stat
import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from aibox.core import inside
from aibox.core.files import folder_beneath, open_beneath

_MAX_RECORD_BYTES = 4_000_000
_SOCKET, _LEASE = ".socket", ".lease"
_RENEW_S, _LEASE_S = 2, 15


def hold(path: Path) -> int:
    """Count as alive until the returned file is closed. The path appears only once it is locked."""
    part = path.with_name(f".{path.name}.part")
    file = os.open(part, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(file, fcntl.LOCK_EX)
    show_outside(path)
    part.rename(path)
    return file


def show_outside(lock: Path) -> None:
    """Have a lock that this process holds show beyond the sandbox's kernel, until the process ends."""
    if os.environ.get(inside.OWN_KERNEL) == inside.IN_A_POD:
        from threading import Thread

        (lease := lock.with_name(lock.name + _LEASE)).touch()
        Thread(target=_renew, args=(lease,), daemon=True).start()
    elif inside.OWN_KERNEL in os.environ:
        (path := lock.with_name(lock.name + _SOCKET)).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        listener.listen()
        listener.detach()


def is_held(root: Path, relative: str) -> bool:
    try:
        with open_beneath(root, relative) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    with suppress(OSError), open_beneath(root, relative + _LEASE) as lease:  # opened, so that NFS asks anew
        return abs(time.time() - os.fstat(lease.fileno()).st_mtime) < _LEASE_S
    return _has_listener(root, PurePosixPath(relative + _SOCKET))


def _renew(lease: Path) -> None:
    while True:
        time.sleep(_RENEW_S)
        with suppress(OSError):
            os.utime(lease)


def _has_listener(root: Path, relative: PurePosixPath) -> bool:
    try:
        with folder_beneath(root, relative.parent) as folder:
            # Opened first, so that no link can lead the connection elsewhere.
            file = os.open(
                relative.name, getattr(os, "O_PATH", 0) | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder
            )
    except OSError:
        return False
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            is_socket = stat.S_ISSOCK(os.fstat(file).st_mode)
            # Nobody accepts, so its queue fills.
            return is_socket and probe.connect_ex(f"/proc/self/fd/{file}") in (0, errno.EAGAIN)
    finally:
        os.close(file)


def read_record(root: Path, relative: str) -> dict[str, Any]:
    """The JSON object in a file that a sandbox wrote, or an empty one. Its values may be anything."""
    try:
        with open_beneath(root, relative) as file:
            record = json.loads(file.read(_MAX_RECORD_BYTES))
    except (OSError, ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def text(value: object) -> str:
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def number(value: object, limit: int = 2**37) -> float:
    """A record's value if it is a number in range, else 0. The default limit keeps it a valid timestamp."""
    return value if isinstance(value, int | float) and 0 <= value < limit else 0
