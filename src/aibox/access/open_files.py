"""Tell which files a program can still reach under a mount that came after it opened them. For Linux."""

import errno
import fcntl
import os
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from aibox.access.versions import SAVE_S
from aibox.core import processes
from aibox.core.files import open_beneath

_POLL_S = 0.005


def in_use(paths: Collection[str], pids: Iterable[int] = ()) -> set[str]:
    """The files that anyone has open or mapped, and all that one of `pids` has a handle on or works in.

    Reading counts too, since /proc/self/fd opens such a file anew for writing.
    """
    found, deadline = set(filter(_is_open, paths)), time.monotonic() + SAVE_S
    while found and time.monotonic() < deadline:  # the user's editor or git may be about to close it
        time.sleep(_POLL_S)
        found = set(filter(_is_open, found))
    links = (link for pid in pids for link in (f"/proc/{pid}/cwd", *processes.descriptors(pid)))
    handles = {_file_id(link, follow=True) for link in links} - {None}
    return found | {path for path in paths if _file_id(path, follow=False) in handles}


def _is_open(path: str) -> bool:
    """The kernel refuses a lease on such a file, even if its process is root's. True when in doubt."""
    if sys.platform != "linux" or os.path.islink(path) or not os.path.isfile(path):
        return False
    try:
        with open_beneath(Path(path).parent, os.path.basename(path)) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO, at another's open, would end us
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a child of another thread may share it
    except OSError as error:
        return error.errno not in (errno.ENOENT, errno.EINVAL)  # it is gone, or the disk has no leases
    return False


def _file_id(path: str, *, follow: bool) -> tuple[int, int] | None:
    with suppress(OSError):
        return (info := os.stat(path, follow_symlinks=follow)).st_dev, info.st_ino
    return None
