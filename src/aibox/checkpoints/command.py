"""`aibox checkpoints`, `diff` and `undo`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Annotated, ClassVar

import typer

from aibox.access import ledger
from aibox.access.setup import Setup
from aibox.checkpoints import planning, snapshot
from aibox.checkpoints.history import History
from aibox.checkpoints.large_files import is_large
from aibox.checkpoints.objects import HIDDEN, Difference, is_left_out, is_saved
from aibox.checkpoints.past import Past, Wanted
from aibox.checkpoints.plan import BESIDE, YOURS, UndoPlan, plan
from aibox.checkpoints.timeline import Checkpoint, Timeline
from aibox.checkpoints.undo import Undo
from aibox.console.options import Json, Yes, context_of, split_paths
from aibox.console.output import Item, Report, print_patch, print_table
from aibox.context import Context
from aibox.core.errors import AiboxError, NotFound, UsageError
from aibox.core.files import beneath, remove_tree
from aibox.core.text import lines, one_line, plural
from aibox.core.tree import Change
from aibox.host.locks import Lock
from aibox.merge import versions
from aibox.merge.versions import Spool

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="ID -- PATH",
        help="A checkpoint, and the paths to keep to. With no ID, the latest run that changed something.",
    ),
]


class CheckpointItem(Item):
    id: str
    time: datetime
    reason: str
    changed_files: int  # from then until the run's next checkpoint, or its end
    before_loss: bool  # work that exists nowhere else went missing in that time


class CheckpointsReport(Report):
    command: ClassVar[str] = "checkpoints"
    checkpoints: list[CheckpointItem]  # the newest first
    left_out: dict[str, str]  # what a checkpoint would not have now, and why


def checkpoints(cli: typer.Context, json: Json = False) -> None:
    """List the checkpoints of the real folder, the newest first, and what they leave out."""
    context, report = context_of(cli), CheckpointsReport(checkpoints=[], left_out={})
    if Timeline(planning.folder_of(context)).read():
        with open_history(context) as history:
            report = _report(Past(history))
    if json:
        report.print()
    elif report.checkpoints:
        rows = (
            [
                one.id,
                f"{one.time.astimezone():%Y-%m-%d %H:%M:%S}",
                one.reason,
                plural(one.changed_files, "file") + ", with a loss" * one.before_loss,
            ]
            for one in report.checkpoints
        )
        print_table(["ID", "TIME", "REASON", "THEN CHANGED"], rows)
        if left_out := [f"{path} ({why})" for path, why in report.left_out.items()]:
            print("\nLeft out:", *lines(left_out), sep="\n")
    else:
        print(f"No checkpoint yet. {_how_to_get_one(context)}")


def diff(
    cli: typer.Context,
    words: Words = None,
    stat: Annotated[
        bool, typer.Option("--stat", help="Count the changed lines of each file instead.")
    ] = False,
) -> None:
    """Show what changed in the real folder since a checkpoint, in untracked and ignored files too.

    \b
    aibox diff --stat
    aibox diff 12 -- src
    """
    context = context_of(cli)
    id, paths, wanted = _parse(context, words or [])
    with TemporaryFile() as patch, ExitStack() as held:
        past = Past(history := held.enter_context(open_history(context)))
        since = past.find(id) if id is not None else past.latest_change(wanted) or past.latest()
        changes = {
            path: sides for path, sides in past.objects.diff(since.tree, past.now).items() if wanted(path)
        }
        if not changes:
            _require_known(past, paths)
        files = past.files(changes)
        large = write_patch(past, history, changes, patch, exact=not (stat or sys.stdout.isatty()), stat=stat)
        in_git = any(past.in_git(path) and past.matters(path, *sides) for path, sides in changes.items())
        held.close()  # a pager may keep this waiting
        print_patch(patch)
    if large:
        context.ui.say("\n".join(["These have changed, and are too large to show:", *lines(large)]))
    if in_git:
        context.ui.say(f"Git's own state has changed since {_title(since)}.")
    elif not (files or large):
        context.ui.say(f"No file has changed since {_title(since)}.")


def undo(
    cli: typer.Context,
    words: Words = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")] = False,
    yes: Yes = False,
) -> None:
    """Take back what runs did to the real folder since a checkpoint. Your own later edits stay.

    It shows what it will change, and asks. A second `aibox undo` takes back the first.

    \b
    aibox undo
    aibox undo 12 -- notes.md
    """
    context = context_of(cli)
    take_back(context, *_parse(context, words or []), dry_run=dry_run, offer=not (yes or dry_run))


def write_patch(
    past: Past,
    history: History,
    changes: dict[str, Difference],
    into: IO[bytes],
    *,
    exact: bool,
    stat: bool = False,
) -> list[str]:
    """Returns the paths that it leaves out as too large."""
    large, files = {path for path, sides in changes.items() if any(map(is_large, sides))}, {}
    for path, sides in past.files(changes).items():
        if any(
            one and past.objects.size(one.digest) > snapshot.MAX_FILE_BYTES for one in filter(is_saved, sides)
        ):
            large.add(path)
        else:
            files[path] = sides
    with _spool(history) as spool:
        old, new = (
            {
                path: spool.keep(history.objects.entry(path, node))
                for path, sides in files.items()
                if (node := sides[side]) and is_saved(node)
            }
            for side in (0, 1)
        )
        versions.patch(spool, old, new, into, exact=exact, stat=stat)
    return sorted(large)


def take_back(
    context: Context,
    id: int | None,
    paths: list[str],
    wanted: Wanted,
    *,
    dry_run: bool = False,
    offer: bool = False,
) -> None:
    """With `offer`, the user can keep what changed between prompts."""
    with open_history(context) as history:
        undoing, lock = Undo(history), history.timeline.lock
        if undoing.is_unfinished:
            if dry_run:
                print("An undo was interrupted. `aibox undo` finishes it.")
                return
            context.ui.confirm("An undo was interrupted. Finish it?")
        else:
            (past, shown), but_waits = _plan(context, history, id, wanted), False
            if offer and shown and shown.doubtful:
                with _released(lock):
                    answer = context.ui.ask(f"{_doubt(shown)}\nUndo these changes too?")
                but_waits = answer is False
                past, shown = _plan(context, history, shown.checkpoint.id, wanted, but_waits=but_waits)
                if shown and answer is not None:
                    shown.doubtful = []
            if shown and not dry_run:
                _require_none_lent(context, past, shown)
            if not (shown and shown.paths):
                _require_known(past, paths)
                context.ui.say("\n".join(["Nothing to undo.", *(_notes(shown) if shown else ())]))
                return
            preview = _preview(past, shown)
            if dry_run:
                print(preview)
                return
            with _released(lock):
                context.ui.confirm(f"{preview}\nUndo that?")
            past, agreed = _plan(context, history, shown.checkpoint.id, wanted, but_waits=but_waits)
            if not agreed or agreed.paths - shown.paths or undoing.is_unfinished:
                raise AiboxError(
                    "the folder changed meanwhile", "Nothing was changed. Run `aibox undo` again."
                )
            with context.ui.step("Preparing the undo", routine=True):
                undoing.prepare(past, agreed)
        with context.ui.step("Undoing", routine=True), _resumable():
            conflicts = undoing.finish()
        history.timeline.mark_told(history.timeline.untold())
    if conflicts:
        listed = lines([f"{path}: {why}" for path, why in sorted(conflicts.items())])
        raise AiboxError(
            "\n".join([f"undone, with {plural(len(conflicts), 'conflict')} left for you:", *listed]),
            f"Resolve any <<<<<<< markers. A file that has none may have another beside it: FILE~{BESIDE}.",
        )
    context.ui.say("Undone. Another `aibox undo` takes this back.")


@contextmanager
def _released(lock: Lock) -> Iterator[None]:
    """No launch should wait for the user's answer."""
    lock.release()
    yield
    lock.acquire()


