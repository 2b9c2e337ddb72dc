"""Decide how much of a project's repository its sandbox is given."""

import os
from dataclasses import dataclass
from pathlib import Path

from aibox.config import whole_repository
from aibox.config.folders import remember_identity
from aibox.context import Context
from aibox.core.names import Project, Sandbox
from aibox.host import repository
from aibox.host.repository import Repository, Unconfirmed


@dataclass(frozen=True)
class Admitted:
    repository: Repository | None
    refusal: str = ""  # why the project's repository stays outside


def admit(context: Context, project: Project) -> Admitted:
    """The project's repository, if all that it needs beyond the project passes the guard."""
    path = Path(project.path)
    try:
        found = repository.find(path)
    except Unconfirmed as error:
        whole_repository.pin(context.folders, project, None)
        return Admitted(None, f"{error}. If the worktree was moved, run `git worktree repair` in it")
    beyond = [str(place) for place in found.beyond(path)] if found else []
    if found and beyond and (objection := _objection(context, found, beyond)):
        whole_repository.pin(context.folders, project, None)
        return Admitted(None, objection)
    if not whole_repository.pin(context.folders, project, beyond):
        return Admitted(
            None,
            f"it now needs {' and '.join(beyond)}, and a sandbox could have arranged that by changing .git. "
            "If you changed it yourself, run `aibox rm`, which keeps the home",
        )
    return Admitted(found)


def inputs(project: Project) -> list[str]:
    """The paths whose change could give the project another repository."""
    markers = []
    for folder in (Path(project.path), *Path(project.path).parents):
        if os.path.isdir(folder / ".git"):
            break  # its time changes with every commit
        markers.append(str(folder / ".git"))
    return markers


def forget(context: Context, removed: Sandbox) -> None:
    """With the main sandbox gone, the next launch takes the folder and its repository as it finds them."""
    if not removed.workspace:
        whole_repository.pin_file(context.folders, removed.project).unlink(missing_ok=True)
        remember_identity(context.folders, removed.project.path)


def _objection(context: Context, found: Repository, beyond: list[str]) -> str | None:
    for place in beyond:
        if objection := context.guard.objection(place):
            return f"{place} cannot be shared: {objection}"
    # Dotfiles are kept in ~/.git, or in a bare ~/.cfg, or in a repository whose worktree is set to the home.
    common, homes = found.common, context.guard.homes
    elsewhere = os.path.realpath(common / (found.setting("core.worktree") or "."))
    if (str(common.parent) in homes and common.name.startswith(".")) or elsewhere in homes:
        return f"{common} is the repository of your home folder"
    return None
