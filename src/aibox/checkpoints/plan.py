"""Work out what taking back a checkpoint's runs changes. It writes nothing."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from aibox.checkpoints import git_state
from aibox.checkpoints.control import ControlFiles
from aibox.checkpoints.history import History
from aibox.checkpoints.large_files import TOO_LARGE, State, is_large
from aibox.checkpoints.objects import HIDDEN, Difference, Node, Objects, is_folder, is_left_out, is_saved
from aibox.checkpoints.snapshot import CACHE, LENT, SPECIAL
from aibox.checkpoints.timeline import Checkpoint, spans
from aibox.core import tree
from aibox.core.errors import NotFound
from aibox.core.files import beneath
from aibox.merge import versions
from aibox.merge.versions import Spool

BESIDE = "checkpoint"  # a version that cannot take its place is put beside it, as PATH~checkpoint

# In a git folder. A later commit, reflog or index may need any of these, and one too many does no harm.
_SHARED = re.compile(r"/objects(/|$)|/sharedindex\.")
_UNREMARKABLE = re.compile(r"/logs/|/COMMIT_EDITMSG$|/ORIG_HEAD$|\.ref$")
YOURS = "you changed it afterwards, and that is kept"

Wanted = Callable[[str], bool]


@dataclass
class UndoPlan:
    checkpoint: Checkpoint
    left: str  # the top tree that the last of the runs left
    changes: dict[str, Difference]  # for each path, what the runs left there, and what it was before them
    notes: dict[str, str] = field(default_factory=dict)  # what to know about a path
    lent: list[str] = field(default_factory=list)  # what would change too, but a container has it
    of_containers: list[str] = field(default_factory=list)  # folders that go back whole, once none runs
    # The ids of large files, which no merge reads.
    removed: dict[str, int] = field(default_factory=dict)
    restored: dict[str, int] = field(default_factory=dict)

    @property
    def paths(self) -> set[str]:
        return {*self.changes, *self.removed, *self.restored}


@dataclass(frozen=True)
class Run:
    start: Checkpoint
    left: str  # the top tree at its end
    is_open: bool


class Past:
    """The log, and the folder as it is now."""

    def __init__(self, history: History) -> None:
        self.objects, self.project = history.objects, history.project
        self.now = history.save()
        self.large = history.large
        self.logged = history.timeline.read()
        self._trees = [*(one.tree for one in self.logged), self.now]
        self._spans = spans(self.logged)
        self.has_open_run = bool(history.timeline.open_runs())

    def find(self, id: int) -> Checkpoint:
        for one in self.logged:
            if one.id == id != 0:
                return one
        raise NotFound(f"this folder has no checkpoint {id}", "`aibox checkpoints` lists them.")

    def latest(self) -> Checkpoint:
        return self.find(max(one.id for one in self.logged))

    def latest_change(self, wanted: Wanted) -> Checkpoint | None:
        """The first checkpoint of the latest run that changed something."""
        return next((run.start for run in self.runs(wanted)), None)

    def runs(self, wanted: Wanted) -> Iterator[Run]:
        """Those that changed something, the latest first."""
        for first, end in sorted(self._spans.values(), reverse=True):
            changes = self.objects.diff(self._trees[first], self._trees[end])
            if any(wanted(path) and self.matters(path, *sides) for path, sides in changes.items()):
                yield Run(self.logged[first], self._trees[end], end == len(self.logged))

    def changed_files(self, checkpoint: Checkpoint) -> int:
        """From this checkpoint to the next, or to the end of its run."""
        at = self.logged.index(checkpoint)
        later = (one for one in range(at + 1, len(self.logged)) if self.logged[one].run == checkpoint.run)
        end = min(next(later, len(self.logged)), self._spans[checkpoint.run][1])
        changes = self.objects.diff(checkpoint.tree, self._trees[end])
        return len(self.files(changes)) + sum(any(map(is_large, sides)) for sides in changes.values())

    def files(self, changes: dict[str, Difference]) -> dict[str, Difference]:
        """Without folders, git's own files, and what is left out."""
        return {
            path: sides
            for path, sides in changes.items()
            if any(map(is_saved, sides)) and not any(map(is_left_out, sides)) and not self.in_git(path)
        }

    def in_git(self, path: str) -> tuple[str, str] | None:
        return git_state.split(self.objects, self.now, path)

    def periods(self, checkpoint: Checkpoint) -> Iterator[tuple[str, str]]:
        """The trees around each stretch in which its run or a later one was open, oldest first."""
        start = self.logged.index(checkpoint)
        end = self._spans[checkpoint.run][1]
        for first, last in sorted(span for span in self._spans.values() if span[0] > start):
            if first > end:
                yield self._trees[start], self._trees[end]
                start = first
            end = max(end, last)
        yield self._trees[start], self._trees[end]

    def matters(self, path: str, old: Node | None, new: Node | None) -> bool:
        """Not a new dependency folder, nor an index that `git status` has refreshed."""
        if path.endswith("/index") and self.in_git(path):
            return not git_state.same_staged(self.objects, old, new)
        return _is_lent(new) or any(one and not _is_missing(one) for one in (old, new))