def _require_none_lent(context: Context, past: Past, undo: UndoPlan) -> None:
    folders = {str(Path(path).parent) for path in undo.paths}
    lent = sorted({*undo.lent, *(one for one in folders if snapshot.is_lent(f"{past.project}/{one}"))})
    if undo.of_containers:
        sandboxes = context.runtime.find(detailed=True)
        lent += undo.of_containers * any(one.programs for one in sandboxes if one.sandbox == context.sandbox)
    if lent:
        raise AiboxError(
            one_line(f"a container in the sandbox still owns {lent[0]}"),
            "Nothing was changed. End its containers with `aibox stop`, then try again. If they were killed, "
            "run `aibox run docker ps` first.",
        )


def _report(past: Past) -> CheckpointsReport:
    items = [
        CheckpointItem(
            id=str(one.id),
            time=_time(one),
            reason=one.reason,
            changed_files=past.changed_files(one),
            before_loss=bool(one.lost),
        )
        for one in reversed(past.logged)
        if one.id
    ]
    nodes = past.objects.walk(past.objects.nodes(past.now)["."], "")
    reasons = (
        (path, past.large.kept[node.mode].limit if is_large(node) else node.digest)
        for path, node in nodes
        if is_left_out(node)
    )
    left_out = {path: why for path, why in reasons if why not in ("", HIDDEN)}
    return CheckpointsReport(checkpoints=items, left_out=left_out)


def _plan(
    context: Context, history: History, id: int | None, wanted: Wanted, *, but_waits: bool = False
) -> tuple[Past, UndoPlan | None]:
    past = Past(history)
    checkpoint = past.find(id) if id is not None else past.latest_change(wanted)
    with _spool(history) as spool:
        has_engine = Setup.has_containers(ledger.folder_of(context.folders.state, history.project))
        if not checkpoint:
            return past, None
        return past, plan(past, checkpoint, wanted, spool, has_engine=has_engine, but_waits=but_waits)


