"""The way into the store, for every job: lock it, and check that it is ours to use."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aibox.guest.errors import Refused
from aibox.guest.files import write_whole
from aibox.guest.store import layout


@contextmanager
def opened(root: Path, *, exclusive: bool = False) -> Iterator[None]:
    """Hold the store's own lock, which also binds a job whose host process was killed."""
    folder = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        _require_current(root)
        yield
    finally:
        os.close(folder)


def _require_current(root: Path) -> None:
    marker = root / layout.MARKER
    names = [name for name in os.listdir(root) if not name.endswith(".part") and name != "lost+found"]
    if not names:
        write_whole(marker, b"%d\n" % layout.VERSION)
        return
    text = marker.read_text(errors="replace").strip() if layout.MARKER in names else "1"
    if not (text.isascii() and text.isdigit()):
        raise Refused(
            f"the store's {layout.MARKER} holds {text[:20]!r}, which is no layout number",
            "Nothing was changed. Restore a backup, or put the right number back.",
        )
    if int(text) > layout.VERSION:
        raise Refused(
            f"the store has layout {text}, and this aibox knows layouts up to {layout.VERSION}",
            "Nothing was changed. Run `aibox update` to get the newer aibox that wrote it.",
        )
    if int(text) < layout.VERSION:
        raise Refused(
            "the store has an older layout, from the bash aibox",
            "Nothing was changed. Set AIBOX_NAMESPACE to start a new store beside it.",
            kind="old-layout",
        )
