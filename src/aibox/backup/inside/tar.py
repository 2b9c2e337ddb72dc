"""The tar format: encode headers, and read a stream strictly.

`tarfile` cannot write sparse files, accepts a truncated archive, and spends longer on a header than the rest
of a backup does on a file. So aibox writes POSIX pax itself, and reads that, ustar and GNU.
"""

import hashlib
import os
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from aibox.core.errors import AiboxError
from aibox.store.inside.swap import part_of

BLOCK = 512
END = bytes(2 * BLOCK)
FILE, HARD_LINK, LINK, FOLDER, PIPE = b"0", b"1", b"2", b"5", b"6"
PAX, PAX_GLOBAL, LONG_NAME, LONG_LINK, GNU_SPARSE = b"x", b"g", b"L", b"K", b"S"

_USTAR = b"ustar\x0000"
_FIELDS = struct.Struct("100s8s8s8s12s12s8sc100s8s80x155s12x")
_NS_PER_S = 10**9

Extents = list[tuple[int, int]]  # the offset and length of each stretch of a file that is not a hole

_MAX_HEADER_BYTES = 16 << 20
_EXTENSION_KINDS = (PAX, PAX_GLOBAL, LONG_NAME, LONG_LINK)
_REGULAR_KINDS = (b"\0", b"7", GNU_SPARSE)

_COPY_AGAIN = "Nothing was changed. Copy the file again, or pick another backup."


class BadArchive(AiboxError):
    """The archive cannot be restored. The caller adds its name to the message."""


class Truncated(BadArchive):
    def __init__(self, where: str = "") -> None:
        super().__init__(f"the archive ends early{where}", _COPY_AGAIN)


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
    seconds, fraction = divmod(abs(member.mtime_ns), _NS_PER_S)
    if fraction or member.mtime_ns < 0 or seconds >= 8**11:
        records += _record(b"mtime=%s%d.%09d" % (b"-" * (member.mtime_ns < 0), seconds, fraction))
    block = _block(name, member.kind, size, member.mode, uid, gid, seconds % 8**11, link)
    if not records:
        return block
    return b"".join((_pax_block(len(records)), records, padding(len(records)), block, holes))


def decode(block: bytes) -> Member:
    """A header block, without any extension headers. Raises ValueError if it is not one."""
    name, mode, uid, gid, size, mtime, checksum, kind, link, magic, prefix = _FIELDS.unpack(block)
    if _number(checksum) != sum(block) - sum(checksum) + 256:
        raise ValueError("wrong checksum")
    path = _text(name)
    if prefix[0] and magic == _USTAR:
        path = f"{_text(prefix)}/{path}"
    owner = _number(uid), _number(gid)
    return Member(
        path, kind, _number(mode) & 0o7777, *owner, _number(mtime) * _NS_PER_S, _number(size), _text(link)
    )


def _parse_records(data: bytes) -> dict[bytes, bytes]:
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


def _apply_records(member: Member, records: dict[bytes, bytes]) -> None:
    """Let a pax header override the block that follows it. Raises ValueError."""
    for key, value in records.items():
        if key == b"mtime":
            seconds, _, fraction = value.partition(b".")
            member.mtime_ns = int(seconds + fraction[:9].ljust(9, b"0"))
        elif key == b"path":
            member.name = _text(value)
        elif key == b"linkpath":
            member.link = _text(value)
        elif key in (b"size", b"uid", b"gid"):
            setattr(member, key.decode(), int(value))


def _number(field: bytes) -> int:
    if field[0] & 0x80:  # GNU's binary form, for what is too big for octal
        return int.from_bytes(field, signed=True) if field[0] == 0xFF else int.from_bytes(field[1:])
    return int(field.strip(b" \0") or b"0", 8)


def _text(field: bytes) -> str:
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


