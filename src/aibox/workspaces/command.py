"""`aibox work`: list, diff, log, apply and drop a project's workspaces."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import typer

from aibox.access import repository
from aibox.console.options import Json, Yes, completer, context_of, split_paths
from aibox.console.output import Cell, Item, Report, print_patch, print_table
from aibox.context import Context
from aibox.core.errors import AiboxError, NotFound, UsageError
from aibox.core.names import Sandbox, valid_label
from aibox.core.text import duration, lines, one_line, plural, tally
from aibox.host.user import git_settings
from aibox.runtimes.protocol import SandboxState, system_files
from aibox.ssh import elsewhere
from aibox.workspaces import copies, expiry, messages, mounts
from aibox.workspaces.expiry import in_project
from aibox.workspaces.inside import changes, history
from aibox.workspaces.inside.changes import Work

if TYPE_CHECKING:  # the merge is slow to import, and `work list` seldom needs it
    from aibox.merge.writer import Applied
    from aibox.workspaces.apply import Summary, WorkspaceClient

app = typer.Typer(rich_markup_mode=None)
Name = Annotated[
    str,
    typer.Argument(
        autocompletion=completer(in_project),
        metavar="NAME",
        help="A workspace or a kept copy, as `aibox work list` shows it.",
    ),
]


class Conflicts(AiboxError):
    """The work was not applied, but can be with markers."""


class WorkspaceItem(Item):
    name: str
    path: str
    state: SandboxState
    changed_files: int
    commits: dict[str, int]  # new ones, by branch
    stashes: int
    refs: list[str]  # new tags and branches that have no commit of their own
    staged_files: int  # whose contents are in git's index alone
    uncommitted_files: int  # in checkouts whose files `apply` does not bring
    other_files: int  # not work, and not brought by `apply`
    expires: datetime | None
    problem: str | None


class WorkReport(Report):
    command: ClassVar[str] = "work list"
    workspaces: list[WorkspaceItem]


class CommitItem(Item):
    id: str
    place: str  # of a submodule or an inner repository, else empty
    ref: str
    time: datetime
    author: str
    subject: str

    @classmethod
    def of(cls, commit: history.Commit) -> Self:
        return replace(cls(**vars(commit)), time=datetime.fromtimestamp(commit.time, UTC))


class LogReport(Report):
    command: ClassVar[str] = "work log"
    commits: list[CommitItem]


@app.callback(invoke_without_command=True)
def work(cli: typer.Context) -> None:
    """Get work back from this project's copies and workspaces."""
    if cli.invoked_subcommand is None:
        list_all(cli)


@app.command("list")
def list_all(cli: typer.Context, json: Json = False) -> None:
    """List the workspaces and kept copies, with the work in each."""
    context = context_of(cli)
    listed = list(_list_workspaces(context))
    if json:
        WorkReport(workspaces=[item for item, _ in listed]).print()
    elif listed:
        rows = (
            [
                item.name,
                (item.state, "green" if item.state == "running" else "dim"),
                _work_cell(work),
                f"{item.expires.astimezone():%Y-%m-%d %H:%M}" if item.expires else "",
            ]
            for item, work in listed
        )
        print_table(["NAME", "STATE", "WORK", "EXPIRES" * any(item.expires for item, _ in listed)], rows)
    else:
        print(f"No workspace yet. {messages.HOW_TO_MAKE_ONE}")
    if not json:
        sys.stdout.flush()
        elsewhere.say(context, lambda one: bool(one.workspace) and one.project == context.project)


@app.command()
def diff(
    cli: typer.Context,
    name: Name,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OTHER -- PATH",
            help="A second workspace to compare it with, and the paths to keep to.",
            autocompletion=completer(in_project),
        ),
    ] = None,
    stat: Annotated[
        bool, typer.Option("--stat", help="Count the changed lines of each file instead.")
    ] = False,
    names_only: Annotated[
        bool, typer.Option("--name-status", help="List the changed files instead.")
    ] = False,
) -> None:
    """Show what changed since the snapshot, or since the last apply. In a pipe, `git apply` can take it.

    With OTHER, show how that differs from NAME, in the files that either has changed.

    \b
    aibox work diff login --stat
    aibox work diff login -- src
    aibox work diff login login-2
    """
    context = context_of(cli)
    if stat and names_only:
        raise UsageError("--stat does not go with --name-status", "Leave one of them out.")
    others, paths = split_paths(context, words or [])
    if others and (len(others) > 1 or others[0] not in copies.names(context)):
        if len(others) > 1 or os.path.lexists(os.path.join(context.start_folder, others[0])):
            raise UsageError(f"{others[-1]!r} is not a second workspace", "Paths go after `--`.")
        raise copies.missing(context, others[0])
    other = others[0] if others else None
    summary: Summary | None = "stat" if stat else "names" if names_only else None
    with client_for(context, name) as workspace, TemporaryFile() as patch:
        exact = not (summary or sys.stdout.isatty())
        workspace.diff(patch, exact=exact, summary=summary, paths=paths, other=other)
        if not (patch.seek(0, os.SEEK_END) or names_only):
            where = " in those paths" * bool(paths)
            context.ui.say(
                f"The work of {name} and {other} is the same{where}."
                if other
                else f"No file's contents changed in {name}{where}. `aibox work list` shows any other work."
            )
        print_patch(patch)


