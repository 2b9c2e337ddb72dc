"""Notice that a project's folder was renamed, or that another has taken its path, and offer the move.

A project is known by its path, so its home would otherwise stay behind, for whichever folder comes next.
"""

import json
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.config import closed
from aibox.config.folders import identity_file, remember_identity
from aibox.context import Context
from aibox.core.errors import AiboxError, Declined
from aibox.core.names import Project, Sandbox
from aibox.core.text import one_line
from aibox.host.file_identity import folder_identity
from aibox.host.paths import resolved

_WHAT_MOVES = "home, conversations and settings"


def follow(context: Context) -> Context:
    """Returns the context to continue with. A question that could not be asked is asked next time."""
    here = context.project.path
    if not os.path.isdir(here) or context.guard.objection(here):
        return context  # no project, which the command itself says if it matters
    identity = folder_identity(here)
    if _read(identity_file(context.folders, here)) == {here: identity}:
        return context

    records = (_read(file) for file in identity_file(context.folders, here).parent.glob("*"))
    known = {path: was for record in records for path, was in record.items()}
    moves = [(old, here) for old, was in known.items() if was == identity != folder_identity(old)]
    if known.get(here, identity) != identity:  # a launch beside this one may just have noted it
        moves.insert(0, (here, _search(known[here], [*known, *_siblings(here)])))

    stored = _stored_projects(context) if moves else set()
    answers = [_offer(context, old, new) for old, new in moves if old in stored]
    if None not in answers:
        for old, _ in moves:
            identity_file(context.folders, old).unlink(missing_ok=True)
        remember_identity(context.folders, here)
    return Context(context.options, context.ui) if any(answers) else context  # its settings have moved too


def _stored_projects(context: Context) -> set[str]:
    from aibox.sandboxes import survey  # every cold launch imports this module, and few need this

    return {sandbox.project.path for sandbox in survey.stored(context.runtime)}


def _offer(context: Context, old: str, new: str) -> bool | None:
    if not new:  # most likely deleted and cloned again
        context.ui.say(
            f"This is another folder than the last one at this path, and it gets that one's {_WHAT_MOVES}. "
            f"If that was moved: {_command(old, 'NEW')}"
        )
        return False
    news = one_line(f"The project {old} is now at {new}")
    if (agreed := context.ui.ask(f"{news}. Move its {_WHAT_MOVES} there too?")) is None:
        advice = f"To move its {_WHAT_MOVES} there too: {_command(old, new)}"
        if old == context.project.path:
            raise AiboxError(
                f"the project that was in {old} is now at {new}",
                f"Nothing was changed. {advice}\nTo give them to this folder instead: aibox rm",
            )
        if _has_settings(context, old):
            raise AiboxError(
                f"{old} is now at {new}, where its settings do not apply", f"Nothing was changed. {advice}"
            )
        context.ui.say(f"{news}. {advice}")
    if not agreed:
        return agreed
    from aibox.backup import replace

    try:
        replace.migrate(context, replace.Sources([], []), [[old, new]])
    except Declined:  # the user would not end programs, or merge two homes
        return False
    return True


def _has_settings(context: Context, path: str) -> bool:
    was_closed = closed.file(context.folders, Sandbox(Project(path))).exists()
    return was_closed or path in map(resolved, context.config.tables)


def _command(old: str, new: str) -> str:
    return one_line(shlex.join(["aibox", "migrate", "--map", f"{old}={new}"]))


def _siblings(folder: str) -> list[str]:
    with suppress(OSError):
        return [str(path) for path in Path(folder).parent.iterdir()]
    return []


def _search(identity: str, folders: Iterable[str]) -> str:
    return next((folder for folder in folders if folder_identity(folder) == identity), "")


def _read(record: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return dict(json.loads(record.read_bytes()))
    return {}
