"""Merge changes into the real folder, while other programs may write there and this one may be killed.

After either, the merge is computed again, against the folder as it would be without the journal's steps.
Only what is still missing is then written, so the result and the report are those of an unbroken merge.
"""

import os
import shutil
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.core import text, tree
from aibox.core.errors import AiboxError
from aibox.core.tree import Change
from aibox.merge import steps
from aibox.merge.journal import Journal
from aibox.merge.steps import ConcurrentChange, Steps, stamp
from aibox.merge.three_way import Merge
from aibox.merge.versions import Changes, RealFolder, Version, folded, is_folder

RETRY_DELAYS_S = (0, 0.02, 0.1, 0.2, 0.5)
Results = Mapping[str, Version | None]


@dataclass(frozen=True)
class Applied:
    files: list[Change]  # as they changed in the real folder
    conflicts: dict[str, str]
    refused: bool  # because of the conflicts, so nothing changed
    left_out: Sequence[str] = ()  # protected paths
    host_runs: Sequence[str] = ()  # changed files that programs on the host run


class Writer:
    """The caller clears the journal once the user has had the report."""

    def __init__(self, root: Path, journal: Journal, protected: tree.Skip | None = None) -> None:
        self._root, self._journal, self._protected = root, journal, protected
        self._steps = Steps(root, journal)

    def recover(self) -> None:
        """Clear a killed run's part files. Call it first."""
        self._steps.settle()

    def merge(self, changes: Changes, known: Collection[str], name: str, *, markers: bool) -> Applied:
        """`name` is what conflicts call the other side. Without `markers`, a conflict changes nothing."""
        for delay in RETRY_DELAYS_S:
            time.sleep(delay)
            folder = self._folder_before_merge()
            merge = Merge(changes, known, folder, name)
            refused = bool(merge.conflicts) and not markers
            results = {} if refused else merge.results
            try:
                self._write(folder, results)
            except ConcurrentChange as error:
                changed = error
            else:
                return Applied(_describe(folder, results), merge.conflicts | self._saved_twice(), refused)
        self.revert()
        state = "Some files were changed already." if self.has_written() else "Nothing was changed."
        lines = [str(changed), *(f"  {path}: {why}" for path, why in self._saved_twice().items())]
        raise AiboxError(
            "\n".join(map(text.one_line, lines)), f"{state} Stop the program that writes it, then try again."
        )

    def revert(self) -> None:
        """Take back all steps, but those that another program has built on."""
        with suppress(ConcurrentChange):
            self._write(self._folder_before_merge(), {})

    def has_written(self) -> bool:
        return any(step.old != step.new for step in self._journal.written().values())

    def _saved_twice(self) -> dict[str, str]:
        beside = self._journal.notes.get("beside", {})
        return {
            path: f"saved twice during the merge, and one version is in {to}" for path, to in beside.items()
        }

    def _folder_before_merge(self) -> RealFolder:
        """The folder without this merge's steps. A step that the user has reverted counts as never done."""
        folder = RealFolder(self._root, self._journal.spool, self._protected)
        written = self._journal.written()
        earlier: dict[str, Version | None] = {}
        for path, step in sorted(written.items()):
            now, parent = folder.on_disk(path), path.rpartition("/")[0]
            has_parent = parent in earlier or is_folder(folder.on_disk(parent))
            if now != step.old and has_parent and is_folder(now) == is_folder(step.new):
                earlier[path] = step.old
        self._journal.forget(written.keys() - earlier.keys())
        folder.rewind(earlier)
        return folder

    def _write(self, folder: RealFolder, results: Results) -> None:
        """Write the results, and revert the earlier steps at all other paths."""
        goals = self._goals(folder, results)
        _check_writable(folder, goals)
        try:
            self._run_steps(folder, goals)
        finally:
            self._steps.settle()

    def _goals(self, folder: RealFolder, results: Results) -> dict[str, Version | None]:
        goals = dict(results)
        for path, step in self._journal.written().items():
            if folder.on_disk(path) == step.new:
                goals.setdefault(path, step.old)
            elif goals.pop(path, step.new) not in (step.new, folder.on_disk(path)):
                self._journal.forget({path})  # the user has built on a result that is outdated
                raise ConcurrentChange(path)
        for path in sorted(goals, reverse=True):
            # A folder that this merge made stays if the user has put anything in it.
            if path not in results and is_folder(folder.on_disk(path)) and not is_folder(goals[path]):
                names = folder.listing(path)
                if any(goals.get(f"{path}/{name}", True) for name in names):
                    del goals[path]
        return {path: goal for path, goal in goals.items() if goal != folder.on_disk(path)}

    def _run_steps(self, folder: RealFolder, goals: dict[str, Version | None]) -> None:
        now = {path: folder.on_disk(path) for path in goals}
        for parent in {path.rpartition("/")[0] for path in goals if path}:
            if (was := folder.on_disk(parent)) and is_folder(was) and not was.mode & 0o200:
                now[parent] = self._steps.change_mode(parent, was, was.mode | 0o200)
                goals.setdefault(parent, was)

        to_delete = {path for path, old in now.items() if old and not _can_replace(old, goals[path])}
        to_write = sorted(path for path, new in goals.items() if new and not _both_folders(now[path], new))
        # What is not in the way goes last, so that a file that moves is always in one place or the other.
        claimed = set(map(folded, to_write))
        early = {
            path for path in to_delete if not claimed.isdisjoint(map(folded, (path, *tree.parents(path))))
        }
        self._delete(folder, now, early)
        for path in to_write:
            seen = stamp(folder.info(path)) if now[path] else None
            now[path] = self._steps.put(path, now[path], goals[path], seen)
        self._delete(folder, now, to_delete - early)
        for path in sorted(goals, reverse=True):
            if (old := now[path]) and (new := goals[path]) and is_folder(new) and old != new:
                self._steps.change_mode(path, old, new.mode)

    def _delete(self, folder: RealFolder, now: dict[str, Version | None], paths: set[str]) -> None:
        to_delete = {path: old for path in sorted(paths, reverse=True) if (old := now[path])}
        for path, old in to_delete.items():
            if not is_folder(old):
                self._steps.put(path, old, None, stamp(folder.info(path)))
        if changed := self._steps.settle():
            raise changed
        for path, old in to_delete.items():
            if is_folder(old):
                self._steps.remove_folder(path, old)
            now[path] = None


