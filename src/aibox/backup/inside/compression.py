"""Compress a stream of chunks, and undo whichever compression a stream turns out to have.

Python has it only from 3.14, and a host may lack the `zstd` program. But apt, rpm, pacman and systemd all
link the library, so it is there in the helper and on a bwrap host alike.
"""

import ctypes
import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain
from typing import BinaryIO

from aibox.backup.inside import tar
from aibox.core.errors import AiboxError

MAGIC = {"zst": b"\x28\xb5\x2f\xfd", "gz": b"\x1f\x8b"}  # by the ending of the file's name
CHUNK = 1 << 20
_ZSTD_SKIPPABLE = b"\x2a\x4d\x18"  # after one more byte. pzstd starts with such a frame
_GZIP_WRAPPER = 31

# From zstd.h.
_LEVEL, _CHECKSUM, _WORKERS, _JOB_SIZE = 100, 201, 400, 401
_CONTINUE, _FINISH = 0, 2
_CHUNK = 1 << 20


def compress(chunks: Iterable[bytes], *, gzip: bool) -> Iterator[bytes]:
    return _gzip(chunks) if gzip else _zstd_compress(chunks)


def decompress(stream: BinaryIO) -> Iterator[bytes]:
    """No chunk is large, however well the data was compressed."""
    first = stream.read(CHUNK)
    chunks = chain([first], iter(lambda: stream.read(CHUNK), b""))
    if not first:
        raise tar.foreign("the file is empty")
    if first.startswith(MAGIC["zst"]) or first[1:4] == _ZSTD_SKIPPABLE:
        return _ahead(_zstd_decompress(chunks))
    return _ahead(_gunzip(chunks)) if first.startswith(MAGIC["gz"]) else chunks


def _ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Make the next few chunks on another core, while the caller writes out the last."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, chunks, None) for _ in range(8))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, chunks, None))
            yield chunk


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(level=3, wbits=_GZIP_WRAPPER)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _gunzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(_GZIP_WRAPPER)
    for chunk in chunks:
        while chunk:
            if inflater.eof:  # another gzip stream follows, or padding
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                inflater = zlib.decompressobj(_GZIP_WRAPPER)
            try:
                yield inflater.decompress(chunk, CHUNK)
            except zlib.error as error:
                raise tar.damaged(f"gzip: {str(error).rpartition(': ')[2]}") from None
            chunk = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if not inflater.eof:
        raise tar.Cut


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


def _zstd_compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    library = _library()
    context = ctypes.c_void_p(library.ZSTD_createCCtx())
    # Few workers with small jobs keep memory flat. A library without threads ignores both.
    settings = {_LEVEL: 3, _CHECKSUM: 1, _WORKERS: min(os.cpu_count() or 1, 4), _JOB_SIZE: 4 << 20}
    for key, value in settings.items():
        library.ZSTD_CCtx_setParameter(context, key, value)
    target = _target()

    def push(chunk: bytes, directive: int) -> Iterator[bytes]:
        source, pending = _Buffer(chunk, len(chunk)), True
        while source.position < source.size or (pending and directive == _FINISH):
            pending = library.ZSTD_compressStream2(
                context, ctypes.byref(target), ctypes.byref(source), directive
            )
            if problem := _problem(pending):
                raise AiboxError(f"compression failed: {problem}", "Try `aibox backup --gzip`.")
            yield _take(target)

    try:
        for chunk in chunks:
            yield from push(chunk, _CONTINUE)
        yield from push(b"", _FINISH)
    finally:
        library.ZSTD_freeCCtx(context)


def _zstd_decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    library = _library()
    context = ctypes.c_void_p(library.ZSTD_createDCtx())
    target, pending = _target(), 0
    try:
        for chunk in chunks:
            source, full = _Buffer(chunk, len(chunk)), False
            while source.position < source.size or (full and pending):
                pending = library.ZSTD_decompressStream(context, ctypes.byref(target), ctypes.byref(source))
                if problem := _problem(pending):
                    raise tar.damaged(f"zstd: {problem}")
                full = target.position == target.size
                yield _take(target)
    finally:
        library.ZSTD_freeDCtx(context)
    if pending:
        raise tar.Cut


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        raise AiboxError(
            "this machine has no zstd library (libzstd.so.1)",
            "Nothing was changed. Install the zstd package. `aibox backup --gzip` works without it.",
        ) from None
    library.ZSTD_createCCtx.restype = library.ZSTD_createDCtx.restype = ctypes.c_void_p
    library.ZSTD_compressStream2.restype = library.ZSTD_decompressStream.restype = ctypes.c_size_t
    library.ZSTD_isError.argtypes = library.ZSTD_getErrorName.argtypes = (ctypes.c_size_t,)
    library.ZSTD_getErrorName.restype = ctypes.c_char_p
    return library


def _problem(code: int) -> str | None:
    return _library().ZSTD_getErrorName(code).decode() if _library().ZSTD_isError(code) else None


def _target() -> _Buffer:
    return _Buffer(ctypes.cast(ctypes.create_string_buffer(_CHUNK), ctypes.c_char_p), _CHUNK)


def _take(target: _Buffer) -> bytes:
    count, target.position = target.position, 0
    return ctypes.string_at(ctypes.c_void_p.from_buffer(target), count)
