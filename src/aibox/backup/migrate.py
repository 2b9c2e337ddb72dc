"""Bring older data into the store, and follow projects whose folders have moved."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from aibox.backup import restore
from aibox.backup.inside.migrate import Planned, apply, config_folder, plan, send, send_volume
from aibox.config import change, closed
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.environment import kits
from aibox.store import layout
from aibox.store.client import Reach, Wiring


@dataclass(frozen=True)
class Sources:
    volumes: list[str]
    folders: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.volumes, *self.folders]


def find_sources(context: Context, folders: list[str]) -> Sources:
    paths = list(dict.fromkeys(os.path.realpath(os.path.expanduser(folder)) for folder in folders))
    for path in paths:
        if not os.path.isdir(path):
            hint = (
                "For a backup file, use `aibox restore FILE`." if os.path.exists(path) else "Check its path."
            )
            raise UsageError(f"{path} is not a folder", hint)
        if not config_folder(Path(path)):
            raise UsageError(
                f"{path} holds none of Claude's data",
                "Name a folder that has .claude.json and projects/ in it, or one that has .claude/.",
            )
    return Sources(context.runtime.store.older.volumes(), paths)


def migrate(context: Context, found: Sources, pairs: list[list[str]], *, dry_run: bool = False) -> Planned:
    """A failure at any step leaves the store as it was."""
    store, feed = context.runtime.store, _sender(context, found)
    with restore.one_at_a_time(context):
        with context.ui.step("Planning the migration"):
            planned = store.stream(Wiring(feed=feed), plan, found.names, pairs)
        parts, is_old = planned.report.changed, planned.layout < layout.VERSION
        if dry_run or not parts:
            return planned
        if is_old:
            _require_unused(context)
        live = restore.programs(restore.in_the_way(context, parts))
        if question := _question(planned, live):
            context.ui.confirm(question)
        for moved in planned.report.moved:
            closed.follow(context.folders, moved.old, moved.new)
            kits.follow(context, moved.old, moved.new)
        reason = "before-migration" if planned.holds_data else None
        with restore.cleared(context, parts, live, reason), context.ui.step("Migrating"):
            if is_old:
                _require_unused(context)  # one may have started during the safety backup
            done = store.stream(restore.vouching(feed), apply, found.names, pairs, None if is_old else parts)
        for moved in done.report.moved:
            if not change.follow(context.folders, moved.old, moved.new):
                context.ui.say(
                    f"Your config has settings for both {moved.old} and {moved.new}. "
                    "Merge them with `aibox config edit`."
                )
        return done


def _sender(context: Context, found: Sources) -> Callable[[IO[bytes]], None]:
    def feed(stream: IO[bytes]) -> None:
        for volume in found.volumes:
            wiring = Wiring(drain=lambda tar: shutil.copyfileobj(tar, stream), reach=Reach(volume=volume))
            context.runtime.store.stream(wiring, send_volume)
        for folder in found.folders:
            try:
                send(Path(folder), stream)
            except PermissionError as error:
                hint = "Nothing was changed. Make it readable, or copy the folder as its owner."
                raise AiboxError(f"cannot read {error.filename} in {folder}", hint) from error

    return feed


def _question(planned: Planned, live: list[str]) -> str | None:
    """A migration deletes nothing, so it asks only before it ends a program or mixes two projects."""
    effects = [
        f"merges the home of {it.old} into that of {it.new}" for it in planned.report.moved if it.merged
    ]
    told = "".join(f" It {effect}." for effect in effects) + restore.ending(live)
    return f"Migrate?{told} A safety backup is made first." if told else None


def _require_unused(context: Context) -> None:
    """A container that this aibox did not make knows none of its locks."""
    older = context.runtime.store.older
    if users := older.users():
        raise AiboxError(
            f"the store cannot be migrated while these containers use it: {', '.join(users)}",
            f"Nothing was changed. Finish your work in them, then run: {older.stop_command(users)}",
        )
