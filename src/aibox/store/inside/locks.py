"""The way into the store, for every job: lock it, finish what was interrupted, and check its layout."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aibox.core.errors import AiboxError, OldLayout
from aibox.core.files import open_beneath, write_whole
from aibox.store import layout
from aibox.store.inside import swap

FLAT = 1  # the bash aibox's first store has no marker


@contextmanager
def opened(root: Path, *, exclusive: bool = False, old: bool = False) -> Iterator[int]:
    """Hold the store, and yield its layout. An earlier layout is refused, unless `old` is set."""
    with locked(root, exclusive=exclusive):
        version = layout_of(root)
        if version is None:
            raise AiboxError(
                f"the store's {layout.MARKER} holds no layout number",
                "Nothing was changed. Restore a backup, or put the right number back.",
            )
        if not old:
            require_migrated(version)
        yield version


@contextmanager
def locked(root: Path, *, exclusive: bool = False) -> Iterator[None]:
    """Hold the store's own lock, which still holds for a job whose host process was killed.

    The store is then whole and no newer than this aibox, though its marker may be damaged.
    """
    folder = os.open(root, os.O_RDONLY)
    kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    try:
        fcntl.flock(folder, kind)
        _refuse_newer(root)
        # A loop, since `flock` lets go of a lock while it changes its kind.
        while swap.unfinished(root):
            fcntl.flock(folder, fcntl.LOCK_EX)
            swap.finish(root)
            fcntl.flock(folder, kind)
        swap.tidy_staging(root)
        if not any(_is_data(name) for name in os.listdir(root)):
            write_whole(root / layout.MARKER, b"%d\n" % layout.VERSION)
        yield
    finally:
        os.close(folder)


def layout_of(root: Path) -> int | None:
    """The layout of a store or of an unpacked archive. None if its marker is damaged."""
    try:
        with open_beneath(root, layout.MARKER) as marker:
            text = marker.read(20).strip()
    except FileNotFoundError:
        return FLAT
    except PermissionError:
        raise
    except OSError:
        return None
    return int(text) if text.isdigit() and int(text) else None


def require_migrated(version: int) -> None:
    if version < layout.VERSION:
        raise OldLayout(
            "the store has an older layout, from the bash aibox", "Nothing was changed. Run `aibox migrate`."
        )


def _refuse_newer(root: Path) -> None:
    if (version := layout_of(root) or 0) > layout.VERSION:
        raise AiboxError(
            f"the store has layout {version}, and this aibox knows layouts up to {layout.VERSION}",
            "Nothing was changed. Run `aibox update` to get the newer aibox that wrote it.",
        )


def _is_data(name: str) -> bool:
    """Whether this name at the root makes a store non-empty. A concurrent job may be writing the marker."""
    return not (name.endswith(".part") or name == "lost+found" or name.startswith(swap.PREFIX))
