"""The job that writes the store out as an archive."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from aibox.guest.archive import compression, header, manifest
from aibox.guest.archive.manifest import Listed, Manifest
from aibox.guest.archive.omitted import omitted
from aibox.guest.archive.packing import Packer, batched, inline
from aibox.guest.job import Job
from aibox.guest.store import swap
from aibox.guest.store.opening import layout_of, locked
from aibox.guest.store.outline import outlines, projects_in
from aibox.guest.walk import walk


@dataclass(frozen=True)
class Written:
    manifest: Manifest
    unsteady: list[str]  # files that kept changing while they were read
    size: int  # of the archive, so that the host can tell that all of it came


def write(job: Job, version: str, gzip: bool = False) -> Written:
    """Stream the store, in whichever layout it has. Sandboxes may go on running."""
    with locked(job.root):
        described = describe(job.root, version)
        unsteady: list[str] = []
        size = 0
        for chunk in compression.compress(_tar(job, described, unsteady), gzip=gzip):
            size += job.output.write(chunk)
        return Written(described, unsteady[:100], size)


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


def _tar(job: Job, described: Manifest, unsteady: list[str]) -> Iterator[bytes]:
    now = int(time.time()) * 10**9
    digests = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
    first = inline(manifest.MANIFEST, described.encode(), now)
    digests[manifest.MANIFEST].update(first)
    yield first
    done, at_the_root = 0, Packer(unsteady)
    entries = walk(job.root, omitted(described.layout))
    for part, inside in groupby(entries, lambda entry: swap.part_of(entry.path)):
        # No hard link leaves a project, so that each can be restored alone.
        packer = Packer(unsteady) if "/" in part else at_the_root
        for chunk in batched(piece for entry in inside for piece in packer.pack(entry)):
            if chunk:
                digests[part].update(chunk)
                done += len(chunk)
                job.progress(min(done, described.disk_bytes), described.disk_bytes)
                yield chunk
    checksums = {part: digest.hexdigest() for part, digest in digests.items()}
    yield inline(manifest.CHECKSUMS, manifest.encode_checksums(checksums), now) + header.END
