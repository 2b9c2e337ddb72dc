"""Pipes in place of the files that a run is redirected to or from. On the warm path.

Through /proc a program can open any file that it holds again, to read a log or to overwrite its input.
"""

import fcntl
import os
import stat
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from select import select

from aibox.core.errors import AiboxError
from aibox.host.terminal import write
from aibox.runtimes.entry import Streams

_BLOCK = 1 << 16


@contextmanager
def piped() -> Iterator[Streams]:
    """Gives the streams for the program. After the block, each file is as if it had had that itself."""
    copiers: dict[object, _Copier] = {}  # one for both outputs if they are one file, to keep their order
    given = []
    for stream in (0, 1, 2):
        facts = os.fstat(stream)
        if stat.S_IFMT(facts.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFBLK):
            if (key := (stream == 0, facts.st_dev, facts.st_ino)) not in copiers:
                copiers[key] = _Copier(stream)
            given.append(copiers[key].pipe)
        else:
            given.append(stream)
    try:
        yield given[0], given[1], given[2]
    finally:
        failures = [copier.settle() for copier in copiers.values()]
    if failure := next(filter(None, failures), ""):
        raise AiboxError(f"cannot use a redirected file: {failure}", "The program missed a part of it.")


class _Copier:
    """A forked process. That of an output lives on for what the program leaves running."""

    def __init__(self, file: int) -> None:
        (outlet, inlet), (ended, self._running), (self._report, report) = os.pipe(), os.pipe(), os.pipe()
        self.pipe, own = (inlet, outlet) if file else (outlet, inlet)
        if os.fork():
            for end in (own, ended, report):
                os.close(end)
            return
        try:
            os.setsid()
            for other in {*map(int, os.listdir("/proc/self/fd"))} - {file, own, ended, report}:
                with suppress(OSError):
                    os.close(other)
            if file:
                _copy_out(own, file, ended, report)
            else:
                _copy_in(own, ended)
        except OSError as error:
            os.write(report, str(error.strerror).encode())
        finally:
            os._exit(0)

    def settle(self) -> str:
        """Wait until it has caught up. Returns why it failed, if it did."""
        os.close(self._running)
        os.close(self.pipe)
        with open(self._report) as report:
            return report.read()


def _copy_out(pipe: int, file: int, ended: int, report: int) -> None:
    while ended not in select([pipe, ended], [], [])[0]:
        write(file, os.read(pipe, _BLOCK))
    write(file, os.read(pipe, _waiting(pipe)))
    os.close(report)
    while data := os.read(pipe, _BLOCK):
        write(file, data)


def _copy_in(pipe: int, ended: int) -> None:
    """What the program does not read is left for the next, as in `while read`."""
    os.set_blocking(pipe, False)
    gauge = os.open(f"/proc/self/fd/{pipe}", os.O_RDONLY)
    at = os.lseek(0, 0, os.SEEK_CUR)
    while not select([ended], [pipe], [])[0] and (data := os.pread(0, _BLOCK, at)):
        with suppress(BlockingIOError):
            at += os.write(pipe, data)
    os.close(pipe)
    os.read(ended, 1)
    os.lseek(0, at - _waiting(gauge), os.SEEK_SET)


def _waiting(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
