"""Share the user's stdin with the programs around a run in a container. On the warm path.

An exec takes all the input that it is sent, though its program may read none. Here a thread decides what
to send: of a file or a pipe, first a sample that stays where it is, and of a terminal, only plain lines.
"""

import os
import signal
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from select import select

from aibox.host import terminal

_SAMPLE_BYTES = 4096  # the smallest pipe holds this much
_BLOCK = 1 << 16
_SPLICE_F_NONBLOCK = 2


def can_sample() -> bool:
    """Only Linux can look into a pipe without emptying it."""
    mode = os.fstat(0).st_mode
    return stat.S_ISREG(mode) or (stat.S_ISFIFO(mode) and sys.platform == "linux")


def is_pipelines_terminal() -> bool:
    outputs = {stat.S_IFMT(os.fstat(stream).st_mode) for stream in (1, 2)}
    return os.isatty(0) and bool(outputs & {stat.S_IFIFO, stat.S_IFSOCK})


@contextmanager
def as_read(count_read: Callable[[], int | None]) -> Iterator[int]:
    """Gives the stream for a program behind inside/stdin.py, which reports to `count_read`.

    After the block, what it did not read of the sample is left for the next, as in `while read`.
    """
    from threading import Lock

    unsettled = Lock()

    def feed(sink: int, ended: int) -> None:
        if not _has_input(ended) or not unsettled.acquire(blocking=False):
            return
        try:
            sample = _sample()
            with suppress(BrokenPipeError):
                terminal.write(sink, len(sample).to_bytes(2) + sample)
            if not sample or (taken := count_read()) is None:
                taken = len(sample)
            if taken and select([0], [], [], 0)[0]:
                os.read(0, min(taken, len(sample)))
        finally:
            unsettled.release()
        while taken >= len(sample) and _has_input(ended) and (data := os.read(0, _BLOCK)):
            terminal.write(sink, data)

    try:
        with _fed_by(feed) as stream:
            yield stream
    finally:
        unsettled.acquire()


@contextmanager
def in_lines(typed: Callable[[bytes], bytes]) -> Iterator[int]:
    """Gives the stream for a program in a pipeline. A pager or a password prompt there keeps its keys."""

    def feed(sink: int, ended: int) -> None:
        while _has_input(ended):
            if not terminal.has_line():
                select([ended], [], [], terminal.POLL_S)
            elif line := os.read(0, _BLOCK):
                terminal.write(sink, typed(line))
            else:
                return

    with _fed_by(feed) as stream:
        yield stream


@contextmanager
def _fed_by(feed: Callable[[int, int], None]) -> Iterator[int]:
    """`feed` gets the other end of the pipe, and one that is readable once the block has ended."""
    from threading import Thread

    (stream, sink), (ended, running) = os.pipe(), os.pipe()

    def work() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they must wake the main thread
        with suppress(OSError), open(sink, "wb"), open(ended, "rb"):
            feed(sink, ended)

    Thread(target=work, daemon=True).start()
    with open(stream, "rb"), open(running, "wb"):
        yield stream


def _has_input(ended: int) -> bool:
    return ended not in select([0, ended], [], [])[0]


def _sample() -> bytes:
    """The next bytes of stdin, which stay in it. Empty at its end, or if it does not allow that."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.pread(0, _SAMPLE_BYTES, os.lseek(0, 0, os.SEEK_CUR))
        import ctypes

        outlet, inlet = os.pipe()
        with open(outlet, "rb") as copy:
            ctypes.CDLL(None).tee(0, inlet, ctypes.c_size_t(_SAMPLE_BYTES), _SPLICE_F_NONBLOCK)
            os.close(inlet)
            return copy.read()
    return b""
