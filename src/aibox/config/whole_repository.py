"""The `whole_repository` setting, and the record of each project's repository that guards it.

A sandbox can rewrite the project's `.git`, or delete it so that a repository further up is found.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from aibox.config.folders import Folders
from aibox.config.load import Config
from aibox.config.model import checked
from aibox.core.files import write_whole
from aibox.core.names import Project
from aibox.host import repository
from aibox.host.paths import resolved

KEY = "whole_repository"


def top_for(folders: Folders, config: Config, folder: str) -> str | None:
    """The top of the folder's checkout, if the folder is to use its sandbox. `config` is the folder's own."""
    if not (config.settings.whole_repository or any(table.get(KEY) for table in config.tables.values())):
        return None
    try:
        found = repository.find(Path(folder)) if os.path.isdir(folder) else None
    except repository.Unconfirmed:
        return None
    if not (found and (way := below(str(found.top), folder))):
        return None
    # A sandbox that deletes its own `.git` must not be given the repository around it.
    if any(had_own_repository(folders, Project(step)) for step in way):
        return None
    return str(found.top) if _is_set(config, folder, len(way)) else None


def below(top: str, folder: str) -> list[str]:
    """The folder and its parents, up to but not including `top`."""
    return [str(step) for step in (Path(folder), *Path(folder).parents) if Path(top) in step.parents]


def _is_set(config: Config, folder: str, depth: int) -> bool:
    """The nearest table in the checkout decides, and then, for a worktree, the nearest in the main one."""
    if config.origins.get(KEY, "").startswith("AIBOX_"):
        return config.settings.whole_repository
    chosen = {resolved(name): table[KEY] for name, table in config.tables.items() if KEY in table}
    starts = map(Path, filter(None, (folder, config.lineage.original)))
    steps = [str(step) for start in starts for step in (start, *start.parents[:depth])]
    if nearest := next((step for step in steps if step in chosen), None):
        return bool(checked({KEY: chosen[nearest]})[KEY])
    return config.settings.whole_repository


def pin(folders: Folders, project: Project, beyond: list[str] | None) -> bool:
    """Record the folders that the project's repository needs `beyond` it.

    Returns False if there is a new one that a sandbox could have added, by changing the project's `.git`.
    """
    pinned, has_own = _read(folders, project), os.path.lexists(f"{project.path}/.git")
    had_own, known = pinned or (has_own, beyond or [])
    if beyond and not set(beyond) <= set(known) and (had_own or has_own):
        return False
    if (now := (had_own or has_own, beyond or known)) != pinned:
        write_whole(pin_file(folders, project), json.dumps(now).encode())
    return True


def had_own_repository(folders: Folders, project: Project) -> bool:
    pinned = _read(folders, project)
    return pinned is not None and pinned[0]


def pin_file(folders: Folders, project: Project) -> Path:
    return folders.state / "repositories" / project.hash6


def _read(folders: Folders, project: Project) -> tuple[bool, list[str]] | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        had_own, known = json.loads(pin_file(folders, project).read_bytes())
        return had_own, known
    return None
