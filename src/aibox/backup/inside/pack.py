"""Turn the entries of a tree into a tar stream, while programs go on changing them."""

import errno
import fcntl
import mmap
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from aibox.backup.inside import tar
from aibox.backup.inside.tar import Extents, Member
from aibox.core.walk import VANISHED, Entry, open_entry, walk

_CHUNK = 1 << 20
_WHOLE = 4 << 20  # a file up to this size is read before its header is written
_TRIES = 3
_KINDS = {stat.S_IFDIR: tar.FOLDER, stat.S_IFLNK: tar.LINK, stat.S_IFIFO: tar.PIPE}

TICK_NS = 20_000_000  # the kernel's clock for file times lags by less than this
_COARSEST_NS = 2_000_000_000  # and a file system rounds them by no more

Chunks = Iterator[tuple[str, bytes]]  # of a tar stream, each with the path of its member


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
                yield tar.encode(_member(entry.path, _KINDS[kind], entry.info, link=link))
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
                yield tar.encode(_member(entry.path, tar.HARD_LINK, info, link=first))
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
    yield tar.END


def inline(name: str, data: bytes, mtime_ns: int) -> bytes:
    """A member that is not on any disk."""
    member = Member(name, tar.FILE, 0o600, mtime_ns=mtime_ns, size=len(data))
    return tar.encode(member) + data + tar.padding(len(data))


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
    member = _member(path, tar.FILE, info, info.st_size)
    if info.st_blocks * 512 < info.st_size:
        member.extents = _extents(file, info.st_size)
    if member.extents is None and member.size <= _WHOLE:
        data = _read(file, 0, member.size)
        member.size = len(data)
        yield from (tar.encode(member), data, tar.padding(member.size))
        return
    yield tar.encode(member)
    for start, length in [(0, member.size)] if member.extents is None else member.extents:
        for offset in range(start, start + length, _CHUNK):
            count = min(_CHUNK, start + length - offset)
            yield _read(file, offset, count).ljust(count, b"\0")  # short if the file shrank
    yield tar.padding(member.stored)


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


class Changed(Exception):
    """This path changed while the tree had to be still."""


@dataclass(frozen=True)
class Tree:
    root: Path
    skip: Callable[[str], bool]
    above: Container[str] = ()  # the folders that only lead to it

    def entries(self, still_since_ns: int | None = None) -> Iterator[Entry]:
        """Given a time, it raises Changed unless they are as they were at that time."""
        unseen: list[str] = []

        def skip(path: str) -> bool:
            if not (skipped := self.skip(path)):
                unseen.append(path)
            return skipped

        for entry in walk(self.root, skip):
            unseen.pop()
            if entry.path not in self.above:
                # A time in the future is from before the clock was set back.
                if still_since_ns and still_since_ns - TICK_NS < _changed_ns(entry.info) <= time.time_ns():
                    raise Changed(entry.path)
                yield entry
        if still_since_ns and unseen:
            raise Changed(unseen[0])

    def read(self, still_since_ns: int) -> Chunks:
        packer = Packer()
        for entry in self.entries(still_since_ns):
            for piece in packer.pack(entry):
                yield entry.path, piece
            _require_unchanged(entry)


class _Slot(NamedTuple):
    offset: int
    length: int


class _Copy(NamedTuple):
    stamp: int | None  # the file still has this content if it still has this stamp
    slots: tuple[_Slot, ...]


class Spool:
    """A tree's members in a scratch file on its own file system. Each pass rereads only what may differ."""

    def __init__(self, tree: Tree, scratch: int) -> None:
        self._tree, self._scratch, self._end = tree, scratch, 0
        self._copies: dict[str, _Copy] = {}
        self._trusts_times = _dates_mapped_writes(scratch)

    def refresh(self, still_since_ns: int | None = None) -> None:
        """Make one pass. Only one with a time, as for `Tree.entries`, leaves a copy of one instant."""
        os.utime(self._scratch)
        # A file that changed after this can change again and keep its times.
        settled_ns = os.fstat(self._scratch).st_ctime_ns - _COARSEST_NS
        packer, copies = Packer(), {}
        for entry in self._tree.entries(still_since_ns):
            info, copy = entry.info, self._copies.get(entry.path, _Copy(None, ()))
            first_name = packer.first_name(entry.path, info)
            stamp = hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, first_name))
            if copy.stamp != stamp:
                trusted = self._trusts_times and info.st_ctime_ns < settled_ns and not _may_have_writer(entry)
                slots = self._keep(batched(packer.pack(entry)), copy.slots)
                copy = self._copies[entry.path] = _Copy(stamp if trusted and slots else None, slots)
                if still_since_ns:
                    _require_unchanged(entry)
            copies[entry.path] = copy
        self._copies = copies

    def read(self) -> Chunks:
        for path, copy in self._copies.items():
            for offset, length in copy.slots:
                yield path, os.pread(self._scratch, length, offset)

    def _keep(self, chunks: Iterable[bytes], earlier: tuple[_Slot, ...]) -> tuple[_Slot, ...]:
        """Write only the chunks that differ, which in a large database are few."""
        slots = []
        for chunk, slot in zip(filter(None, chunks), chain(earlier, repeat(None)), strict=False):
            if slot is None or slot.length != len(chunk):
                slot = _Slot(self._end, len(chunk))
                self._end += len(chunk)
                self._write(chunk, slot.offset)
            elif os.pread(self._scratch, slot.length, slot.offset) != chunk:
                self._write(chunk, slot.offset)
            slots.append(slot)
        return tuple(slots)

    def _write(self, chunk: bytes, offset: int) -> None:
        while chunk:
            written = os.pwrite(self._scratch, chunk, offset)
            chunk, offset = chunk[written:], offset + written


def _changed_ns(info: os.stat_result) -> int:
    """Opening a file that its owner may not read takes a `chmod`, which is no change of the sandbox's."""
    return info.st_ctime_ns if info.st_mode & stat.S_IRUSR else info.st_mtime_ns


def _require_unchanged(entry: Entry) -> None:
    with suppress(OSError):
        was, now = entry.info, os.lstat(entry.name, dir_fd=entry.parent)
        if (was.st_ino, was.st_mtime_ns, was.st_size) == (now.st_ino, now.st_mtime_ns, now.st_size):
            return
    raise Changed(entry.path)


def _may_have_writer(entry: Entry) -> bool:
    """A program that has a file mapped can write to it and leave its times alone.

    The kernel grants a read lease only on a file that nobody has open or mapped for writing.
    """
    if not stat.S_ISREG(entry.info.st_mode):
        return False
    if sys.platform == "linux":
        with suppress(OSError):
            file = open_entry(entry)
            try:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # if a writer comes, SIGIO would end us
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                return False
            finally:
                os.close(file)
    return True


def _dates_mapped_writes(scratch: int) -> bool:
    """Whether at least the first write through a new mapping changes a file's times. On tmpfs it does not."""
    os.pwrite(scratch, b"\0", 0)
    with mmap.mmap(scratch, 1) as mapped:
        os.utime(scratch, (0, 0))
        mapped[0] += 1
        return os.fstat(scratch).st_mtime_ns != 0
