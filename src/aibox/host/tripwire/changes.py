"""Compare the watched files with their record, and remember what a sandbox changed."""

import marshal
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from aibox.core.files import write_whole
from aibox.core.names import Project
from aibox.core.text import one_line
from aibox.host.tripwire.files import Look
from aibox.host.tripwire.run import Record, runs

REMEMBERED_SECONDS = 7 * 86400


def folder_of(state: Path, project: Project) -> str:
    return str(state / "watch" / project.hash6)


def describe(names: Iterable[str]) -> str:
    listed = "".join(f"\n  {one_line(name)}" for name in names)
    return f"these changed, and tools on this machine run them outside the sandbox:{listed}\nRead them first."


def renew(folder: str, project: str) -> Record:
    """Take the files as they are now for the new normal."""
    old, look = Record.load(folder), _look(folder, project)
    kept = {name: at for name, at in old.noticed.items() if look.agrees(name, old.items)} if old else {}
    return _save(folder, Record(look.stamps, look.items, kept))


def watch_subfolder(folder: str, project: str, subfolder: str) -> None:
    """Where the user starts programs, their own tools are likely to run too."""
    if (name := os.path.relpath(subfolder, project)) not in (known := _subfolders(folder)):
        write_whole(Path(folder, "subfolders"), marshal.dumps([*known, name]), 0o600)
        renew(folder, project)


def notice(folder: str, project: str, before: Mapping[str, str], more: Iterable[str] = ()) -> list[str]:
    """Name what differs from `before`, and remember it for `status`."""
    record = renew(folder, project)
    names = sorted({*_differences(before, record.items), *more})
    record.noticed |= dict.fromkeys(names, int(time.time()))
    _save(folder, record)
    return names


def pending(folder: str, project: str, *, running: bool) -> list[str]:
    """What a sandbox changed lately. If it runs, or its run was killed, any new change may be its doing."""
    if (record := Record.load(folder)) is None:
        return []
    fresh = [] if record.holds else _differences(record.items, _look(folder, project).items)
    recent = {name for name, at in record.noticed.items() if time.time() - at < REMEMBERED_SECONDS}
    return sorted(recent.union(fresh) if running or runs(folder) else recent.difference(fresh))


def items(project: str) -> dict[str, str]:
    return Look(Path(project)).items


def _look(folder: str, project: str) -> Look:
    return Look(Path(project), _subfolders(folder))


def _subfolders(folder: str) -> list[str]:
    file = Path(folder, "subfolders")
    return list(marshal.loads(file.read_bytes())) if file.exists() else []


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]


def _save(folder: str, record: Record) -> Record:
    write_whole(Path(folder, "record"), marshal.dumps(vars(record)), 0o600)
    return record
