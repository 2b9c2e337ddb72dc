"""The job that writes the store as an archive, with each sandbox's files as of one instant.

A stopped sandbox is read straight into the archive, and if it changes, the backup starts over. A running one
is copied to a spool file in three passes, and is paused only for the third. If something still changes, the
last two repeat. On tmpfs, where `mmap` updates no time, each pass rereads every file.
"""

import fcntl
import hashlib
import os
import re
import signal
import stat
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import NamedTuple

from aibox.backup.inside import compression, tar
from aibox.backup.inside.archive import Packer, batched, inline, write_at
from aibox.backup.inside.manifest import (
    CHECKSUMS,
    MANIFEST,
    Manifest,
    ProjectRecord,
    encode_checksums,
    omitted,
    projects_in,
    summarize,
)
from aibox.core.errors import AiboxError
from aibox.core.files import mmap_updates_mtime
from aibox.core.walk import Entry, open_entry, walk
from aibox.store.inside import swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import layout_of, locked

# What the job asks the host, each about a sandbox's folder. False to RELEASE: a program ran meanwhile.
RUNS, HOLD, RELEASE = "runs", "hold", "release"

_TRIES = 5
_RESERVE_BYTES = 256 << 20  # left free for the programs that are running
_LEADS_TO_A_SANDBOX = re.compile(r"projects(/[^/]+(/state)?(/workspaces(/[^/]+)?)?)?").fullmatch
TICK_NS = 20_000_000  # the kernel's clock for file times lags by less than this
_COARSEST_TIME_NS = 2_000_000_000  # no file system rounds them by more

Chunks = Iterator[tuple[str, bytes]]  # of a tar stream, each with the path of its member


class KeptChanging(AiboxError):
    """A file changed at every try. A backup with `expect_changes` may succeed."""


class Changed(Exception):
    """This path changed while the tree was being read as of one instant."""


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    size: int  # of the archive, so that the host can check that all of it arrived
    held_throughout: bool  # the disk had no space for a spool, so a sandbox was paused while it was read


def write(job: Job, version: str, gzip: bool = False, expect_changes: bool = False) -> Written:
    """Stream the store, in whichever layout it has. `expect_changes` spools stopped sandboxes too."""
    with locked(job.root):
        manifest = describe(job.root, version)
        reader, size = _StoreReader(job, manifest.layout, expect_changes), 0
        try:
            for chunk in compression.compress(_tar(job, manifest, reader.read()), gzip=gzip):
                size += job.output.write(chunk)
        except Changed as error:
            raise KeptChanging(
                f"{error} in the store kept changing, so no sound copy could be made",
                "Nothing was saved or deleted. Stop what writes there, then try again.",
            ) from None
        return Written(manifest, size, reader.held_throughout)


def describe(root: Path, version: str) -> Manifest:
    layout = layout_of(root)
    parts = summarize(root, layout)
    files, size = sum(each.files for each in parts.values()), sum(each.disk_bytes for each in parts.values())
    projects = [
        ProjectRecord(path, part, parts[part].disk_bytes)
        for part, path in projects_in(root).items()
        if part in parts
    ]
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Manifest(layout, version, created, files, size, projects)


def _tar(job: Job, manifest: Manifest, chunks: Chunks) -> Iterator[bytes]:
    now = int(time.time()) * 10**9
    digests = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
    first = inline(MANIFEST, manifest.encode(), now)
    digests[MANIFEST].update(first)
    yield first
    done = 0
    for part, inside in groupby(chunks, lambda pair: swap.part_of(pair[0])):
        for chunk in filter(None, batched(piece for _, piece in inside)):
            digests[part].update(chunk)
            done += len(chunk)
            job.progress(min(done, manifest.disk_bytes), manifest.disk_bytes)
            yield chunk
    checksums = {part: digest.hexdigest() for part, digest in digests.items()}
    yield inline(CHECKSUMS, encode_checksums(checksums), now) + tar.END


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