class Reader:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.position = 0
        self._chunks = iter(chunks)
        self._chunk = memoryview(b"")
        self._digests = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
        self._digest = hashlib.sha256()
        self._headers: list[bytes] = []  # this member's, kept until its part is known
        self._unread = 0

    def members(self) -> Iterator[Member]:
        """Up to the end mark. Names are plain and relative, and the top folder's is empty."""
        while True:
            start = self.position
            try:
                member = self._next()
            except (ValueError, KeyError):
                if start == 0:
                    raise foreign("it is no tar archive, plain or in zstd or gzip") from None
                raise damaged(f"a header at byte {start} makes no sense") from None
            if member is None:
                return
            self._digest = self._digests[part_of(member.name)]
            self._digest.update(b"".join(self._headers))
            self._unread = stored = member.stored
            yield member
            for _ in self.data(self._unread):
                pass
            self._digest.update(self._take(-stored % BLOCK))

    def data(self, count: int) -> Iterator[memoryview]:
        """The next bytes of the current member."""
        self._unread -= count
        while count:
            piece = self._take_up_to(count)
            self._digest.update(piece)
            count -= len(piece)
            yield piece

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of the members so far, by part of the store."""
        return {part: digest.hexdigest() for part, digest in self._digests.items()}

    def expect_end(self) -> None:
        """Read what follows the end mark, which makes the decompressor check its own sum."""
        if any(self._chunk) or any(chunk.strip(b"\0") for chunk in self._chunks):
            raise damaged("data follows its end mark")

    def _next(self) -> Member | None:
        self._headers.clear()
        records: dict[bytes, bytes] = {}
        for _ in range(8):
            block = self._header_bytes(BLOCK)
            if not block[0] and not any(block):
                if len(self._headers) > 1 or any(self._take(BLOCK)):
                    raise ValueError("half an end mark")
                return None
            member = decode(block)
            if member.kind not in _EXTENSION_KINDS:
                return self._complete(member, block, records)
            if not 0 <= member.size <= _MAX_HEADER_BYTES:
                raise ValueError("too long")
            data = self._header_bytes(member.size + -member.size % BLOCK)[: member.size]
            if member.kind == PAX:
                records |= _parse_records(data)
            elif member.kind != PAX_GLOBAL:
                records[b"path" if member.kind == LONG_NAME else b"linkpath"] = data
        raise ValueError("headers without a member")

    def _complete(self, member: Member, block: bytes, records: dict[bytes, bytes]) -> Member:
        _apply_records(member, records)
        if member.kind == GNU_SPARSE:
            member.size, member.extents = _number(block[483:495]), self._gnu_extents(block)
        elif b"GNU.sparse.major" in records:
            member.name = _text(records[b"GNU.sparse.name"])
            member.size, member.extents = int(records[b"GNU.sparse.realsize"]), self._pax_extents()
        elif b"GNU.sparse.size" in records:
            raise foreign("it holds sparse files in a format from before 2006")
        if member.kind in _REGULAR_KINDS:
            member.kind = FOLDER if member.name.endswith("/") else FILE
        if member.kind != FILE:
            member.size, member.extents = 0, None
        if not (0 <= member.size < 2**63 and abs(member.mtime_ns) < 2**90):
            raise ValueError("out of range")
        if not (0 <= member.uid < 2**32 and 0 <= member.gid < 2**32):
            raise ValueError("no such owner")
        if member.extents and not all(0 <= at <= at + count <= member.size for at, count in member.extents):
            raise ValueError("data outside the file")
        member.name = _relative(member.name, member.name)
        if member.kind == HARD_LINK:
            member.link = _relative(member.link, member.name)
        return member

    def _pax_extents(self) -> Extents:
        blocks = [self._header_bytes(BLOCK)]
        lines = 1 + 2 * int(blocks[0].partition(b"\n")[0])
        missing = lines - blocks[0].count(b"\n")
        while missing > 0:
            blocks.append(self._header_bytes(BLOCK))
            missing -= blocks[-1].count(b"\n")
        numbers = [int(line) for line in b"".join(blocks).split(b"\n")[1:lines]]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def _gnu_extents(self, block: bytes) -> Extents:
        table, more = bytearray(block[386:482]), block[482]
        while more:
            block = self._header_bytes(BLOCK)
            table += block[:504]
            more = block[504]
        numbers = [_number(bytes(table[at : at + 12])) for at in range(0, len(table), 12)]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def _header_bytes(self, count: int) -> bytes:
        if len(self._headers) > _MAX_HEADER_BYTES // BLOCK:
            raise ValueError("too long")
        try:
            self._headers.append(self._take(count))
        except Truncated:
            if 0 < self.position < BLOCK and not self._digests:
                raise ValueError("shorter than any tar") from None
            raise
        return self._headers[-1]

    def _take(self, count: int) -> bytes:
        pieces = []
        while count:
            pieces.append(self._take_up_to(count))
            count -= len(pieces[-1])
        return b"".join(pieces)

    def _take_up_to(self, most: int) -> memoryview:
        while not self._chunk:
            if (chunk := next(self._chunks, None)) is None:
                raise Truncated
            self._chunk = memoryview(chunk)
        piece, self._chunk = self._chunk[:most], self._chunk[most:]
        self.position += len(piece)
        return piece


def _relative(name: str, member: str) -> str:
    steps = [step for step in name.split("/") if step and step != "."]
    if name.startswith("/") or ".." in steps:
        raise unsafe(member, "leads out of the store")
    return "/".join(steps)


def damaged(detail: str) -> BadArchive:
    return BadArchive(f"the archive is damaged ({detail})", _COPY_AGAIN)


def foreign(detail: str) -> BadArchive:
    hint = "Nothing was changed. Pick a file that `aibox backup` wrote."
    return BadArchive(f"it is not an aibox backup ({detail})", hint)


def unsafe(name: str, detail: str) -> BadArchive:
    hint = "Nothing was changed. aibox writes no such archive, so do not trust this one."
    return BadArchive(f"its member {name[:300]!r} {detail}", hint)


def too_new(what: str) -> BadArchive:
    hint = "Nothing was changed. Run `aibox update` to get the newer aibox that wrote it."
    return BadArchive(f"it has {what}, which is newer than this aibox knows", hint)


def no_room(needed: int | None, free: int) -> BadArchive:
    amounts = (
        f"it needs {megabytes(needed)}, and {megabytes(free)} are free" if needed else "the disk filled up"
    )
    return BadArchive(
        f"the store's disk has no room for it ({amounts})",
        "Nothing was changed. A backup is unpacked beside the data that it replaces. "
        "Free some space, or restore one project at a time with --project.",
    )


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 10e6 else f"{count / 1e6:.2f} MB"
