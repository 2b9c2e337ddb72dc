"""List, take and drop a project's workspaces."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from aibox.access import repository
from aibox.context import Context
from aibox.core.errors import AiboxError, NotFound
from aibox.core.names import Sandbox, valid_label
from aibox.core.text import did_you_mean
from aibox.host.user import git_identity
from aibox.runtimes.protocol import system_files
from aibox.workspaces import copies, expiry, messages, mounts
from aibox.workspaces.apply import Applied, Taking
from aibox.workspaces.inside import changes
from aibox.workspaces.inside.branch import Packed
from aibox.workspaces.inside.changes import Work


@dataclass(frozen=True)
class Listed:
    work: Work
    running: bool
    expires: datetime | None


def list_all(context: Context) -> list[Listed]:
    copies.sweep(context)
    runtime, project = context.runtime, context.project
    with context.ui.step("Looking through the workspaces"):
        works = runtime.store.call(changes.survey, project.path) if runtime.store.exists() else []
    running = {found.sandbox for found in runtime.find() if found.running}
    listed = []
    for work in works:
        sandbox = Sandbox(project, work.name)
        ends = expiry.of(context, sandbox)
        work = work if sandbox in running else work.with_system_files(system_files(runtime, sandbox))
        listed.append(Listed(_with_undone(context, work), sandbox in running, ends.time if ends else None))
    return listed


def examine(context: Context, name: str) -> Work:
    store, name = context.runtime.store, valid_label(name, "a workspace's name")
    with context.ui.step(f"Looking through {name}"):
        works = store.call(changes.survey, context.project.path, name) if store.exists() else []
    if not works:
        raise missing(context, name)
    return _with_undone(context, works[0])


@contextmanager
def taking(context: Context, name: str) -> Iterator[Taking]:
    store, name = context.runtime.store, valid_label(name, "a workspace's name")
    if not store.exists():
        raise missing(context, name)
    try:
        yield Taking(store, context.folders, context.ui, context.project, name)
    except NotFound:
        raise missing(context, name) from None


def apply(
    context: Context, name: str, *, markers: bool, again: bool, tell: Callable[[Applied], None]
) -> Applied:
    context.require_project()
    with taking(context, name) as work:
        return work.apply(markers=markers, again=again, protected=mounts.protected(context), tell=tell)


def branch(context: Context, name: str, new: str, source: str | None) -> Packed:
    context.require_project()
    admitted = repository.admit(context, context.project)
    if admitted.repository is None:
        raise AiboxError(
            f"--branch needs a git repository: {admitted.refusal or f'{context.project.path} has none'}",
            "Nothing was changed. Without --branch, the files come into the folder.",
        )
    user = git_identity(context.project.path)
    author = [admitted.repository.setting("user.name") or user.name or "aibox"]
    author += [admitted.repository.setting("user.email") or user.email or "aibox@localhost"]
    with taking(context, name) as work:
        return work.branch(admitted.repository, new, source, author)


def drop(context: Context, name: str) -> None:
    """Ask first if that ends a program, or loses anything that the real folder does not have."""
    work, sandbox = examine(context, name), Sandbox(context.project, name)
    work = work.with_system_files(system_files(context.runtime, sandbox))
    programs = ", ".join(copies.programs_in(context, sandbox))
    if programs or work.at_stake:
        context.ui.confirm(_question(context, work, programs))
    with context.folders.changing(sandbox):
        if late := copies.drop(context, sandbox, unless_work=not work.at_stake, still_applied=True):
            context.ui.confirm(_question(context, late, ""))
            copies.drop(context, sandbox, unless_work=False)


def missing(context: Context, name: str) -> AiboxError:
    store = context.runtime.store
    names = store.call(changes.list_names, context.project.path) if store.exists() else []
    hint = (
        f"It has: {', '.join(names)}." if names else "`aibox --workspace NAME` and `aibox --copy` make one."
    )
    return AiboxError(f"{context.project.path} has no workspace {name}", did_you_mean(name, names) + hint)


def _with_undone(context: Context, work: Work) -> Work:
    with taking(context, work.name) as workspace:
        return workspace.with_undone(work)


def _question(context: Context, work: Work, programs: str) -> str:
    unsaved = work.untaken
    losses = [f"end {programs}"] if programs else []
    what = f"its work ({messages.summary(unsaved)})" if work.holds_work else messages.summary(unsaved)
    losses += [f"lose {what}"] if work.at_stake else []
    sandbox = Sandbox(context.project, work.name)
    rest = [*messages.undone(context, sandbox, work), *messages.not_applied(context, sandbox, work)]
    return "\n".join(
        [*messages.file_lines(unsaved.files), *rest, f"Drop {work.name}, and {' and '.join(losses)}?"]
    )
