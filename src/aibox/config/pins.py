"""What a project's repository needed at its first launch.

A sandbox can rewrite the project's `.git`, or delete it so that a repository further up is found.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core.files import write_whole
from aibox.core.names import Project


def pin(folders: Folders, project: Project, beyond: list[str] | None) -> bool:
    """Remember what it needs beyond the project. False if that grew as a sandbox could make it grow."""
    pinned, has_own = _read(folders, project), os.path.lexists(f"{project.path}/.git")
    had_own, known = pinned or (has_own, beyond or [])
    if beyond and not set(beyond) <= set(known) and (had_own or has_own):
        return False
    if (now := (had_own or has_own, beyond or known)) != pinned:
        write_whole(file(folders, project), json.dumps(now).encode())
    return True


def had_own_repository(folders: Folders, project: Project) -> bool:
    pinned = _read(folders, project)
    return pinned is not None and pinned[0]


def file(folders: Folders, project: Project) -> Path:
    return folders.state / "repositories" / project.hash6


def _read(folders: Folders, project: Project) -> tuple[bool, list[str]] | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        had_own, known = json.loads(file(folders, project).read_bytes())
        return had_own, known
    return None
