"""Move files into a draft, and overwrite nothing."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aibox.core.walk import require_shallow
from aibox.guest.migration.agents import Combine, movers
from aibox.guest.migration.draft import Draft, entries, is_file, is_folder, owner_of
from aibox.store.inside import swap


def put(draft: Draft, source: Path, name: str) -> bool:
    """Move `source` to `name`, or beside it if something else is there. Returns whether the draft gained."""
    parent = draft.folder(name.rpartition("/")[0])
    target = draft.edit(name)
    if not os.path.lexists(target):
        swap.move(source, target)
        draft.hand_over(target, owner_of(parent))
        draft.touch(name)
        return True
    if is_folder(source) and is_folder(target):
        require_shallow(name)
        source.chmod(0o700)
        with _writable(target):
            gains = [put(draft, inner, f"{name}/{inner.name}") for inner in entries(source)]
        source.rmdir()
        return any(gains)
    digest = _digest(source)
    if digest == _digest(target):
        draft.report.identical += 1
        source.unlink()
        return False
    combine = _way_to_combine(name)
    if combine and is_file(source) and is_file(target) and (grew := combine(draft, source, name)) is not None:
        source.unlink()
        return grew
    # Named for its content, so that a second run finds it there.
    short = os.fsdecode(os.fsencode(target.name)[:200])
    beside = f"{name.removesuffix(target.name)}{short}.aibox-{digest[:8]}"
    if gained := put(draft, source, beside):
        draft.report.both_kept.append((name, beside))
    return gained


def _way_to_combine(name: str) -> Combine | None:
    ways = (way for mover in movers() for way in mover.COMBINED.items())
    return next((how for pattern, how in ways if re.fullmatch(pattern, name)), None)


def _digest(path: Path) -> str:
    if is_file(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    link = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
    return hashlib.blake2s(b"%o %s" % (stat.S_IFMT(path.lstat().st_mode), link)).hexdigest()


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    mode = folder.stat().st_mode
    folder.chmod(mode | stat.S_IRWXU)
    yield
    folder.chmod(mode)