def _can_replace(old: Version, new: Version | None) -> bool:
    """Whether one can take the other's place in one step."""
    return new is not None and is_folder(old) == is_folder(new)


def _both_folders(old: Version | None, new: Version) -> bool:
    return is_folder(old) and is_folder(new)


def _check_writable(folder: RealFolder, goals: Results) -> None:
    """Find now what would stop the writing halfway."""
    needed = sum(goal.file.stat().st_blocks * 512 for goal in goals.values() if goal)
    if needed > (free := shutil.disk_usage(folder.root).free):
        raise AiboxError(
            f"the work needs {text.size(needed)}, and the project's disk has {text.size(free)} free",
            "Nothing was changed. Free some space, then try again.",
        )
    for parent in {path.rpartition("/")[0] for path in goals}:
        if is_folder(folder.on_disk(parent)) and not folder.may_write(parent):
            info = folder.info(parent)
            if info.st_uid != os.geteuid() or info.st_mode & 0o200:
                raise AiboxError(
                    f"cannot write in {folder.root / parent}",
                    "Nothing was changed. Mend its owner, then try again.",
                )
    replaced = {steps.file_id(folder.info(path)): path for path in goals if folder.on_disk(path)}
    for file, writer in steps.find_writers(replaced).items():
        raise ConcurrentChange(replaced[file], writer)


def _describe(folder: RealFolder, results: Results) -> list[Change]:
    files = []
    for path, result in sorted(results.items()):
        was, now = (one is not None and not is_folder(one) for one in (folder.version(path), result))
        files += [Change.of(path, was, now)] if was or now else []
    return files
