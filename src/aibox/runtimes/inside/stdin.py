"""Tell the host how much of a sample of its stdin a program reads. ../stdin.py is the other side.

The program reads a pipe that a process beside it fills: with the sample, and once that is read, with the
rest. The count goes in a file, which that process keeps locked until it knows it.
"""

import fcntl
import os
import select
import signal
import sys
import termios
import time
from contextlib import suppress

from aibox.core import inside

_BLOCK = 1 << 16
_POLL_S, _LONGEST_POLL_S = 0.01, 0.5


def main(args: list[str]) -> int:
    """Become the program. The first argument is the run's name."""
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):  # Python has taken these
        signal.signal(number, signal.SIG_DFL)
    path = _path(args[0])
    report = os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    fcntl.flock(report, fcntl.LOCK_EX)
    os.rename(f"{path}.new", path)
    outlet, inlet = os.pipe()
    if not (child := os.fork()):
        try:
            os.setsid()  # the program's signals are not for it
            if not os.fork():  # nor is it the program's to wait for
                for file in (outlet, 1, 2):
                    os.close(file)
                _feed(inlet, report, path)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.dup2(outlet, 0)
    with open("/proc/self/environ", "rb") as environ:  # as it was before Python chose a locale
        env = dict(it.partition(b"=")[::2] for it in environ.read().split(b"\0") if it)
    os.execve("/bin/sh", ["/bin/sh", "-c", 'exec "$@"', "sh", *args[1:]], env)


def report(args: list[str]) -> int:
    """Print the count for the run of this name, once it is known."""
    path, pause_s = _path(args[0]), _POLL_S
    while _may_begin(args[0]) and not os.path.exists(path):
        time.sleep(pause_s := min(pause_s * 1.2, _LONGEST_POLL_S))
    try:
        with open(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            print(file.read() or 0)
    except FileNotFoundError:
        print(0)
    with suppress(FileNotFoundError):
        os.unlink(path)
    return 0


def _path(run: str) -> str:
    return f"{inside.RUN}/{run}.read"


def _may_begin(run: str) -> bool:
    """Whether aibox-enter has yet to note the run's process, or that still lives."""
    with suppress(FileNotFoundError), open(f"{inside.RUN}/runs") as runs:
        for line in runs:
            if line.startswith(f"{run} "):
                return os.path.exists(f"/proc/{line.split()[1]}")
    return True


def _feed(pipe: int, report: int, path: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    if sample := _receive(pipe, int.from_bytes(_receive(pipe, 2))):
        os.write(report, b"%d" % _offer(pipe, sample))
    else:
        os.unlink(path)  # the host may never ask
    os.close(report)
    while not _wait(pipe) & select.POLLERR and (data := os.read(0, _BLOCK)):
        while data:
            data = data[os.write(pipe, data) :]


def _receive(pipe: int, count: int) -> bytes:
    """So many bytes, or none if the program or the host leaves first."""
    data = b""
    while len(data) < count:
        if _wait(pipe) & select.POLLERR or not (more := os.read(0, count - len(data))):
            return b""
        data += more
    return data


def _offer(pipe: int, sample: bytes) -> int:
    """Returns how much was read, once that is all of it, or the program or the host has left."""
    # No event tells that a pipe is empty. But one of a single page is full until then.
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, len(sample))
    try:
        os.write(pipe, sample)
    except BrokenPipeError:
        return 0
    while _wait(pipe, select.POLLOUT) == select.POLLOUT and _unread(pipe):
        time.sleep(_POLL_S)  # gVisor counts bytes, and not pages
    with suppress(OSError):
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _BLOCK)
    return len(sample) - _unread(pipe)


def _wait(pipe: int, wanted: int = 0) -> int:
    """For input from the host, or `wanted` of the pipe. POLLERR means that the pipe has no reader left."""
    poll = select.poll()
    poll.register(0, select.POLLIN)
    poll.register(pipe, wanted)
    events = dict(poll.poll())
    return events.get(pipe, 0) | (select.POLLIN if 0 in events else 0)


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
