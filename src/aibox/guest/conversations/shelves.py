"""Where conversations lie, and whose they are."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from aibox.agents.inside.transcripts import readers
from aibox.store import layout
from aibox.store.inside import projects

SANDBOX = "sandbox"
HOST = "host"
OLD_LAYOUT = "old-layout"


@dataclass(frozen=True)
class Shelf:
    """One source of one agent's conversations. No link is followed from `root` to it, or below it."""

    agent: str
    source: str  # one of the reader's SOURCES
    root: Path
    path: str
    origin: str
    # A sandbox may write any folder into a transcript, so the home that holds it decides.
    project: str | None = None
    workspace: str | None = None
    # Where projects share a home, a transcript's own folder is its project, if that is one of these.
    projects: frozenset[str] = frozenset()


def of_home(root: Path, home: str, origin: str, project: str | None, workspace: str | None) -> list[Shelf]:
    return [
        Shelf(agent, source, root, os.path.join(home, reader.FOLDER, source), origin, project, workspace)
        for agent, reader in readers().items()
        for source in reader.SOURCES
    ]


def of_store(root: Path) -> list[Shelf]:
    """Every sandbox's, and those that a migration could give to no project."""
    found = of_home(root, "", OLD_LAYOUT, None, None)
    for path, workspace in projects.sandboxes(root):
        found += of_home(root, layout.home(path, workspace), SANDBOX, path, workspace)
    return found


def of_host(home: Path, env: Mapping[str, str], others: Iterable[Shelf] = ()) -> list[Shelf]:
    """Each agent's own folder, and `others`. A place that is named twice stands once."""
    found: list[Shelf] = []
    for agent, reader in readers().items():
        moved = env.get(reader.FOLDER_VARIABLE)
        for folder in [home / reader.FOLDER, *([Path(moved)] if moved else [])]:
            found += of_folder(agent, folder, HOST)
    distinct: dict[Path, Shelf] = {}
    for shelf in (*found, *others):
        distinct.setdefault(shelf.root / shelf.path, shelf)
    return list(distinct.values())


def of_folder(agent: str, folder: Path, origin: str) -> Iterator[Shelf]:
    for source in readers()[agent].SOURCES:
        real = Path(os.path.realpath(folder / source))  # people keep these behind links of their own
        yield Shelf(agent, source, real.parent, real.name, origin)