def plan(past: Past, checkpoint: Checkpoint, wanted: Wanted, spool: Spool, *, has_engine: bool) -> UndoPlan:
    """Take back what its run and all later ones did, and not what the user did between or after them."""
    undo = UndoPlan(checkpoint, past.now, {})
    for before, undo.left in past.periods(checkpoint):
        for path, (was, left) in past.objects.diff(before, undo.left).items():
            if path in undo.changes:
                earlier, first = undo.changes[path]
                was = first if past.in_git(path) else _with_edits(past.objects, spool, first, earlier, was)
            undo.changes[path] = left, was
    if has_engine and os.geteuid() == 0:
        _add_containers_work(past, undo, wanted)
    undo.changes = {path: sides for path, sides in undo.changes.items() if wanted(path)}
    for path, (left, was) in list(undo.changes.items()):
        # What a container left in it is the run's work.
        if _is_lent(left) and not any(map(is_left_out, (was, there := past.objects.find(past.now, path)))):
            undo.changes |= _differences(past.objects, path, there, was)
    control = ControlFiles(past.objects, past.project, past.logged, checkpoint.tree)
    _plan_large(past, undo, control)
    _skip_left_out(past, undo)
    _hold_planted(past, undo, control)
    for folder in {place[0] for path in undo.changes if (place := past.in_git(path))}:
        _keep_later_git_work(past, undo, folder)

    now = {path: past.objects.find(past.now, path) for path in undo.changes} | dict.fromkeys(undo.removed)
    undo.changes = {
        path: (left, was)
        for path, (left, was) in undo.changes.items()
        if not _same(was, left) and not _same(was, now[path])
    }
    for path, (left, _) in past.files(undo.changes).items():
        if not _same(left, now[path]):
            undo.notes.setdefault(path, YOURS)
    return undo


def _is_lent(node: Node | None) -> bool:
    return bool(node and is_left_out(node) and node.digest == LENT)


def _is_missing(node: Node | None) -> bool:
    return is_left_out(node) and not is_large(node)


def _same(one: Node | None, other: Node | None) -> bool:
    return one == other or bool(one and other and is_folder(one) and one[:2] == other[:2])


def _with_edits(
    objects: Objects, spool: Spool, first: Node | None, left: Node | None, edited: Node | None
) -> Node | None:
    """A file as it was at first, with what the user did to it between two runs. In a conflict, the user's."""
    if _same(left, edited):
        return first
    if not (first and left and edited and first.kind == left.kind == edited.kind == tree.FILE):
        return edited or first
    base, ours, theirs = (spool.keep(objects.entry("", one)) for one in (left, edited, first))
    data, clean = versions.merge_lines(spool, base, ours, theirs, BESIDE) or (b"", False)
    return edited._replace(digest=objects.add(data)) if clean else edited


def _add_containers_work(past: Past, undo: UndoPlan, wanted: Wanted) -> None:
    """A database writes on after its run has ended, and half of its folder is of no use. So all goes back.

    For root, such a folder is readable, and keeps its owner when the container ends.
    """
    users = (0, os.stat(past.project).st_uid) if os.path.isdir(past.project) else ()

    @cache
    def is_containers(folder: str) -> bool:
        with suppress(OSError):
            info = os.lstat(f"{past.project}/{folder}")
            return stat.S_ISDIR(info.st_mode) and info.st_uid not in users
        return False

    places = (sorted([*tree.parents(path), path], key=len) for path in filter(wanted, undo.changes))
    undo.of_containers = sorted({top for ways in places if (top := next(filter(is_containers, ways), None))})
    for folder in undo.of_containers:
        now, was = (past.objects.find(top, folder) for top in (past.now, undo.checkpoint.tree))
        undo.changes = {path: sides for path, sides in undo.changes.items() if not beneath(path, [folder])}
        undo.changes |= _differences(past.objects, folder, now, was)
        undo.notes[folder] = "is a container's, so what changed there after the run goes back too"


def _differences(objects: Objects, folder: str, now: Node | None, was: Node | None) -> dict[str, Difference]:
    there, before = (dict(objects.walk(node, folder)) for node in (now, was))
    within = {path: (there.get(path), before.get(path)) for path in there | before}
    return {path: sides for path, sides in within.items() if not any(map(_is_missing, sides))} | {
        folder: (now, was)
    }