def _preview(past: Past, undo: UndoPlan) -> str:
    sides = past.files(undo.changes)
    going = {*undo.removed, *(path for path, (left, _) in sides.items() if is_saved(left))}
    coming = {*undo.restored, *(path for path, (_, was) in sides.items() if is_saved(was))}
    files = [Change.of(path, path in going, path in coming) for path in sorted(going | coming)]
    sure = [one for one in files if one.how != "D" or undo.notes.get(one.path) != YOURS]
    repositories = sorted({place[0] for path in undo.changes if (place := past.in_git(path))})
    kinds = {"A": "bring back", "M": "change back", "D": "delete"}
    parts = [f"Going back to {_title(undo.checkpoint)} will:"]
    for how, verb in kinds.items():
        if paths := [change.path for change in sure if change.how == how]:
            parts += [f"{verb} {plural(len(paths), 'file')}", *lines(paths)]
    made = [path for path in repositories if path in undo.changes and not undo.changes[path][1]]
    if made:
        parts += ["delete these repositories, which are new since then", *lines(made)]
    if older := [path for path in repositories if path not in made]:
        parts += ["put back git's refs, index and stashes in", *lines(older)]
    if not (files or repositories):
        parts += ["put back these folders as they were", *lines(sorted(undo.changes))]
    if not parts[1:]:
        parts.append("change no file")
    if undo.doubtful:
        parts += [_doubt(undo), "At a terminal and with no --yes, this undo offers to keep them."]
    elif undo.left == past.now and past.has_open_run:
        parts.append("note: a run is still open, and what you changed while it worked counts as its work")
    return "\n".join([*parts, *_notes(undo)])


def _doubt(undo: UndoPlan) -> str:
    """Only the sandbox says when its agent waits, and programs can write even then. The user decides."""
    title = "These changed while the agent waited for a prompt, so they may be your edits:"
    return "\n".join([title, *lines(undo.doubtful)])


def _notes(undo: UndoPlan) -> list[str]:
    return [one_line(f"note: {path}: {note}") for path, note in sorted(undo.notes.items())]


def _parse(context: Context, words: list[str]) -> tuple[int | None, list[str], Wanted]:
    """The checkpoint's id, the paths, and a test for them."""
    ids, starts = split_paths(context, words)
    if len(ids) > 1 or not all(id.isascii() and id.isdigit() and len(id) < 20 for id in ids):
        raise UsageError(
            f"{ids[-1]!r} is not a checkpoint's id", "`aibox checkpoints` lists them. Paths go after `--`."
        )
    everything = not starts or "." in starts
    return int(ids[0]) if ids else None, starts, lambda path: everything or beneath(path, starts)


def _require_known(past: Past, paths: list[str]) -> None:
    """A mistyped path must not pass for one that is unchanged."""
    trees = {past.now, *(one.tree for one in past.logged)}
    for path in paths:
        if path != "." and not any(past.objects.find(top, path) for top in trees):
            raise NotFound(f"no checkpoint has {path}", "`aibox diff --stat` lists what changed.")


@contextmanager
def open_history(context: Context) -> Iterator[History]:
    if context.options.workspace:
        raise UsageError("checkpoints are of the real folder", "For a workspace, use `aibox work diff NAME`.")
    timeline = Timeline(planning.folder_of(context))
    if not timeline.read():
        raise NotFound(f"{context.project.path} has no checkpoint", _how_to_get_one(context))
    with timeline.await_lock(), History(timeline, planning.subject_of(context), context.ui) as history:
        history.keep_roots()
        yield history


@contextmanager
def _spool(history: History) -> Iterator[Spool]:
    """The next use clears what a kill left."""
    remove_tree(folder := Path(history.timeline.folder, "spool"))
    folder.mkdir()
    try:
        yield Spool(folder)
    finally:
        remove_tree(folder)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AiboxError(f"the undo stopped: {error}", "Mend that, and `aibox undo` finishes it.") from error


def _how_to_get_one(context: Context) -> str:
    for folder in map(str, Path(context.project.path).parents):
        if planning.timeline_of(context, folder).read():
            return one_line(
                f"A folder above it has some: {shlex.join(['aibox', '-C', folder, 'checkpoints'])}"
            )
    on = context.settings.checkpoints
    return "Each run takes one." if on else "To turn them on: aibox config set checkpoints true"


def _title(checkpoint: Checkpoint) -> str:
    return (
        f"checkpoint {checkpoint.id} ({checkpoint.reason}, {_time(checkpoint).astimezone():%Y-%m-%d %H:%M})"
    )


def _time(checkpoint: Checkpoint) -> datetime:
    return datetime.fromtimestamp(checkpoint.time_ns // 10**9, UTC)
