"""Folders in which a restore or a migration builds its result, on the store's own file system.

One is locked while a job works in it. Between two jobs, a note in it says that it is still wanted.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.core.files import remove_tree

PREFIX = ".aibox-staged-"
NOTE = "waiting.json"
_PATIENCE = 24 * 3600  # seconds that the user may take to answer a question


def fresh_name() -> str:
    return PREFIX + os.urandom(6).hex()


@contextmanager
def staged(root: Path) -> Iterator[Path]:
    """A new, empty folder. It outlasts the block only if the block succeeds and leaves a note in it."""
    tidy(root, patience=0)
    while True:
        folder = root / fresh_name()
        folder.mkdir(mode=0o700)
        with suppress(FileNotFoundError):  # another job's `tidy` can get there before the lock does
            lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_EX)
            if folder.exists():
                break
            os.close(lock)
    wanted = False
    try:
        yield folder
        wanted = (folder / NOTE).exists()
    finally:
        if not wanted:
            discard(folder)
        os.close(lock)


def tidy(root: Path, patience: float = _PATIENCE) -> None:
    """Delete what killed jobs left behind."""
    for name in os.listdir(root):
        if name.startswith(PREFIX):
            with suppress(OSError):
                lock = os.open(root / name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    note = root / name / NOTE
                    if not (patience and note.exists() and time.time() - note.stat().st_mtime < patience):
                        discard(root / name)
                finally:
                    os.close(lock)


def discard(folder: Path) -> None:
    """Delete a staging folder. What resists is only wasted room, and must not fail the job."""
    with suppress(OSError):
        (folder / NOTE).unlink(missing_ok=True)  # first, so that half a folder is never taken for whole
        remove_tree(folder)
