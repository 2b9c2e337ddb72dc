"""`aibox migrate`, and the migration that any command makes when it meets an old store."""

import os
from collections.abc import Iterator
from typing import Annotated

import typer

from aibox.app import migrate as use_case
from aibox.app.migrate import Sources
from aibox.console.options import Yes, context_of
from aibox.console.output import short
from aibox.context import Context
from aibox.core.errors import Refused, UsageError
from aibox.core.text import one_line, plural
from aibox.guest.migration.jobs import Planned
from aibox.guest.migration.maps import Maps, within
from aibox.guest.migration.report import Report
from aibox.guest.migration.upgrade import DOTFILES
from aibox.guest.store.logins import agent_of
from aibox.host import paths
from aibox.store import layout

Map = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="OLD=NEW", help="What was at or below OLD is now at NEW. Repeatable."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]


def migrate(
    cli: typer.Context,
    folders: Annotated[
        list[str] | None, typer.Argument(metavar="[FOLDER]...", help="Backup folders of aibox v1.")
    ] = None,
    maps: Map = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Bring in the data of older versions of aibox, or follow a project whose folder has moved.

    It merges v1's volumes and each FOLDER into the store. They are only read, and nothing is overwritten.

    \b
    aibox migrate --dry-run
    aibox migrate ~/claude-backup --map /workspace/shop=~/code/shop
    aibox migrate --map ~/code/old-name=~/code/new-name
    """
    context, pairs = context_of(cli), read_maps(maps or [])
    found = use_case.find_sources(context, folders or [])
    for name in found.names:
        context.ui.say(f"Reading {one_line(short(name))}")
    planned = use_case.migrate(context, found, pairs, dry_run=dry_run)
    report = planned.report
    for line in _describe(planned):
        print(line, flush=True)
    note_missing_folders(context, [*report.conversations, *(it.new for it in report.moved)], [])
    _note_idle_maps(context, planned.projects, pairs)
    if not report.changed:
        context.ui.say("There is nothing to migrate.")
    else:
        context.ui.say("That is the plan. Nothing was changed." if dry_run else "Migrated.")
    if not dry_run and (commands := context.runtime.store.older.clean_up_commands()):
        context.ui.say("Once you have checked your conversations, this deletes what v1 left:")
        print("\n".join(commands))


def read_maps(texts: list[str]) -> list[list[str]]:
    """NEW is resolved, as a project's path is. OLD is taken as written: it may be a link to NEW by now."""
    pairs = []
    for text in texts:
        # A folder's name may hold `=`, so one that a whole path follows is preferred.
        at = next((at for mark in ("=/", "=~", "=") if (at := text.find(mark)) >= 0), 0)
        old, new = (os.path.expanduser(side) for side in (text[:at], text[at + 1 :]))
        if not (old and new):
            raise UsageError(f"--map {text} is not OLD=NEW", "For example: --map /Users/me=/home/me")
        pairs.append([os.path.abspath(old), paths.resolved(new)])
    try:
        Maps.of(pairs)
    except Refused as error:
        raise UsageError(error.message, error.hint) from error
    return pairs


def on_first_use(context: Context) -> None:
    planned = use_case.migrate(context, Sources([], []), [])
    if planned.report.changed:  # else a twin was quicker
        for line in _describe(planned):
            context.ui.say(line)
        if volumes := context.runtime.store.older.volumes():
            context.ui.say(f"`aibox migrate` would also bring in {', '.join(volumes)}.")


def describe_leftovers(report: Report) -> Iterator[str]:
    for name, other in report.both_kept:
        yield one_line(f"These differ, and both are kept: {name} and {os.path.basename(other)}")
    if copied := [name for name in report.left if name in DOTFILES]:
        yield f"Each project has its own copy of: {', '.join(copied)}"
    if unused := [name for name in report.left if name not in DOTFILES]:
        yield "Kept in the store, where no sandbox sees it. `tar` takes it out of a backup:"
        yield from (f"  {one_line(name)}" for name in unused)


def note_missing_folders(context: Context, projects: list[str], pairs: list[list[str]]) -> None:
    if missing := sorted({one_line(path) for path in projects if not os.path.isdir(path)}):
        context.ui.say(
            f"Not on this machine: {', '.join(missing)}. If a folder has moved, use --map OLD=NEW."
        )
    _note_idle_maps(context, projects, pairs)


def _note_idle_maps(context: Context, projects: list[str], pairs: list[list[str]]) -> None:
    for old, new in pairs:
        if not any(within(path, new) for path in projects):
            context.ui.warn(f"--map {old}={new} matches no project")


def _describe(planned: Planned) -> Iterator[str]:
    report = planned.report
    if planned.layout < layout.VERSION:
        was = "layout 2" if planned.layout == 2 else "one home for all projects"
        yield f"The store goes from {was} to layout {layout.VERSION}, where each project sees only itself."
    for moved in report.moved:
        yield one_line(f"{moved.old} {'joins' if moved.merged else 'becomes'} {moved.new}")
    for path, count in sorted(report.conversations.items()):
        yield f"{one_line(path)}: {plural(count, 'conversation')}"
    for agent in filter(None, map(agent_of, report.changed)):
        yield f"The {one_line(agent.title())} login serves all projects."
    if layout.PROFILE in report.changed:
        yield "Shared settings go to the profile, which `aibox profile` shows."
    if report.identical and report.changed:
        yield f"Skipped as identical: {plural(report.identical, 'file')}"
    yield from describe_leftovers(report)
