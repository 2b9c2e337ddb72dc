"""Read a tar stream member by member, and trust none of it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

from aibox.guest.archive import faults, header
from aibox.guest.archive.header import BLOCK, Extents, Member
from aibox.store.inside.swap import part_of

_LONGEST_HEADER = 16 << 20
_PREFACES = (header.PAX, header.PAX_GLOBAL, header.LONG_NAME, header.LONG_LINK)
_PLAIN = (b"\0", b"7", header.GNU_SPARSE)


class Reader:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self.position = 0
        self._chunks = iter(chunks)
        self._chunk = memoryview(b"")
        self._digests = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
        self._digest = hashlib.sha256()
        self._heading: list[bytes] = []  # all that was read for this member, before its part was known
        self._unread = 0

    def members(self) -> Iterator[Member]:
        """Up to the end mark. Names are plain and relative, and the top folder's is empty."""
        while True:
            start = self.position
            try:
                member = self._next()
            except (ValueError, KeyError):
                if start == 0:
                    raise faults.foreign("it is no tar archive, plain or in zstd or gzip") from None
                raise faults.damaged(f"a header at byte {start} makes no sense") from None
            if member is None:
                return
            self._digest = self._digests[part_of(member.name)]
            self._digest.update(b"".join(self._heading))
            self._unread = stored = member.stored
            yield member
            for _ in self.data(self._unread):
                pass
            self._digest.update(self._take(-stored % BLOCK))

    def data(self, count: int) -> Iterator[memoryview]:
        """The next bytes of the current member."""
        self._unread -= count
        while count:
            piece = self._some(count)
            self._digest.update(piece)
            count -= len(piece)
            yield piece

    def checksums(self) -> dict[str, str]:
        """The SHA-256 of the members so far, by part of the store."""
        return {part: digest.hexdigest() for part, digest in self._digests.items()}

    def expect_end(self) -> None:
        """Read what follows the end mark, which makes the decompressor check its own sum."""
        if any(self._chunk) or any(chunk.strip(b"\0") for chunk in self._chunks):
            raise faults.damaged("data follows its end mark")

    def _next(self) -> Member | None:
        self._heading.clear()
        records: dict[bytes, bytes] = {}
        for _ in range(8):
            block = self._heading_bytes(BLOCK)
            if not block[0] and not any(block):
                if len(self._heading) > 1 or any(self._take(BLOCK)):
                    raise ValueError("half an end mark")
                return None
            member = header.decode(block)
            if member.kind not in _PREFACES:
                return self._complete(member, block, records)
            if not 0 <= member.size <= _LONGEST_HEADER:
                raise ValueError("too long")
            data = self._heading_bytes(member.size + -member.size % BLOCK)[: member.size]
            if member.kind == header.PAX:
                records |= header.parse_records(data)
            elif member.kind != header.PAX_GLOBAL:
                records[b"path" if member.kind == header.LONG_NAME else b"linkpath"] = data
        raise ValueError("headers without a member")

    def _complete(self, member: Member, block: bytes, records: dict[bytes, bytes]) -> Member:
        header.amend(member, records)
        if member.kind == header.GNU_SPARSE:
            member.size, member.extents = header.number(block[483:495]), self._gnu_extents(block)
        elif b"GNU.sparse.major" in records:
            member.name = header.text(records[b"GNU.sparse.name"])
            member.size, member.extents = int(records[b"GNU.sparse.realsize"]), self._pax_extents()
        elif b"GNU.sparse.size" in records:
            raise faults.foreign("it holds sparse files in a format from before 2006")
        if member.kind in _PLAIN:
            member.kind = header.FOLDER if member.name.endswith("/") else header.FILE
        if member.kind != header.FILE:
            member.size, member.extents = 0, None
        if not (0 <= member.size < 2**63 and abs(member.mtime_ns) < 2**90):
            raise ValueError("out of range")
        if not (0 <= member.uid < 2**32 and 0 <= member.gid < 2**32):
            raise ValueError("no such owner")
        if member.extents and not all(0 <= at <= at + count <= member.size for at, count in member.extents):
            raise ValueError("data outside the file")
        member.name = _inside(member.name, member.name)
        if member.kind == header.HARD_LINK:
            member.link = _inside(member.link, member.name)
        return member

    def _pax_extents(self) -> Extents:
        blocks = [self._heading_bytes(BLOCK)]
        lines = 1 + 2 * int(blocks[0].partition(b"\n")[0])
        missing = lines - blocks[0].count(b"\n")
        while missing > 0:
            blocks.append(self._heading_bytes(BLOCK))
            missing -= blocks[-1].count(b"\n")
        numbers = [int(line) for line in b"".join(blocks).split(b"\n")[1:lines]]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def _gnu_extents(self, block: bytes) -> Extents:
        table, more = bytearray(block[386:482]), block[482]
        while more:
            block = self._heading_bytes(BLOCK)
            table += block[:504]
            more = block[504]
        numbers = [header.number(bytes(table[at : at + 12])) for at in range(0, len(table), 12)]
        return list(zip(numbers[::2], numbers[1::2], strict=True))

    def _heading_bytes(self, count: int) -> bytes:
        if len(self._heading) > _LONGEST_HEADER // BLOCK:
            raise ValueError("too long")
        try:
            self._heading.append(self._take(count))
        except faults.Cut:
            if 0 < self.position < BLOCK and not self._digests:
                raise ValueError("shorter than any tar") from None
            raise
        return self._heading[-1]

    def _take(self, count: int) -> bytes:
        pieces = []
        while count:
            pieces.append(self._some(count))
            count -= len(pieces[-1])
        return b"".join(pieces)

    def _some(self, most: int) -> memoryview:
        while not self._chunk:
            if (chunk := next(self._chunks, None)) is None:
                raise faults.Cut
            self._chunk = memoryview(chunk)
        piece, self._chunk = self._chunk[:most], self._chunk[most:]
        self.position += len(piece)
        return piece


def _inside(name: str, member: str) -> str:
    steps = [step for step in name.split("/") if step and step != "."]
    if name.startswith("/") or ".." in steps:
        raise faults.unsafe(member, "leads out of the store")
    return "/".join(steps)