@app.command("log")
def show_log(cli: typer.Context, name: Name, json: Json = False) -> None:
    """List the commits that were made in it since the snapshot, on every branch."""
    context = context_of(cli)
    with client_for(context, name) as workspace:
        commits = workspace.store.call(history.log, context.project.path, name)
    if json:
        LogReport(commits=[CommitItem.of(one) for one in commits]).print()
    elif commits:
        rows: list[list[Cell]] = [
            [
                (one.id[:10], "yellow"),
                one.place + one.ref,
                f"{duration(time.time() - one.time)} ago",
                one.subject,
            ]
            for one in commits
        ]
        print_table(["COMMIT", "ON", "MADE", "SUBJECT"], rows)
    else:
        context.ui.say(f"{name} has no new commit. `aibox work diff {name}` shows its changes to files.")


@app.command()
def apply(
    cli: typer.Context,
    name: Name,
    markers: Annotated[
        bool, typer.Option("--markers", help="Apply despite conflicts, and mark them.")
    ] = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also bring what was applied before, if you have undone it.")
    ] = False,
    branch: Annotated[
        str | None, typer.Option("--branch", metavar="BRANCH", help="Make a new branch, and change no file.")
    ] = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="REF", help="With --branch: take this branch, stash or `index`."),
    ] = None,
) -> None:
    """Merge the work into the real folder. Your own edits survive, and a conflict changes nothing."""
    context = context_of(cli)
    if branch is None and source is not None:
        raise UsageError(
            "--from goes with --branch", f"For example: aibox work apply {name} --branch B --from REF"
        )
    if branch is not None and markers:
        raise UsageError("--markers does not go with --branch", "A new branch has no conflicts.")
    if branch is not None and again:
        raise UsageError("--again does not go with --branch", "A branch also gets what was applied before.")
    if branch is None:
        apply_files(context, name, markers=markers, again=again)
        return
    make_branch(context, name, branch, source)


@app.command()
def drop(
    cli: typer.Context,
    names: Annotated[list[str], typer.Argument(metavar="NAME", autocompletion=completer(in_project))],
    yes: Yes = False,
) -> None:
    """Delete a workspace. It asks first if anything would be lost. Its conversations join the project's."""
    context = context_of(cli)
    for name in names:
        drop_one(context, name)
        context.ui.say(f"Dropped {name}.")


def _list_workspaces(context: Context) -> Iterator[tuple[WorkspaceItem, Work]]:
    copies.sweep(context)
    runtime, project = context.runtime, context.project
    with context.ui.step("Looking through the workspaces", routine=True):
        works = runtime.store.listing(changes.survey, project.path)
    running = {found.sandbox: found.state for found in runtime.find() if found.running}
    for work in works:
        sandbox = Sandbox(project, work.name)
        ends = expiry.of(context, sandbox)
        if sandbox not in running:
            work = work.with_system_files(system_files(runtime, sandbox))
        work = _with_undone(context, work)
        item = WorkspaceItem(
            name=work.name,
            path=project.path,
            state=running.get(sandbox, "stopped"),
            changed_files=len(work.files),
            commits={c.place + c.ref: c.count for c in work.commits if not c.is_stash},
            stashes=work.stashes,
            refs=work.refs,
            staged_files=len(work.staged),
            uncommitted_files=len(work.uncommitted),
            other_files=len(work.others),
            expires=ends.time if ends else None,
            problem=work.problem or None,
        )
        yield item, work


def _work_cell(work: Work) -> Cell:
    left = messages.summary(work.untaken)
    if work.files and not work.holds_work:
        return ", ".join(filter(None, ["all on a branch", left])), "dim"
    return left or ("none", "dim")


def apply_files(context: Context, name: str, *, markers: bool, again: bool, seen: str | None = None) -> None:
    from aibox.checkpoints.planning import as_a_run

    context.require_project()
    with client_for(context, name, seen) as workspace, as_a_run(context, f"before applying {name}"):
        report = partial(_say_applied, context, name)
        applied = workspace.apply(
            markers=markers, again=again, protected=mounts.protected(context), report=report
        )
    conflicts = "".join(
        "\n  " + one_line(f"{path}: {why}") for path, why in sorted(applied.conflicts.items())
    )
    count = plural(len(applied.conflicts), "conflict")
    if applied.refused:
        raise Conflicts(
            f"{name} has {count} with this folder:{conflicts}",
            "Nothing was changed. Add --markers to resolve them here, or with git use --branch BRANCH.",
        )
    if conflicts:
        raise AiboxError(
            f"{count} left for you:{conflicts}",
            f"Resolve any <<<<<<< markers. A file that has none may have another beside it: FILE~{name}.",
        )


