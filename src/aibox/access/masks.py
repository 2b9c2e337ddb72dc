"""`hide` in a running sandbox: the masks that it needs as matches come and go."""

import os
from collections.abc import Iterable
from pathlib import Path

from aibox.access.ledger import state_of
from aibox.access.setup import Setup
from aibox.access.tracked import Tracked
from aibox.config import patterns, renamed
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.plan import MAX_MOUNTS, Mount
from aibox.host.paths import ignores_case


class Masks:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self._scope, self._rules = setup.scope, setup.hide
        self._empty_file, self._empty_folder = folder / "empty-file", folder / "empty-folder"
        self._hidden = {mount.target for mount in setup.mounts if mount.mode == "hidden"}
        self._links: set[str] = set()  # matches that are links: what they lead to is masked
        # The plan has these too, but for any in a `.git`, which no pattern matches.
        self.add(renamed.recall(state_of(folder)))
        if self._rules or self._hidden:
            self._empty_file.touch()
            self._empty_folder.mkdir(exist_ok=True)

    def add(self, paths: Iterable[str]) -> None:
        self._hidden.update(path for path in paths if beneath(path, self._scope.shown))

    def covers(self, path: str) -> bool:
        return beneath(path, self._hidden)

    def note(self, changed: Iterable[str]) -> None:
        if not self._rules:
            return
        matches, project, tracked = patterns.matcher_of(self._rules), self._scope.project, Tracked()
        for path in sorted(changed):
            name = path[len(project) + 1 :] if beneath(path, [project]) else os.path.relpath(path, project)
            if "/.git/" in path or not (matches(name, False) or matches(name, True)):
                continue
            if not beneath(path, self._scope.shown) or beneath(path, [*self._hidden, *self._scope.private]):
                continue
            # A tracked file is in the repository anyway, and git would commit it as emptied.
            if matches(name, os.path.isdir(path)) and not tracked.any_in(Path(path), Path(project)):
                (self._links if os.path.islink(path) else self._hidden).add(path)

    def mounts(self) -> list[Mount]:
        self._hidden = set(filter(os.path.lexists, self._hidden))
        self._links = set(filter(os.path.islink, self._links))
        shown = self._scope.shown
        return [
            Mount(str(self._empty_folder if os.path.isdir(path) else self._empty_file), path, "ro", live=True)
            for path in sorted(set(map(os.path.realpath, self._hidden | self._links)))
            if beneath(path, shown) and not any(beneath(part, [path]) for part in shown)
        ]

    def require_possible(self) -> None:
        if len(self._hidden) > MAX_MOUNTS:
            raise AiboxError(f"`hide` has more than {MAX_MOUNTS} matches")
        if any(map(ignores_case, self._hidden)):
            raise AiboxError("its disk ignores case, so `hide` needs `--copy`")
