"""Host labels: the `shop` of `3000.shop.aibox.localhost`. Once given, one is a sandbox's for good."""

import fcntl
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from aibox.core.files import write_whole
from aibox.core.names import hash6
from aibox.guest.store import layout

_RECORD = "host"
_LONGEST = 63
_VALID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


def label(root: Path, path: str, workspace: str | None) -> str:
    """A sandbox's label, which it is given now if it has none. Its project must be in the store."""
    projects = os.open(root / layout.PROJECTS, os.O_RDONLY)
    try:
        fcntl.flock(projects, fcntl.LOCK_EX)  # two new projects may want the same one
        own = _settle(root, layout.state(path), os.path.basename(path), hash6(path))
        if workspace is None:
            return own
        wish = f"{own[: _LONGEST - len(workspace) - 1]}-{workspace}"
        return _settle(root, layout.state(path, workspace), wish, hash6(path))
    finally:
        os.close(projects)


def give_way(root: Path, tree: Path, path: str) -> None:
    """A project is about to join the store from `tree`. It loses the labels that others have got since."""
    own = layout.project(path)
    taken = {_read(record) for record in _records(root) if not record.is_relative_to(root / own)}
    for record in _records(tree):
        if record.is_relative_to(tree / own) and _read(record) in taken:
            record.unlink()


def candidates(name: str, hash6: str) -> Iterator[str]:
    """Valid labels for a name, best first, without end."""
    letters = (char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    # Never two dashes in a row: browsers read `xn--` as Punycode.
    stem = "-".join(re.findall("[a-z0-9]+", "".join(letters).casefold()))
    numbered = (f"-{hash6}-{number}" for number in itertools.count(2))
    for suffix in itertools.chain([""] if stem else [], [f"-{hash6}"], numbered):
        yield (stem or "project")[: _LONGEST - len(suffix)].rstrip("-") + suffix


def _settle(root: Path, state: str, name: str, hash6: str) -> str:
    record = root / state / _RECORD
    if known := _read(record):
        return known
    taken = {_read(other) for other in _records(root)}
    chosen = next(candidate for candidate in candidates(name, hash6) if candidate not in taken)
    write_whole(record, chosen.encode())
    return chosen


def _records(root: Path) -> list[Path]:
    patterns = (f"*/state/{_RECORD}", f"*/state/workspaces/*/{_RECORD}")
    return [record for pattern in patterns for record in (root / layout.PROJECTS).glob(pattern)]


def _read(record: Path) -> str | None:
    try:
        text = record.read_text("latin-1").strip()
    except FileNotFoundError:
        return None
    return text if len(text) <= _LONGEST and _VALID.fullmatch(text) else None