def _plan_large(past: Past, undo: UndoPlan, control: ControlFiles) -> None:
    """Such a file goes or comes back whole. One that was written since does not take its place."""
    kept = past.large.kept
    earlier = [was for _, was in undo.changes.values() if was and is_large(was)]
    for one in earlier:
        past.large.hold(one.mode, Path(past.project))  # it may only have been moved
    states = {was: past.large.state(was.mode) for was in earlier}
    past.large.save()
    # If one of these was moved, it must stay where it is.
    lacking = [was.mode for was, state in states.items() if state in (State.GONE, State.OVERWRITTEN)]
    last_of = {*lacking, *(kept[id].inode for id in lacking if id in kept)}

    for path, (left, was) in list(undo.changes.items()):
        if not (is_large(left) or is_large(was)):
            continue
        now, beside = past.objects.find(past.now, path), f"{path}~{BESIDE}"
        there = (
            kept.get(now.mode) if now and now == left and is_large(now) and not past.in_git(path) else None
        )
        there = there if there and (there.file or not there.limit) else None  # a second undo needs it
        can_go = there is not None and last_of.isdisjoint((there.inode, there.stamp))
        if was in (left, now) or (now and now.digest == HIDDEN):
            del undo.changes[path]
        elif not (was and is_large(was)):
            if now and can_go and not (is_folder(was) or is_left_out(was)):
                undo.removed[path], undo.changes[path] = now.mode, (None, was)
        elif was.mode in lacking:
            del undo.changes[path]
            why = "it is no longer kept" if states[was] == State.GONE else "it was written in place"
            undo.notes[path] = f"cannot come back, since {why} ({TOO_LARGE})"
        elif states[was] == State.CHANGED:
            del undo.changes[path]
            undo.restored[beside] = was.mode
            undo.notes[path] = f"was written in place before it went. Its last state is {beside}"
        elif control.is_planted(path, was) or (now and not can_go and (now != left or is_left_out(now))):
            del undo.changes[path]
            undo.restored[beside] = was.mode
            undo.notes[path] = f"stays as it is. The old one is {beside}"
        else:
            undo.restored[path], undo.changes[path] = was.mode, (None if can_go else now, None)
            if now and can_go:
                undo.removed[path] = now.mode


def _skip_left_out(past: Past, undo: UndoPlan) -> None:
    """What no checkpoint has is neither brought back nor replaced."""
    for path, (left, was) in list(undo.changes.items()):
        now = None if path in undo.removed else past.objects.find(past.now, path)
        if was and is_left_out(was):
            del undo.changes[path]
            if not (is_left_out(left) or was.digest in (CACHE, HIDDEN, SPECIAL)):
                undo.notes[path] = f"cannot come back, since it was left out ({was.digest})"
        elif _is_lent(now):
            del undo.changes[path]
            undo.lent.append(path)
        elif is_left_out(left) or is_left_out(now):
            del undo.changes[path]
            if was and (is_left_out(left) or not is_folder(was)) and not (now and now.digest == HIDDEN):
                beside = f"{path}~{BESIDE}"
                below = past.objects.walk(was, beside)
                undo.changes |= {
                    place: (None, node) for place, node in [(beside, was), *below] if not is_left_out(node)
                }
                undo.notes[path] = f"stays, since no checkpoint can hold it. The old one is {beside}"


def _hold_planted(past: Past, undo: UndoPlan, control: ControlFiles) -> None:
    for path, (left, was) in list(undo.changes.items()):
        if was and control.is_planted(path, was):
            existed = control.users_versions(path) if past.in_git(path) else []
            undo.changes[path] = left, existed[-1] if existed else None
            undo.changes[f"{path}~{BESIDE}"] = (
                None,
                was._replace(mode=was.mode & 0o666 if was.kind == tree.FILE else was.mode),
            )
            undo.notes[path] = (
                f"this machine would run it, and a sandbox may have written it. Read {path}~{BESIDE}"
            )


def _keep_later_git_work(past: Past, undo: UndoPlan, folder: str) -> None:
    """Git's files cannot be merged by lines. Each goes back, unless the user or another checkout needs it."""
    prefix, edited = f"{folder}/", _edited_in_git(past, undo.left, folder)
    elsewhere = git_state.of_other_checkouts(past.objects, past.now, folder, past.project)
    is_new = folder in undo.changes and undo.changes[folder][1] is None
    for path in [path for path in undo.changes if f"{path}/".startswith(prefix)]:
        (_, was), now = undo.changes.pop(path), past.objects.find(past.now, path)
        if is_new and edited:
            undo.notes[folder] = "stays, since you have used this repository"
        elif path in edited or path.rpartition("/")[0] + "/" in edited:
            if not _UNREMARKABLE.search(path) and not is_folder(now):
                undo.notes.setdefault(path, "stays, since you changed it afterwards")
        elif not (now and beneath(path, elsewhere)) and (
            was or is_new or not _SHARED.search(path, len(folder))
        ):
            undo.changes[path] = now, was


def _edited_in_git(past: Past, left: str, folder: str) -> set[str]:
    """What the user changed in a git folder after the runs. A final slash stands for all of a folder."""
    objects, prefix = past.objects, f"{folder}/"
    since = objects.diff(left, past.now).items()
    edited = {
        path for path, (old, new) in since if new and path.startswith(prefix) and past.matters(path, old, new)
    }
    # A ref may have moved and then been packed.
    moved = git_state.refs(objects, past.now, folder).items() - git_state.refs(objects, left, folder).items()
    edited |= {prefix + name for name, _ in moved}
    own, _ = git_state.checkouts(objects, past.now, folder, past.project)
    if prefix + git_state.branch(objects, past.now, own) in edited:
        edited.add(f"{own}/HEAD")
    return edited | {
        path.removesuffix("tables.list") for path in edited if path.endswith("/reftable/tables.list")
    }
