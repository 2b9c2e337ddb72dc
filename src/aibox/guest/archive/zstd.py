"""Zstandard, through the system's libzstd.

Python has it only from 3.14, and a host may lack the `zstd` program. But apt, rpm, pacman and systemd all
link the library, so it is there in the helper and on a bwrap host alike.
"""

import ctypes
import os
from collections.abc import Iterable, Iterator
from functools import cache

from aibox.core.errors import Refused
from aibox.guest.archive import faults

# From zstd.h.
_LEVEL, _CHECKSUM, _WORKERS, _JOB_SIZE = 100, 201, 400, 401
_CONTINUE, _FINISH = 0, 2
_CHUNK = 1 << 20


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("position", ctypes.c_size_t))


def compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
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
                raise Refused(f"compression failed: {problem}", "Try `aibox backup --gzip`.")
            yield _take(target)

    try:
        for chunk in chunks:
            yield from push(chunk, _CONTINUE)
        yield from push(b"", _FINISH)
    finally:
        library.ZSTD_freeCCtx(context)


def decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    library = _library()
    context = ctypes.c_void_p(library.ZSTD_createDCtx())
    target, pending = _target(), 0
    try:
        for chunk in chunks:
            source, full = _Buffer(chunk, len(chunk)), False
            while source.position < source.size or (full and pending):
                pending = library.ZSTD_decompressStream(context, ctypes.byref(target), ctypes.byref(source))
                if problem := _problem(pending):
                    raise faults.damaged(f"zstd: {problem}")
                full = target.position == target.size
                yield _take(target)
    finally:
        library.ZSTD_freeDCtx(context)
    if pending:
        raise faults.Cut


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libzstd.so.1")
    except OSError:
        raise Refused(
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
