"""What the page shows for review: a workspace's work, and what each run changed in the real folder."""

import hashlib
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile
from typing import IO

from aibox.checkpoints import planning
from aibox.checkpoints.command import open_history, take_back, write_patch
from aibox.checkpoints.objects import Difference
from aibox.checkpoints.past import Past, Run
from aibox.checkpoints.timeline import Timeline
from aibox.context import Context
from aibox.core.errors import NotFound, Outdated
from aibox.core.text import harmless, one_line
from aibox.workspaces import messages
from aibox.workspaces.command import client_for, examine

_MAX_PATCH_BYTES = 4_000_000
_MAX_RUNS = 30


@dataclass(frozen=True)
class Diff:
    patch: str
    whole: bool  # or else the patch is cut short
    seen: str  # an action sends it back, and is refused if there are other changes by then
    summary: str
    notes: list[str]  # about the changes that no patch shows


@dataclass(frozen=True)
class RunItem:
    id: int
    time: float
    reason: str
    files: int
    is_open: bool


def work(context: Context) -> Diff:
    name = str(context.options.workspace)
    with client_for(context, name) as workspace, TemporaryFile() as patch:
        seen = workspace.diff(patch, exact=False)
        found = examine(context, name)
        details = messages.details(context, context.sandbox, found)
        notes = details[len(messages.file_lines(found.files)) :]
        return Diff(*_shown(patch), seen, messages.summary(found), notes)


def runs(context: Context) -> list[RunItem]:
    if not Timeline(planning.folder_of(context)).read():
        return []
    with open_history(context) as history:
        past = Past(history)
        return [
            RunItem(
                run.start.id, run.start.time_ns / 1e9, run.start.reason, len(_files(past, run)), run.is_open
            )
            for run in islice(past.runs(_everything), _MAX_RUNS)
        ]


def run_diff(context: Context, id: int) -> Diff:
    with open_history(context) as history, TemporaryFile() as patch:
        past = Past(history)
        *_, run = since = _runs_since(past, id)
        changes = past.objects.diff(run.start.tree, run.left)
        large = write_patch(past, history, changes, patch, exact=False)
        in_git = any(past.in_git(path) and past.matters(path, *sides) for path, sides in changes.items())
        notes = ["Git's own state changed too: its refs, index or stashes."] * in_git
        notes += [one_line(f"{path} changed, and is too large to show.") for path in large]
        return Diff(*_shown(patch), _fingerprint(since), "", notes)


def undo(context: Context, id: int, seen: str) -> None:
    """Take back that run and all later ones, as `aibox undo ID` does."""
    with open_history(context) as history:
        if _fingerprint(_runs_since(Past(history), id)) != seen:
            raise Outdated("a run has changed the folder since you read this", "Nothing was changed.")
    take_back(context, id, [], _everything, offer=True)


def _runs_since(past: Past, id: int) -> list[Run]:
    found = []
    for run in past.runs(_everything):
        found.append(run)
        if run.start.id == id:
            return found
    raise NotFound(f"no run that changed something began at checkpoint {id}", "Pick one from the list.")


def _fingerprint(since: list[Run]) -> str:
    return hashlib.sha256(" ".join(f"{run.start.tree} {run.left}" for run in since).encode()).hexdigest()


def _files(past: Past, run: Run) -> dict[str, Difference]:
    return past.files(past.objects.diff(run.start.tree, run.left))


def _everything(path: str) -> bool:
    return True


def _shown(patch: IO[bytes]) -> tuple[str, bool]:
    """Its text, in which nothing can hide behind a control character, and whether that is all of it."""
    patch.seek(0)
    start, whole = patch.read(_MAX_PATCH_BYTES), not patch.read(1)
    return harmless(start.decode(errors="backslashreplace").replace("\r\n", "\n")), whole
