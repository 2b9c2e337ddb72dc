"""Read the paths in git's index, in its usual form only. On the warm path, where git takes too long."""

import os

_HEADERS = (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3")  # version 4 shortens the paths
_FLAGS = 60  # their place in an entry, after the file's `stat` and its SHA-1
_EXTENDED = 0x40  # two more bytes of flags follow
_CHECKSUM_BYTES = 20
_MAX_BYTES = 200_000_000


def paths(index: str) -> list[bytes] | None:
    """None for any other form, which is for git to read."""
    try:
        with open(os.open(index, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            data = file.read(min(os.fstat(file.fileno()).st_size, _MAX_BYTES))
        return _parse(data) if data.startswith(_HEADERS) else None
    except (OSError, IndexError):
        return None


def _parse(data: bytes) -> list[bytes] | None:
    found, at = [], 12
    for _ in range(int.from_bytes(data[8:12])):
        high, low = data[at + _FLAGS], data[at + _FLAGS + 1]
        start = at + _FLAGS + (4 if high & _EXTENDED else 2)
        end = start + ((high & 0xF) << 8 | low)
        if start == end or data[end]:  # as with SHA-256
            return None
        found.append(data[start:end])
        at += (end - at + 8) & ~7
    while at < len(data) - _CHECKSUM_BYTES:
        if not data[at : at + 4].isupper():  # an extension that readers must know, as of a split index
            return None
        at += 8 + int.from_bytes(data[at + 4 : at + 8])
    return found if at == len(data) - _CHECKSUM_BYTES else None
