"""Say what a project's checkpoints hold, and where they are kept."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread

from aibox.access import ledger, repository
from aibox.checkpoints.companion import FRESH_S, Checkpoints, take, tell_earlier_losses
from aibox.checkpoints.stamps import Subject
from aibox.checkpoints.timeline import START, OpenRun, Timeline
from aibox.config import patterns
from aibox.config.folders import record_file
from aibox.context import Context
from aibox.core import calls
from aibox.core.calls import Call
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox

_ENDING_S = 30  # that `attach` waits for a program's end to be saved


def companions(context: Context, sandbox: Sandbox) -> Iterator[Call]:
    """Nothing in a workspace reaches the real folder."""
    if context.settings.checkpoints and not sandbox.workspace:
        changed = str(ledger.folder_of(context.folders.state, context.project.path) / ledger.CHANGED)
        yield calls.to(Checkpoints, folder_of(context), subject_of(context), list(context.agents), changed)


@contextmanager
def reading_ahead(context: Context, sandbox: Sandbox) -> Iterator[None]:
    """Read the folder while the block starts its sandbox. The checkpoint then finds little left to do."""
    timeline = Timeline(folder_of(context))
    if sandbox.workspace or not context.settings.checkpoints or timeline.age_s() < FRESH_S:
        yield
        return
    from aibox.checkpoints.history import History

    history = History(timeline, subject_of(context), context.ui)

    def read() -> None:
        # The checkpoint meets an error again.
        with suppress(AiboxError, OSError), timeline.await_lock(), history:
            history.save(starting=True)

    (reader := Thread(target=read, daemon=True)).start()
    yield
    reader.join()


@contextmanager
def as_a_run(context: Context, reason: str) -> Iterator[None]:
    """For a command that changes the real folder, so that `undo` can take that back."""
    if not context.settings.checkpoints:
        yield
        return
    from aibox.checkpoints.history import History

    timeline, subject = Timeline(folder_of(context)), subject_of(context)
    run = OpenRun(timeline)

    @contextmanager
    def or_warning() -> Iterator[None]:
        try:
            with timeline.lock:
                yield
        except (AiboxError, OSError) as error:
            context.ui.warn(f"cannot take a checkpoint: {error}")

    with or_warning():
        take(timeline, subject, run.name, START, reason, shown=True)
        run.lock.acquire()
    try:
        yield
    finally:
        run.lock.release()
        if run.exists():
            with or_warning(), History(timeline, subject, context.ui) as history:
                history.save()
                # The user asked for what it overwrote.
                timeline.mark_told([one.id for one in timeline.read() if one.run == run.name])


def tell_losses(context: Context, project: str, program_id: str) -> None:
    """For a detached program that has ended."""
    timeline, deadline = timeline_of(context, project), time.monotonic() + _ENDING_S
    ending = timeline.ending(program_id)
    while os.path.exists(ending.path) and not ending.acquire(wait=False) and time.monotonic() < deadline:
        time.sleep(0.02)
    ending.release()
    if os.path.exists(timeline.log):
        is_here = project == context.project.path and not context.options.directory
        with timeline.lock:
            tell_earlier_losses(timeline, "" if is_here else project)


def timeline_of(context: Context, project: str) -> Timeline:
    """In aibox's state, which no sandbox is ever given."""
    return Timeline(str(record_file(context.folders, "checkpoints", project)))


def folder_of(context: Context) -> str:
    return timeline_of(context, context.project.path).folder


def subject_of(context: Context) -> Subject:
    project, settings = Path(context.project.path), context.settings
    roots, not_reached = ["."], list(settings.private)
    found = repository.admit(context, context.project).repository
    if found and not found.common.is_relative_to(project):
        roots.append(root := os.path.relpath(found.common, project))
        # A bare repository's folder can hold its worktrees, this one among them.
        within = [*found.worktrees_within(), *([found.top] if found.top.is_relative_to(found.common) else [])]
        not_reached += [f"{root}/{path.relative_to(found.common)}" for path in within]
    return str(project), roots, patterns.rules(settings.hide), not_reached
