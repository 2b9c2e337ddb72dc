"""Dropped workspaces on their way out. Deleting many files can take longer than copying them did."""

import fcntl
import os
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from aibox.core.files import remove_tree
from aibox.core.walk import walk
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

FEW = 2000  # entries that are deleted without anyone noticing the wait


def discard(root: Path, *folders: Path) -> bool:
    """Make folders disappear at once, in this order. Returns whether they are left for `empty` to delete."""
    places = [folder.rename(_bin(root) / os.urandom(6).hex()) for folder in folders if folder.exists()]
    with suppress(OSError):
        if sum(1 for _ in islice(chain(*map(walk, places)), FEW)) < FEW:
            for place in places:
                remove_tree(place)
    return any(place.exists() for place in places)


def empty(job: Job) -> None:
    with opened(job.root):
        clear(job.root)


def clear(root: Path) -> None:
    with open(f"{_bin(root)}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for place in _bin(root).iterdir():
            with suppress(FileNotFoundError):  # `discard` is deleting it
                remove_tree(place)


def _bin(root: Path) -> Path:
    folder = root / layout.CACHE / "work" / "trash"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
