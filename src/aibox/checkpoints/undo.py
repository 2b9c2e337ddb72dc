"""Carry out an undo. It counts as a run, so it has a checkpoint before it, and can be undone in its turn.

All that it is to write is in its journals before the first change. So after a kill, the next one finishes it.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from aibox.checkpoints.history import History
from aibox.checkpoints.large_files import State
from aibox.checkpoints.objects import root_of
from aibox.checkpoints.past import Past
from aibox.checkpoints.plan import BESIDE, UndoPlan
from aibox.checkpoints.timeline import START, OpenRun
from aibox.core import walk
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath, remove_tree, write_whole
from aibox.merge.journal import Journal
from aibox.merge.versions import Changes, is_folder
from aibox.merge.writer import Writer


class Undo:
    """The caller holds the timeline's lock."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._folder = Path(history.timeline.folder, "undo")  # has a journal for each folder that is saved
        self._ready = self._folder / "ready"  # names the run, once the journals are complete

    @property
    def is_unfinished(self) -> bool:
        return self._ready.exists()

    def prepare(self, past: Past, plan: UndoPlan) -> None:
        remove_tree(self._folder)
        objects, roots = past.objects, past.objects.nodes(past.now)
        for number, root in enumerate(roots):
            prefix = "" if root == "." else f"{root}/"
            paths = {path: path[len(prefix) :] for path in sorted(plan.paths) if root_of(path, roots) == root}
            if not paths:
                continue
            own = {inner: plan.changes[path] for path, inner in paths.items() if path in plan.changes}
            with closing(Journal(self._folder / str(number))) as journal:
                for side, key in enumerate(("old", "new")):
                    nodes = ((path, node) for path, sides in own.items() if (node := sides[side]))
                    journal.note_tree(
                        key, {path: journal.spool.keep(objects.entry(path, node)) for path, node in nodes}
                    )
                for key, ids in (("removed", plan.removed), ("restored", plan.restored)):
                    journal.note(key, {inner: ids[path] for path, inner in paths.items() if path in ids})
                journal.note("root", root)
                journal.note(
                    "known", [path for path, _ in objects.walk(objects.nodes(plan.left).get(root), "")]
                )
        run = OpenRun(self._history.timeline)
        self._history.timeline.add(past.now, run.name, START, "before undo")
        write_whole(self._ready, run.name.encode())

    def finish(self) -> dict[str, str]:
        """Returns the conflicts, which are marked in the files or put beside them."""
        conflicts: dict[str, str] = {}
        journals = [Journal(folder) for folder in sorted(self._folder.iterdir()) if folder.is_dir()]
        try:
            with self._as_a_run():
                for journal in journals:
                    conflicts |= self._merge(journal)
        except AiboxError:
            steps = (step for journal in journals for step in journal.written().values())
            if all(step.old == step.new for step in steps) and not any(map(_has_large_files, journals)):
                self._clear()  # it was refused, so there is nothing to finish
            raise
        self._clear()
        return conflicts

    def _clear(self) -> None:
        self._ready.unlink()
        remove_tree(self._folder)

    @contextmanager
    def _as_a_run(self) -> Iterator[None]:
        run = OpenRun(self._history.timeline, self._ready.read_text())
        with run.lock:
            yield
        self._history.save()

    def _merge(self, journal: Journal) -> dict[str, str]:
        root = Path(os.path.normpath(f"{self._history.project}/{journal.notes['root']}"))
        if root.resolve() != root:
            raise AiboxError(f"{root} has become a link", "Remove the link, then try again.")
        root.mkdir(exist_ok=True)
        if "conflicts" not in journal.notes:
            changes = Changes(journal.spool, journal.noted_tree("old"), journal.noted_tree("new"))
            _unlock(root, changes)
            removed = journal.notes.get("removed", {}).items()
            stay = {path: why for path, id in removed if (why := self._history.large.remove(id, root, path))}
            writer = Writer(root, journal)
            writer.recover()
            merged = writer.merge(changes, set(journal.notes["known"]), BESIDE, markers=True)
            journal.note("conflicts", stay | merged.conflicts)
        restored = journal.notes.get("restored", {}).items()
        return {
            **{path: why for path, id in restored if (why := self._restore(id, root, path))},
            **journal.notes["conflicts"],
        }

    def _restore(self, id: int, root: Path, path: str) -> str:
        """Returns the conflict, if any."""
        large, name = self._history.large, path.removesuffix(f"~{BESIDE}")
        if (state := large.state(id)) == State.GONE:
            return "is no longer kept"
        places = (f"{name}~{BESIDE}{f'-{number}' * bool(number)}" for number in count())
        first = [path] * (state == State.SAME)
        try:
            place = next(one for one in chain(first, places) if large.restore(id, root, one))
        except NotADirectoryError:
            return "has no folder to come back to"
        return "" if place == path else f"the old one is {place}"


def _has_large_files(journal: Journal) -> bool:
    return bool(journal.notes.get("removed") or ("conflicts" in journal.notes and journal.notes["restored"]))


def _unlock(root: Path, changes: Changes) -> None:
    """The merge must be able to read what it replaces and what it writes, even after `chmod 000`."""
    for side in (changes.old, changes.new) if os.geteuid() != 0 else ():
        for path, version in sorted(side.items()):
            needed = stat.S_IRUSR | stat.S_IXUSR * is_folder(version)
            if version.mode & needed == needed:
                continue
            side[path] = replace(version, mode=version.mode | needed)
            if side is changes.old:
                parent, _, name = path.rpartition("/")
                with suppress(OSError), folder_beneath(root, parent) as folder:
                    walk.grant(folder, name, needed)
