"""Turn the entries of a tree into a tar stream, while programs go on changing them."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from aibox.core.walk import VANISHED, Entry, open_entry
from aibox.guest.archive import header
from aibox.guest.archive.header import Extents, Member

_CHUNK = 1 << 20
_WHOLE = 4 << 20  # a file up to this size is read before its header is written
_TRIES = 3
_KINDS = {stat.S_IFDIR: header.FOLDER, stat.S_IFLNK: header.LINK, stat.S_IFIFO: header.PIPE}


@dataclass
class Packer:
    """Hard links are kept among the entries that one packer is given. Sockets and devices are left out."""

    _first_names: dict[tuple[int, int], str] = field(default_factory=dict)

    def pack(self, entry: Entry) -> Iterator[bytes]:
        kind = stat.S_IFMT(entry.info.st_mode)
        try:
            if kind == stat.S_IFREG:
                yield from self._file(entry)
            elif kind in _KINDS:
                link = os.readlink(entry.name, dir_fd=entry.parent) if kind == stat.S_IFLNK else ""
                yield header.encode(_member(entry.path, _KINDS[kind], entry.info, link=link))
        except OSError as error:
            # Only a failure to open can be passed over: after that, a header has promised data.
            if error.filename is None or error.errno not in (*VANISHED, errno.EINVAL):
                raise OSError(error.errno, error.strerror, entry.path) from None

    def first_name(self, path: str, info: os.stat_result) -> str:
        """The path under which the archive has this file's contents."""
        if info.st_nlink == 1 or not stat.S_ISREG(info.st_mode):
            return path
        # With the time, since the number of a deleted inode is soon used again.
        return self._first_names.setdefault((info.st_ino, info.st_mtime_ns), path)

    def _file(self, entry: Entry) -> Iterator[bytes]:
        file = open_entry(entry)
        try:
            info = os.fstat(file)
            if not stat.S_ISREG(info.st_mode):
                return
            if (first := self.first_name(entry.path, info)) != entry.path:
                yield header.encode(_member(entry.path, header.HARD_LINK, info, link=first))
                return
            # In a tar the last member of a name counts, so a file that changed is simply written again.
            for _ in range(_TRIES):
                yield from _contents(entry.path, file, info)
                before, info = info, os.fstat(file)
                if info.st_mtime_ns == before.st_mtime_ns and info.st_size == before.st_size:
                    return
                if info.st_size > before.st_size and entry.name.endswith((".jsonl", ".log")):
                    return  # appended to, so what was read is the file as it was a moment ago
                if before.st_size > _WHOLE and info.st_size >= before.st_size:
                    return  # too big to chase
        finally:
            os.close(file)


def pack(entries: Iterable[Entry]) -> Iterator[bytes]:
    """A whole tar stream."""
    packer = Packer()
    yield from batched(piece for entry in entries for piece in packer.pack(entry))
    yield header.END


def inline(name: str, data: bytes, mtime_ns: int) -> bytes:
    """A member that is not on any disk."""
    member = Member(name, header.FILE, 0o600, mtime_ns=mtime_ns, size=len(data))
    return header.encode(member) + data + header.padding(len(data))


def batched(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in fewer, larger chunks."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) >= _CHUNK:
            yield b"".join(batch)
            batch, size = [], 0
    yield b"".join(batch)


def _member(path: str, kind: bytes, info: os.stat_result, size: int = 0, link: str = "") -> Member:
    return Member(path, kind, info.st_mode & 0o7777, info.st_uid, info.st_gid, info.st_mtime_ns, size, link)


def _contents(path: str, file: int, info: os.stat_result) -> Iterator[bytes]:
    member = _member(path, header.FILE, info, info.st_size)
    if info.st_blocks * 512 < info.st_size:
        member.extents = _extents(file, info.st_size)
    if member.extents is None and member.size <= _WHOLE:
        data = _read(file, 0, member.size)
        member.size = len(data)
        yield from (header.encode(member), data, header.padding(member.size))
        return
    yield header.encode(member)
    for start, length in [(0, member.size)] if member.extents is None else member.extents:
        for offset in range(start, start + length, _CHUNK):
            count = min(_CHUNK, start + length - offset)
            yield _read(file, offset, count).ljust(count, b"\0")  # short if the file shrank
    yield header.padding(member.stored)


def _read(file: int, offset: int, count: int) -> bytes:
    data = os.pread(file, count, offset)
    while len(data) < count and (more := os.pread(file, count - len(data), offset + len(data))):
        data += more
    return data


def _extents(file: int, size: int) -> Extents | None:
    """Where a file has data, or None if it has no holes."""
    extents, end = [], 0
    try:
        while end < size and (start := os.lseek(file, end, os.SEEK_DATA)) < size:
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
            extents.append((start, end - start))
    except OSError as error:
        if error.errno != errno.ENXIO:  # which says that the rest is a hole
            return None
    return None if extents == [(0, size)] else extents
