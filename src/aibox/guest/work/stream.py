"""Entries on a pipe between the host and a job.

This is not tar, because `tarfile` takes several times as long as the files themselves, and because the end
must be marked: a sender that was killed must never pass for one that finished.
"""

import os
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO

from aibox.guest.errors import Refused
from aibox.guest.work.tree import CHUNK, Entry

_HEADER = struct.Struct("!cHIqIQ")  # kind, mode, length of the path, seconds, nanoseconds, size
_END = b"."


def send(entries: Iterable[Entry], pipe: IO[bytes]) -> None:
    waiting = bytearray()  # one write for many small files
    for path, kind, mode, mtime_ns, size, body in entries:
        name = os.fsencode(path)
        waiting += _HEADER.pack(kind.encode(), mode, len(name), *divmod(mtime_ns, 10**9), size)
        waiting += name
        for chunk in body:
            waiting += chunk
            if len(waiting) > CHUNK // 16:
                pipe.write(waiting)
                waiting.clear()
    pipe.write(waiting + _HEADER.pack(_END, 0, 0, 0, 0, 0))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[Entry]:
    while True:
        kind, mode, length, seconds, nanoseconds, size = _HEADER.unpack(_take(pipe, _HEADER.size))
        if kind == _END:
            return
        path = os.fsdecode(_take(pipe, length))
        body = (_take(pipe, size),) if size <= CHUNK else _chunks(pipe, size)
        yield Entry(path, kind.decode(), mode & 0o777, seconds * 10**9 + nanoseconds, size, body)
        if size > CHUNK:
            deque(body, maxlen=0)  # whatever the reader left


def _chunks(pipe: IO[bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK):
        yield _take(pipe, min(CHUNK, size - offset))


def _take(pipe: IO[bytes], count: int) -> bytes:
    data = pipe.read(count)
    if len(data) != count:
        raise Refused("the files stopped coming halfway", "Nothing was changed. Try again.", kind="cut")
    return data