@dataclass
class _StoreReader:
    """Reads each sandbox separately, so no hard link crosses projects and each can be restored alone."""

    job: Job
    layout: int | None
    expect_changes: bool
    held_throughout: bool = field(default=False, init=False)

    def read(self) -> Chunks:
        _after_a_tick()
        found = walk(self.job.root, lambda path: not _LEADS_TO_A_SANDBOX(path))
        for folder in sorted({"", *(_sandbox_of(entry.path) for entry in found)}):
            tree, asked_ns = self._tree(folder), time.time_ns()
            runs = self.job.ask(RUNS, folder)
            if not (runs or self.expect_changes):
                yield from tree.read(asked_ns)
            elif _has_space(tree):
                yield from self._spooled(folder, tree)
            else:
                self.held_throughout |= runs
                with self._paused(folder) as since_ns:
                    yield from tree.read(since_ns)

    def _spooled(self, folder: str, tree: Tree) -> Chunks:
        with tempfile.TemporaryFile(dir=self.job.root) as scratch:
            spool = Spool(tree, scratch.fileno())
            spool.refresh()
            for _ in range(_TRIES - 1):
                with suppress(Changed):
                    self._catch_up(folder, spool)
                    break
            else:
                self._catch_up(folder, spool)
            yield from spool.read()

    def _catch_up(self, folder: str, spool: "Spool") -> None:
        spool.refresh()  # so that little is left to do while programs wait
        with self._paused(folder) as since_ns:
            spool.refresh(since_ns)

    @contextmanager
    def _paused(self, folder: str) -> Iterator[int]:
        self.job.ask(HOLD, folder)
        try:
            yield _after_a_tick()
        finally:
            unbroken = self.job.ask(RELEASE, folder)
        if not unbroken:
            raise Changed(folder)

    def _tree(self, folder: str) -> Tree:
        leave_out, project = omitted(self.layout), swap.part_of(folder)
        above = {"projects"} if folder else set()
        if folder != project:
            above |= {project + name for name in ("", "/state", "/state/workspaces", "/workspaces")}

        def skip(path: str) -> bool:
            return leave_out(path) or (_sandbox_of(path) != folder and path not in above)

        return Tree(self.job.root, skip, above)


def _sandbox_of(path: str) -> str:
    """The folder of the sandbox that a path belongs to. Empty for what they share."""
    match path.split("/", 5):
        case ["projects", project, "workspaces", name, *_] | [
            "projects",
            project,
            "state",
            "workspaces",
            name,
            *_,
        ]:
            return f"projects/{project}/workspaces/{name}"
        case ["projects", project, *_]:
            return f"projects/{project}"
    return ""


def _has_space(tree: Tree) -> bool:
    needed = sum(entry.info.st_blocks * 512 // (entry.info.st_nlink or 1) + 2048 for entry in tree.entries())
    disk = os.statvfs(tree.root)
    return needed + _RESERVE_BYTES < disk.f_bavail * disk.f_frsize


def _after_a_tick() -> int:
    """A time that is later than the timestamps of all earlier changes."""
    time.sleep(TICK_NS / 1e9)
    return time.time_ns()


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
        self._times_are_reliable = mmap_updates_mtime(scratch)

    def refresh(self, still_since_ns: int | None = None) -> None:
        """Make one pass. Only one with a time, as for `Tree.entries`, leaves a copy of one instant."""
        os.utime(self._scratch)
        # A file that changed after this can change again and keep its times.
        settled_ns = os.fstat(self._scratch).st_ctime_ns - _COARSEST_TIME_NS
        packer, copies = Packer(), {}
        for entry in self._tree.entries(still_since_ns):
            info, copy = entry.info, self._copies.get(entry.path, _Copy(None, ()))
            first_name = packer.first_name(entry.path, info)
            stamp = hash((info.st_ino, info.st_ctime_ns, info.st_mtime_ns, info.st_size, first_name))
            if copy.stamp != stamp:
                trusted = (
                    self._times_are_reliable and info.st_ctime_ns < settled_ns and not _may_have_writer(entry)
                )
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
                write_at(self._scratch, chunk, slot.offset)
            elif os.pread(self._scratch, slot.length, slot.offset) != chunk:
                write_at(self._scratch, chunk, slot.offset)
            slots.append(slot)
        return tuple(slots)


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
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # if a writer comes, SIGIO would kill us
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                return False
            finally:
                os.close(file)
    return True
