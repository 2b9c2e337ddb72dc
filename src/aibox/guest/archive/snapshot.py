"""Read a tree as of one instant. docs/store.md says how a backup uses this."""

import fcntl
import mmap
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from aibox.core.walk import Entry, open_entry, walk
from aibox.guest.archive.packing import Packer, batched

TICK_NS = 20_000_000  # the kernel's clock for file times lags by less than this
_COARSEST_NS = 2_000_000_000  # and a file system rounds them by no more

Chunks = Iterator[tuple[str, bytes]]  # of a tar stream, each with the path of its member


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
