"""Tell whether some sandbox can write a host file. Such a file must not decide what enters another."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from aibox.config.folders import WRITTEN, Folders, record_file
from aibox.config.load import Config
from aibox.config.model import Settings, checked
from aibox.core.guard import Guard
from aibox.core.trusted import Trusted
from aibox.host import search_path
from aibox.host.paths import resolved, spellings


def note_accepted(folders: Folders, paths: Iterable[Path]) -> None:
    """The user has checked these changes. A folder that no sandbox can write is trusted again."""
    for place in {place for path in paths for place in _places(path)}:
        record_file(folders, WRITTEN, place).unlink(missing_ok=True)


class Writable:
    def __init__(self, folders: Folders, config: Config | None, given: Iterable[str]) -> None:
        """`given` are the folders that the sandbox at hand is about to get."""
        tables = config.tables.values() if config else []
        everyones = [config.settings, *(Settings(**checked(table)) for table in tables)] if config else []
        mounted = (resolved(mount.path) for one in everyones for mount in one.mounts if mount.write)
        self._folders, self._known = folders, {*given, *mounted}
        namespaces = folders.state.parent
        self._states = [*namespaces.glob("*/checkouts"), *namespaces.glob(f"*/{WRITTEN}")]

    def holder(self, path: Path) -> str | None:
        """The project or mount that holds a path, or any link on the way to it."""
        return next(filter(self._is_shared, _places(path)), None)

    def narrow_search_path(self) -> list[str]:
        """Take what a sandbox can write off PATH. Returns the records that would take off more."""
        places = {entry: [*_places(Path(entry))] for entry in os.get_exec_path() if os.path.isabs(entry)}
        is_shared = cache(self._is_shared)
        kept = [
            entry
            for entry in os.get_exec_path()
            if entry in places and not any(map(is_shared, places[entry]))
        ]
        search_path.narrow(kept)
        around = {place for entry in kept for place in places[entry]}
        return [str(record_file(self._folders, "checkouts", place)) for place in sorted(around)]

    def trusted(self, guard: Guard, *, preview: bool = False) -> Trusted:
        return Trusted(
            self._folders.state / "trusted",
            lambda path: not os.path.islink(path) and self._is_shared(resolved(str(path))),
            lambda folder: not guard.objection(str(folder)),
            preview=preview,
        )

    def _is_shared(self, folder: str) -> bool:
        # Each launch puts its project on record there, until the project is purged.
        name = record_file(self._folders, "checkouts", folder).name
        return folder in self._known or any((state / name).exists() for state in self._states)


def _places(path: Path) -> Iterator[str]:
    steps = (step for name in map(Path, spellings(path)) for step in (name, *name.parents))
    return (resolved(str(step)) for step in dict.fromkeys(steps) if not os.path.islink(step))
