"""`aibox backup`, `restore` and `migrate`, and the migration that any command makes of an old store."""

import os
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from aibox.backup import replace
from aibox.backup.create import back_up
from aibox.backup.inside.draft import Maps, Report
from aibox.backup.inside.manifest import PartSummary, agent_of
from aibox.backup.inside.migrate import DOTFILES, Migration
from aibox.backup.inside.restore import Change, Staged
from aibox.backup.replace import Sources
from aibox.console.options import Yes, context_of
from aibox.console.output import Cell, print_table, short
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.files import beneath
from aibox.core.text import one_line, plural, size
from aibox.host import paths
from aibox.store import layout

Map = Annotated[
    list[str] | None,
    typer.Option("--map", metavar="OLD=NEW", help="What was at or below OLD is now at NEW. Repeatable."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")]


def backup(
    cli: typer.Context,
    folder: Annotated[str | None, typer.Argument(metavar="DIR", help="Instead of `backup_dir`.")] = None,
    gzip: Annotated[bool, typer.Option("--gzip", help="Compress with gzip, not zstd.")] = False,
    keep: Annotated[
        int | None,
        typer.Option("--keep", min=1, metavar="N", help="Then delete all but this store's N newest backups."),
    ] = None,
) -> None:
    """Save every home, conversation, workspace and login to one archive, and print its path.

    Agents and databases can go on running. The archive holds your logins, so keep it as you would a key.
    """
    context = context_of(cli)
    saved = back_up(context, folder, gzip=gzip, keep=keep)
    if saved.written.held_throughout:
        context.ui.warn(
            "the store's disk has no room for a copy of a running sandbox, so its programs were held "
            "still for all of the time that it was read. Free some space there."
        )
    manifest = saved.written.manifest
    counts = f"{plural(len(manifest.projects), 'project')}, {plural(manifest.files, 'file')}"
    context.ui.say(f"Backed up {counts}: {size(saved.written.size)}.")
    for path in saved.pruned:
        context.ui.say(f"Deleted the older backup {path.name}")
    typer.echo(os.fsencode(saved.path))


def restore(
    cli: typer.Context,
    archive: Annotated[str, typer.Argument(metavar="FILE", help="A backup, of any version of aibox.")],
    projects: Annotated[
        list[str] | None, typer.Option("--project", metavar="PATH", help="Restore this project alone.")
    ] = None,
    maps: Map = None,
    logins: Annotated[bool, typer.Option("--logins", help="Take the backup's logins over today's.")] = False,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Replace the store with a backup's contents, all or nothing.

    It checks the whole archive, shows what would replace what, asks, and makes a safety backup first.
    """
    context = context_of(cli)
    if projects and projects[1:]:
        raise UsageError("--project takes one project", "Restore them one after the other.")
    path = paths.resolved(projects[0]) if projects else None
    request = replace.RestoreRequest(archive, path, read_maps(maps or []), logins, dry_run)
    replace.restore(context, request, lambda staged: _show_restore(context, staged, request))
    context.ui.say("The backup is sound. Nothing was changed." if dry_run else "Restored.")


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
    found = replace.find_sources(context, folders or [])
    for name in found.names:
        context.ui.say(f"Reading {one_line(short(name))}")
    planned = replace.migrate(context, found, pairs, dry_run=dry_run)
    report = planned.report
    for line in _describe_migration(planned):
        print(line, flush=True)
    _note_missing_folders(context, [*report.conversations, *(each.new for each in report.moved)], [])
    _note_unused_maps(context, planned.projects, pairs)
    if not report.changed:
        context.ui.say("There is nothing to migrate.")
    else:
        context.ui.say("That is the plan. Nothing was changed." if dry_run else "Migrated.")
    if not dry_run and (commands := context.runtime.store.older.clean_up_commands()):
        context.ui.say("Once you have checked your conversations, this deletes what v1 left:")
        print("\n".join(commands))


def on_first_use(context: Context) -> None:
    planned = replace.migrate(context, Sources([], []), [])
    if planned.report.changed:  # otherwise a concurrent run has done it
        for line in _describe_migration(planned):
            context.ui.say(line)
        if volumes := context.runtime.store.older.volumes():
            context.ui.say(f"`aibox migrate` would also bring in {', '.join(volumes)}.")


def read_maps(texts: list[str]) -> list[list[str]]:
    """NEW is resolved, as a project's path is. OLD is taken as written: it may be a link to NEW by now."""
    pairs = []
    for text in texts:
        # A folder's name may hold `=`, so prefer to split at one that starts an absolute path.
        at = next((at for mark in ("=/", "=~", "=") if (at := text.find(mark)) >= 0), 0)
        old, new = (os.path.expanduser(side) for side in (text[:at], text[at + 1 :]))
        if not (old and new):
            raise UsageError(f"--map {text} is not OLD=NEW", "For example: --map /Users/me=/home/me")
        pairs.append([os.path.abspath(old), paths.resolved(new)])
    try:
        Maps.of(pairs)
    except AiboxError as error:
        raise UsageError(error.message, error.hint) from error
    return pairs


def _show_restore(context: Context, staged: Staged, request: replace.RestoreRequest) -> None:
    say = context.ui.say
    if made := staged.manifest:
        say(one_line(f"A backup by aibox {made.version}, from {made.created}."))
    if staged.layout < layout.VERSION:
        say("It has an older layout, and is migrated as it is restored.")
    notable = [
        each
        for each in staged.changes
        if each.path or any(side and side.files for side in (each.old, each.new))
    ]
    if notable:
        projects_first = sorted(notable, key=lambda each: (not each.path, each.path or each.part))
        print_table(["", "WHAT", "NOW", "FROM THE BACKUP"], map(_row, projects_first))
    if staged.store_layout and staged.store_layout < layout.VERSION:
        say("The store itself has an older layout, and would be migrated first.")
    if not request.project:
        for line in _describe_leftovers(staged.migrated):
            say(line)
    for agent in staged.kept_logins:
        why = (
            "the backup has none"
            if request.logins
            else "a saved one may be spent. --logins takes the backup's"
        )
        say(f"The store keeps its {agent} login: {why}.")
    restored = [change.path for change in staged.changes if change.path and change.new]
    _note_missing_folders(context, restored, request.pairs)


def _row(change: Change) -> list[Cell]:
    verb = ("add", "green") if not change.old else ("replace", "yellow") if change.new else ("remove", "red")
    agent = agent_of(change.part)
    what = short(change.path) if change.path else f"the {agent} login" if agent else change.part
    return [
        verb,
        "the profile" if change.part == layout.PROFILE else what,
        _summary_cell(change.old),
        _summary_cell(change.new),
    ]


def _summary_cell(summary: PartSummary | None) -> str:
    if not summary:
        return ""
    if not summary.files:
        return "empty"
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.changed))
    return f"{size(summary.disk_bytes)}, {moment}"


def _describe_leftovers(report: Report) -> Iterator[str]:
    for name, other in report.both_kept:
        yield one_line(f"These differ, and both are kept: {name} and {os.path.basename(other)}")
    if copied := [name for name in report.left if name in DOTFILES]:
        yield f"Each project has its own copy of: {', '.join(copied)}"
    if unused := [name for name in report.left if name not in DOTFILES]:
        yield "Kept in the store, where no sandbox sees it. `tar` takes it out of a backup:"
        yield from (f"  {one_line(name)}" for name in unused)


def _note_missing_folders(context: Context, projects: list[str], pairs: list[list[str]]) -> None:
    if missing := sorted({one_line(path) for path in projects if not os.path.isdir(path)}):
        context.ui.say(
            f"Not on this machine: {', '.join(missing)}. If a folder has moved, use --map OLD=NEW."
        )
    _note_unused_maps(context, projects, pairs)


def _note_unused_maps(context: Context, projects: list[str], pairs: list[list[str]]) -> None:
    for old, new in pairs:
        if not any(beneath(path, [new]) for path in projects):
            context.ui.warn(f"--map {old}={new} matches no project")


def _describe_migration(planned: Migration) -> Iterator[str]:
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
    yield from _describe_leftovers(report)
