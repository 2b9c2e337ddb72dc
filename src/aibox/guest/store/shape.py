"""Check that an unpacked archive is a store, before anything trusts it as one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from aibox.guest.archive import faults
from aibox.guest.archive.manifest import Manifest
from aibox.guest.migration.upgrade import require_flat_store
from aibox.guest.store.logins import agent_of
from aibox.guest.store.outline import project_at
from aibox.store import layout
from aibox.store.inside import swap
from aibox.store.inside.locks import FLAT, layout_of

_PROJECT = re.compile(layout.PROJECTS + "/[0-9a-f]{6}")


def recognise(tree: Path, described: Manifest | None) -> int:
    """The layout of an unpacked archive."""
    version = layout_of(tree)
    if version is None:
        raise faults.damaged(f"its {layout.MARKER} holds no layout number")
    if version > layout.VERSION:
        raise faults.too_new(f"layout {version}")
    if version == FLAT and not described:
        require_flat_store(tree)
    return version


def check(tree: Path) -> None:
    """Refuse a link where aibox, or Docker when it mounts a slice, would follow it."""
    for path in _frame(tree):
        if path.is_symlink():
            raise faults.unsafe(str(path.relative_to(tree)), "leads out of the store: it must not be a link")
    for part in swap.parts(tree):
        if part in swap.GROUPS:
            raise faults.damaged(f"its {part} is no folder")
        claim = tree / part / layout.PATH_FILE
        if _PROJECT.fullmatch(part) and os.path.lexists(claim) and not project_at(tree, part):
            raise faults.damaged(f"{part} is not the folder of the project that it names")


def _frame(tree: Path) -> Iterator[Path]:
    """The paths that no sandbox can write, each before those inside it."""
    yield from (tree / name for name in (*swap.GROUPS, layout.PROFILE))
    for part in swap.parts(tree):
        folder = tree / part
        if agent_of(part):
            yield folder
        elif _PROJECT.fullmatch(part):
            yield folder
            for pattern in ("*", "workspaces/*", "workspaces/*/*", "state/*", "state/*/*", "state/*/*/*"):
                yield from folder.glob(pattern)
