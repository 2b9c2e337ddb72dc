"""The job that writes the store out as an archive, with each sandbox's files as of one instant."""

import hashlib
import os
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from aibox.backup.inside import compression, manifest, tar
from aibox.backup.inside.manifest import Listed, Manifest, omitted, outlines, projects_in
from aibox.backup.inside.pack import TICK_NS, Changed, Chunks, Spool, Tree, batched, inline
from aibox.core.errors import AiboxError
from aibox.core.walk import walk
from aibox.store.inside import swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import layout_of, locked

# What the job asks the host, each about a sandbox's folder. To RELEASE, no means that a program ran.
RUNS, HOLD, RELEASE = "runs", "hold", "release"

_TRIES = 5
_RESERVE = 256 << 20  # left free for the programs that are running
_LEADS_TO_A_SANDBOX = re.compile(r"projects(/[^/]+(/state)?(/workspaces(/[^/]+)?)?)?").fullmatch


class KeptChanging(AiboxError):
    """A file changed at every try. A backup with `careful` may succeed."""


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    size: int  # of the archive, so that the host can tell that all of it came
    cramped: bool  # for want of room, some programs were held for all of their sandbox's reading


def write(job: Job, version: str, gzip: bool = False, careful: bool = False) -> Written:
    """Stream the store, in whichever layout it has. `careful` expects changes even where nothing runs."""
    with locked(job.root):
        described = describe(job.root, version)
        reader, size = _Reader(job, described.layout, careful), 0
        try:
            for chunk in compression.compress(_tar(job, described, reader.read()), gzip=gzip):
                size += job.output.write(chunk)
        except Changed as error:
            raise KeptChanging(
                f"{error} in the store kept changing, so no sound copy could be made",
                "Nothing was saved or deleted. Stop what writes there, then try again.",
            ) from None
        return Written(described, size, reader.cramped)


def describe(root: Path, version: str) -> Manifest:
    layout = layout_of(root)
    parts = outlines(root, layout)
    files, size = sum(it.files for it in parts.values()), sum(it.disk_bytes for it in parts.values())
    projects = [
        Listed(path, part, parts[part].disk_bytes)
        for part, path in projects_in(root).items()
        if part in parts
    ]
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return Manifest(layout, version, created, files, size, projects)


def _tar(job: Job, described: Manifest, chunks: Chunks) -> Iterator[bytes]:
    now = int(time.time()) * 10**9
    digests = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
    first = inline(manifest.MANIFEST, described.encode(), now)
    digests[manifest.MANIFEST].update(first)
    yield first
    done = 0
    for part, inside in groupby(chunks, lambda pair: swap.part_of(pair[0])):
        for chunk in filter(None, batched(piece for _, piece in inside)):
            digests[part].update(chunk)
            done += len(chunk)
            job.progress(min(done, described.disk_bytes), described.disk_bytes)
            yield chunk
    checksums = {part: digest.hexdigest() for part, digest in digests.items()}
    yield inline(manifest.CHECKSUMS, manifest.encode_checksums(checksums), now) + tar.END


@dataclass
class _Reader:
    """Reads each sandbox by itself. So no hard link leaves a project, and each can be restored alone."""

    job: Job
    layout: int | None
    careful: bool
    cramped: bool = field(default=False, init=False)

    def read(self) -> Chunks:
        _after_a_tick()
        found = walk(self.job.root, lambda path: not _LEADS_TO_A_SANDBOX(path))
        for folder in sorted({"", *(_sandbox_of(entry.path) for entry in found)}):
            tree, asked_ns = self._tree(folder), time.time_ns()
            runs = self.job.ask(RUNS, folder)
            if not (runs or self.careful):
                yield from tree.read(asked_ns)
            elif _has_room(tree):
                yield from self._spooled(folder, tree)
            else:
                self.cramped |= runs
                with self._held(folder) as since_ns:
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

    def _catch_up(self, folder: str, spool: Spool) -> None:
        spool.refresh()  # so that little is left to do while programs wait
        with self._held(folder) as since_ns:
            spool.refresh(since_ns)

    @contextmanager
    def _held(self, folder: str) -> Iterator[int]:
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


def _has_room(tree: Tree) -> bool:
    needed = sum(entry.info.st_blocks * 512 // (entry.info.st_nlink or 1) + 2048 for entry in tree.entries())
    disk = os.statvfs(tree.root)
    return needed + _RESERVE < disk.f_bavail * disk.f_frsize


def _after_a_tick() -> int:
    """A time by which earlier changes can be told from later ones."""
    time.sleep(TICK_NS / 1e9)
    return time.time_ns()
