"""`aibox backup` and `aibox restore`."""

import os
import time
from typing import Annotated

import typer

from aibox.app import restore as use_case
from aibox.app.backup import back_up
from aibox.cli.migrate import DryRun, Map, describe_leftovers, note_missing_folders, read_maps
from aibox.console.options import Yes, context_of
from aibox.console.output import Cell, print_table, short
from aibox.context import Context
from aibox.core.errors import UsageError
from aibox.core.text import one_line, plural, size
from aibox.guest.store.logins import agent_of
from aibox.guest.store.outline import Outline
from aibox.guest.store.restore import Change, Staged
from aibox.host import paths
from aibox.store import layout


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
    if saved.written.cramped:
        context.ui.warn(
            "the store's disk has no room for a copy of a running sandbox, so its programs were held "
            "still for all of the time that it was read. Free some space there."
        )
    held = saved.written.manifest
    counts = f"{plural(len(held.projects), 'project')}, {plural(held.files, 'file')}"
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
    request = use_case.Request(archive, path, read_maps(maps or []), logins, dry_run)
    use_case.restore(context, request, lambda staged: _show(context, staged, request))
    context.ui.say("The backup is sound. Nothing was changed." if dry_run else "Restored.")


def _show(context: Context, staged: Staged, request: use_case.Request) -> None:
    say = context.ui.say
    if made := staged.manifest:
        say(one_line(f"A backup by aibox {made.version}, from {made.created}."))
    if staged.layout < layout.VERSION:
        say("It has an older layout, and is migrated as it is restored.")
    telling = [
        it for it in staged.changes if it.path or any(side and side.files for side in (it.old, it.new))
    ]
    if telling:
        projects_first = sorted(telling, key=lambda it: (not it.path, it.path or it.part))
        print_table(["", "WHAT", "NOW", "FROM THE BACKUP"], map(_row, projects_first))
    if staged.store_layout and staged.store_layout < layout.VERSION:
        say("The store itself has an older layout, and would be migrated first.")
    if not request.project:
        for line in describe_leftovers(staged.migrated):
            say(line)
    for agent in staged.kept_logins:
        why = (
            "the backup has none"
            if request.logins
            else "a saved one may be spent. --logins takes the backup's"
        )
        say(f"The store keeps its {agent} login: {why}.")
    restored = [change.path for change in staged.changes if change.path and change.new]
    note_missing_folders(context, restored, request.pairs)


def _row(change: Change) -> list[Cell]:
    verb = ("add", "green") if not change.old else ("replace", "yellow") if change.new else ("remove", "red")
    agent = agent_of(change.part)
    what = short(change.path) if change.path else f"the {agent} login" if agent else change.part
    return [
        verb,
        "the profile" if change.part == layout.PROFILE else what,
        _told(change.old),
        _told(change.new),
    ]


def _told(outline: Outline | None) -> str:
    if not outline:
        return ""
    if not outline.files:
        return "empty"
    moment = time.strftime("%Y-%m-%d %H:%M", time.localtime(outline.changed))
    return f"{size(outline.disk_bytes)}, {moment}"