def make_branch(context: Context, name: str, new: str, source: str | None, seen: str | None = None) -> None:
    context.require_project()
    admitted = repository.admit(context, context.project)
    if admitted.repository is None:
        raise AiboxError(
            f"--branch needs a git repository: {admitted.refusal or f'{context.project.path} has none'}",
            "Nothing was changed. Without --branch, the files come into the folder.",
        )
    users = git_settings(context.project.path)
    defaults = {"user.name": "aibox", "user.email": "aibox@localhost", "core.autocrlf": "false"}
    settings = {key: admitted.repository.setting(key) or users.get(key) or defaults[key] for key in defaults}
    with client_for(context, name, seen) as workspace:
        packed = workspace.branch(admitted.repository, new, source, settings)
    rest = ", the last for what was uncommitted" if packed.tip != packed.committed else ""
    context.ui.say(f"Made the branch {new}, with {plural(packed.commits, 'new commit')}{rest}.")
    if packed.yours:
        own = f"the branch also holds your own uncommitted changes to {plural(len(packed.yours), 'file')},"
        hint = "A workspace that is made with `--base HEAD` starts without them."
        context.ui.warn("\n".join([f"{own} which the snapshot brought along:", *lines(packed.yours), hint]))
    _say_what_is_left(context, name)


def drop_one(context: Context, name: str) -> None:
    """Ask first if that ends a program, or loses anything that the real folder does not have."""
    work, sandbox = examine(context, name), Sandbox(context.project, name)
    work = work.with_system_files(system_files(context.runtime, sandbox))
    programs = tally(copies.programs_in(context, sandbox))
    if programs or work.at_stake:
        context.ui.confirm(_drop_question(context, work, programs))
    with context.folders.changing(sandbox):
        if new_work := copies.drop(context, sandbox, unless_work=not work.at_stake, still_applied=True):
            context.ui.confirm(_drop_question(context, new_work, ""))
            copies.drop(context, sandbox, unless_work=False)


def _drop_question(context: Context, work: Work, programs: str) -> str:
    unsaved = work.untaken
    losses = [f"end {programs}"] if programs else []
    what = f"its work ({messages.summary(unsaved)})" if work.holds_work else messages.summary(unsaved)
    losses += [f"lose {what}"] if work.at_stake else []
    details = messages.details(context, Sandbox(context.project, work.name), unsaved)
    return "\n".join([*details, f"Drop {work.name}, and {' and '.join(losses)}?"])


def _say_applied(context: Context, name: str, applied: "Applied") -> None:
    from aibox.access.changes import describe

    ui, done = context.ui, f"Applied {name}: {plural(len(applied.files), 'file')} changed."
    ui.say("\n".join([done, *messages.file_lines(applied.files)]))
    if applied.left_out:
        ui.warn(f"left out, being hidden, read-only or private: {one_line(', '.join(applied.left_out))}")
    if applied.host_runs:
        ui.warn(describe(applied.host_runs))
    if not applied.conflicts:
        _say_what_is_left(context, name)


def _say_what_is_left(context: Context, name: str) -> None:
    work, sandbox = examine(context, name), Sandbox(context.project, name)
    if work.at_stake:
        left = work.untaken
        lines = messages.details(context, sandbox, left)
        context.ui.say("\n".join([f"Still only in {name}: {messages.summary(left)}", *lines]))
        for ref in [one.ref for one in left.commits if not one.place][:3]:
            command = messages.command(
                context, sandbox, "work", "apply", name, "--branch", "NEW", "--from", ref
            )
            context.ui.say(f"To take the commits of {one_line(ref)}: {one_line(command)}")
        context.ui.say(f"To look at it: {messages.command(context, sandbox, '--workspace', name, 'shell')}")
    context.ui.say(f"To drop it: {messages.command(context, sandbox, 'work', 'drop', name)}")


def examine(context: Context, name: str) -> Work:
    store, name = context.runtime.store, valid_label(name, "a workspace's name")
    with context.ui.step(f"Looking through {name}", routine=True):
        works = store.listing(changes.survey, context.project.path, name)
    if not works:
        raise copies.missing(context, name)
    return _with_undone(context, works[0])


@contextmanager
def client_for(context: Context, name: str, seen: str | None = None) -> Iterator["WorkspaceClient"]:
    from aibox.workspaces.apply import WorkspaceClient

    store, name = context.runtime.store, valid_label(name, "a workspace's name")
    if not store.exists():
        raise copies.missing(context, name)
    try:
        yield WorkspaceClient(store, context.folders, context.ui, context.project, name, seen)
    except NotFound:
        raise copies.missing(context, name) from None


def _with_undone(context: Context, work: Work) -> Work:
    if not work.applied:
        return work
    with client_for(context, work.name) as workspace:
        return workspace.with_undone(work)
