"""Compress a stream of chunks, and undo whichever compression a stream turns out to have."""

import os
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from itertools import chain
from types import ModuleType
from typing import BinaryIO

from aibox.backup.inside import tar
from aibox.core.errors import AiboxError

MAGIC = {"zst": b"\x28\xb5\x2f\xfd", "gz": b"\x1f\x8b"}  # by the ending of the file's name
CHUNK = 1 << 20
_ZSTD_SKIPPABLE = b"\x2a\x4d\x18"  # after one more byte. pzstd starts with such a frame
_GZIP_WRAPPER = 31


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
        raise tar.Truncated


def _zstd_compress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    zstd = _zstd()
    setting = zstd.CompressionParameter
    options = {setting.compression_level: 3, setting.checksum_flag: 1}
    if workers := min(os.cpu_count() or 1, 4, setting.nb_workers.bounds()[1]):  # 0 in a build without threads
        options |= {setting.nb_workers: workers, setting.job_size: 4 << 20}  # small jobs keep memory flat
    compressor = zstd.ZstdCompressor(options=options)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _zstd_decompress(chunks: Iterable[bytes]) -> Iterator[bytes]:
    zstd = _zstd()
    frame = zstd.ZstdDecompressor()
    for chunk in chunks:
        while chunk or not (frame.eof or frame.needs_input):
            if frame.eof:  # another follows
                frame = zstd.ZstdDecompressor()
            try:
                yield frame.decompress(chunk, CHUNK)
            except zstd.ZstdError as error:
                raise tar.damaged(f"zstd: {str(error).rpartition(': ')[2]}") from None
            chunk = frame.unused_data if frame.eof else b""
    if not frame.eof:
        raise tar.Truncated


def _zstd() -> ModuleType:
    """Imported late, since a Python that was compiled without zstd must still do everything else."""
    try:
        return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    except ImportError as error:
        raise AiboxError(
            f"the Python that aibox runs on has no zstd ({error})",
            "Nothing was changed. Install aibox again, on a Python that has it. `--gzip` works without it.",
        ) from None
