"""Work out what taking back a checkpoint's runs changes. It writes nothing."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from aibox.checkpoints import git_state
from aibox.checkpoints.control import ControlFiles
from aibox.checkpoints.large_files import TOO_LARGE, State, is_large
from aibox.checkpoints.objects import HIDDEN, Difference, Node, Objects, is_folder, is_left_out
from aibox.checkpoints.past import Past, Wanted, is_lent, is_missing
from aibox.checkpoints.snapshot import CACHE, SPECIAL
from aibox.checkpoints.timeline import Checkpoint
from aibox.core import tree
from aibox.core.files import beneath
from aibox.merge import versions
from aibox.merge.versions import Spool

BESIDE = "checkpoint"  # a version that cannot take its place is put beside it, as PATH~checkpoint

YOURS = "you changed it afterwards, and that is kept"


@dataclass
class UndoPlan:
    checkpoint: Checkpoint
    left: str  # the top tree that the last of the runs left
    changes: dict[str, Difference]  # for each path, what the runs left there, and what it was before them
    notes: dict[str, str] = field(default_factory=dict)  # what to know about a path
    doubtful: list[str] = field(default_factory=list)  # goes back, but changed while an agent waited
    lent: list[str] = field(default_factory=list)  # what would change too, but a container has it
    of_containers: list[str] = field(default_factory=list)  # folders that go back whole, once none runs
    # The ids of large files, which no merge reads.
    removed: dict[str, int] = field(default_factory=dict)
    restored: dict[str, int] = field(default_factory=dict)

    @property
    def paths(self) -> set[str]:
        return {*self.changes, *self.removed, *self.restored}


def plan(
    past: Past, checkpoint: Checkpoint, wanted: Wanted, spool: Spool, *, has_engine: bool, but_waits: bool
) -> UndoPlan:
    """Take back what its run and all later ones did, and not what the user did between or after them."""
    undo = UndoPlan(checkpoint, past.now, {})
    undo.doubtful = [] if but_waits else past.changed_in_waits(checkpoint, wanted)
    for before, after in past.periods(checkpoint, but_waits=but_waits):
        for folder in _git_folders(past, undo):
            _keep_git_work(past, undo, folder, before)
        undo.left = after
        for path, (was, left) in past.objects.diff(before, undo.left).items():
            if path in undo.changes:
                earlier, first = undo.changes[path]
                was = first if past.in_git(path) else _with_edits(past.objects, spool, first, earlier, was)
            undo.changes[path] = left, was
            undo.notes.pop(path, None)
    if has_engine and os.geteuid() == 0:
        _add_containers_work(past, undo, wanted)
    undo.changes = {path: sides for path, sides in undo.changes.items() if wanted(path)}
    for path, (left, was) in list(undo.changes.items()):
        # What a container left in it is the run's work.
        if is_lent(left) and not any(map(is_left_out, (was, there := past.objects.find(past.now, path)))):
            undo.changes |= _differences(past.objects, path, there, was)
    control = ControlFiles(past.objects, past.project, past.logged, checkpoint.tree)
    _plan_large(past, undo, control)
    _skip_left_out(past, undo)
    _hold_planted(past, undo, control)
    for folder in _git_folders(past, undo):
        _keep_git_work(past, undo, folder, past.now)
        _put_git_back(past, undo, folder)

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
    return {path: sides for path, sides in within.items() if not any(map(is_missing, sides))} | {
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
        elif is_lent(now):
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


def _git_folders(past: Past, undo: UndoPlan) -> set[str]:
    return {place[0] for path in undo.changes if (place := past.in_git(path))}


def _keep_git_work(past: Past, undo: UndoPlan, folder: str, until: str) -> None:
    """Git's files cannot be merged by lines. So each that the user changed after `undo.left` stays."""
    edited = past.edited_in_git(undo.left, until, folder)
    is_new = folder in undo.changes and undo.changes[folder][1] is None
    for path in [path for path in undo.changes if beneath(path, [folder])] if edited else ():
        if is_new:
            del undo.changes[path]
            undo.notes[folder] = "stays, since you have used this repository"
        elif path in edited or path.rpartition("/")[0] + "/" in edited:
            del undo.changes[path]
            if not git_state.UNREMARKABLE.search(path) and not is_folder(past.objects.find(until, path)):
                undo.notes.setdefault(path, "stays, since you changed it afterwards")


def _put_git_back(past: Past, undo: UndoPlan, folder: str) -> None:
    """Each file goes back whole, unless another checkout or a later commit may need it."""
    elsewhere = git_state.of_other_checkouts(past.objects, past.now, folder, past.project)
    is_new = folder in undo.changes and undo.changes[folder][1] is None
    for path in [path for path in undo.changes if beneath(path, [folder])]:
        (_, was), now = undo.changes.pop(path), past.objects.find(past.now, path)
        if not (now and beneath(path, elsewhere)) and (
            was or is_new or not git_state.SHARED.search(path, len(folder))
        ):
            undo.changes[path] = now, was
