"""Where only Claude's conversations lie: in the bash tool's stores, and in folders that the user names."""

import json
import os
from dataclasses import replace
from pathlib import Path

from aibox.agents.inside.transcripts import fields
from aibox.core.files import open_beneath
from aibox.guest.conversations.shelves import OLD_LAYOUT, Shelf, of_folder, of_home
from aibox.store import layout
from aibox.store.inside import projects

_LARGEST_STATE = 64_000_000


def of_old_store(root: Path) -> list[Shelf]:
    """The bash tool's: one flat home for all projects, or layout 2 with what is left of that."""
    known = _flat_projects(root)
    found = [replace(shelf, projects=known) for shelf in of_home(root, "", OLD_LAYOUT, None, None)]
    for folder in sorted((root / layout.PROJECTS).glob("*")):
        path, name = projects.path_of(folder), str(folder.relative_to(root))
        found += of_home(root, f"{name}/home", OLD_LAYOUT, path, None)
        found.append(Shelf("claude", "projects", root, f"{name}/claude-projects", OLD_LAYOUT, path))
    return found


def of_old_volume(root: Path, name: str) -> list[Shelf]:
    """The bash tool's first version kept a Claude folder in a volume for each image."""
    return [Shelf("claude", "projects", root, "projects", name)]


def is_claude_dir(given: Path) -> bool:
    return any(os.path.isdir(given / inner) for inner in ("projects", ".claude/projects"))


def of_claude_dir(given: Path) -> list[Shelf]:
    inner = given / ".claude"  # a home, or a backup of one
    return list(of_folder("claude", inner if os.path.isdir(inner) else given, str(given)))


def _flat_projects(root: Path) -> frozenset[str]:
    try:
        with open_beneath(root, ".claude/.claude.json") as file:
            return frozenset(fields(fields(json.loads(file.read(_LARGEST_STATE))).get("projects")))
    except (OSError, ValueError, RecursionError):
        return frozenset()
