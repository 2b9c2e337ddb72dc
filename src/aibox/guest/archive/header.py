"""The headers of a tar archive.

`tarfile` cannot write sparse files, takes a cut archive for a whole one, and spends longer on a header than
the rest of a backup does on a file. So aibox writes POSIX pax itself, and reads that, ustar and GNU.
"""

import os
import struct
from dataclasses import dataclass
from functools import lru_cache

BLOCK = 512
END = bytes(2 * BLOCK)
FILE, HARD_LINK, LINK, FOLDER, PIPE = b"0", b"1", b"2", b"5", b"6"
PAX, PAX_GLOBAL, LONG_NAME, LONG_LINK, GNU_SPARSE = b"x", b"g", b"L", b"K", b"S"

_USTAR = b"ustar\x0000"
_FIELDS = struct.Struct("100s8s8s8s12s12s8sc100s8s80x155s12x")
_BILLION = 10**9

Extents = list[tuple[int, int]]  # the offset and length of each stretch of a file that is not a hole


@dataclass(slots=True)
class Member:
    name: str
    kind: bytes
    mode: int = 0o644
    uid: int = 0
    gid: int = 0
    mtime_ns: int = 0
    size: int = 0
    link: str = ""
    extents: Extents | None = None

    @property
    def stored(self) -> int:
        """How many bytes of the file the archive holds."""
        return self.size if self.extents is None else sum(length for _, length in self.extents)


def padding(size: int) -> bytes:
    return END[: -size % BLOCK]


def encode(member: Member) -> bytes:
    """All that comes before a member's data."""
    name = os.fsencode(f"./{member.name}/" if member.kind == FOLDER else f"./{member.name}")
    link = os.fsencode(f"./{member.link}" if member.kind == HARD_LINK else member.link)
    records, holes, size = b"", b"", member.size
    if member.extents is not None:
        extents = [*member.extents, (size, 0)]
        holes = b"%d\n" % len(extents) + b"".join(b"%d\n%d\n" % extent for extent in extents)
        holes += padding(len(holes))
        records += _record(b"GNU.sparse.major=1") + _record(b"GNU.sparse.minor=0")
        records += _record(b"GNU.sparse.name=" + name) + _record(b"GNU.sparse.realsize=%d" % size)
        name, size = b"./GNUSparseFile.0/data", len(holes) + member.stored
    if len(name) > 100:
        records += _record(b"path=" + name)
    if len(link) > 100:
        records += _record(b"linkpath=" + link)
    uid, gid = member.uid, member.gid
    if size >= 8**11:
        records, size = records + _record(b"size=%d" % size), 0
    if max(uid, gid) >= 8**7:
        records, uid, gid = records + _record(b"uid=%d" % uid) + _record(b"gid=%d" % gid), 0, 0
    seconds, fraction = divmod(abs(member.mtime_ns), _BILLION)
    if fraction or member.mtime_ns < 0 or seconds >= 8**11:
        records += _record(b"mtime=%s%d.%09d" % (b"-" * (member.mtime_ns < 0), seconds, fraction))
    block = _block(name, member.kind, size, member.mode, uid, gid, seconds % 8**11, link)
    if not records:
        return block
    return b"".join((_pax_block(len(records)), records, padding(len(records)), block, holes))


def decode(block: bytes) -> Member:
    """What one block says by itself. Raises ValueError if it is no header."""
    name, mode, uid, gid, size, mtime, checksum, kind, link, magic, prefix = _FIELDS.unpack(block)
    if number(checksum) != sum(block) - sum(checksum) + 256:
        raise ValueError("wrong checksum")
    path = text(name)
    if prefix[0] and magic == _USTAR:
        path = f"{text(prefix)}/{path}"
    owner = number(uid), number(gid)
    return Member(
        path, kind, number(mode) & 0o7777, *owner, number(mtime) * _BILLION, number(size), text(link)
    )


def parse_records(data: bytes) -> dict[bytes, bytes]:
    """The keys and values of a pax header. Raises ValueError."""
    records, start = {}, 0
    while start < len(data):
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data) or data[end - 1] != ord("\n"):
            raise ValueError("wrong length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def amend(member: Member, records: dict[bytes, bytes]) -> None:
    """Let a pax header override the block that follows it. Raises ValueError."""
    for key, value in records.items():
        if key == b"mtime":
            seconds, _, fraction = value.partition(b".")
            member.mtime_ns = int(seconds + fraction[:9].ljust(9, b"0"))
        elif key == b"path":
            member.name = text(value)
        elif key == b"linkpath":
            member.link = text(value)
        elif key in (b"size", b"uid", b"gid"):
            setattr(member, key.decode(), int(value))


def number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's binary form, for what is too big for octal
        return int.from_bytes(field, signed=True) if field[0] == 0xFF else int.from_bytes(field[1:])
    return int(field.strip(b" \0") or b"0", 8)


def text(field: bytes) -> str:
    return os.fsdecode(field.partition(b"\0")[0])


def _record(pair: bytes) -> bytes:
    length = len(pair) + 2
    length += len(str(length + len(str(length))))  # the length counts its own digits
    return b"%d %s\n" % (length, pair)


@lru_cache(maxsize=512)
def _pax_block(size: int) -> bytes:
    return _block(b"./PaxHeader", PAX, size, 0o644, 0, 0, 0, b"")


def _block(
    name: bytes, kind: bytes, size: int, mode: int, uid: int, gid: int, mtime: int, link: bytes
) -> bytes:
    name, link = name[:100], link[:100]
    numbers = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (mode, uid, gid, size, mtime)
    checksum = b"%06o\0 " % (sum(name + numbers + kind + link + _USTAR) + 256)
    fields = (name.ljust(100, b"\0"), numbers, checksum, kind, link.ljust(100, b"\0"), _USTAR)
    return b"".join(fields).ljust(BLOCK, b"\0")
