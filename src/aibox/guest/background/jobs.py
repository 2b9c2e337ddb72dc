"""Jobs that read about detached programs in the store, whether or not their sandboxes run."""

from dataclasses import dataclass
from pathlib import Path

from aibox.core.files import remove_tree
from aibox.core.names import hash6
from aibox.guest.background import records
from aibox.guest.background.records import Look, Program
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job


@dataclass(frozen=True)
class Placed:
    path: str
    workspace: str | None
    program: Program


def everywhere(job: Job) -> list[Placed]:
    found = [
        Placed(path, _workspace(program.id), program)
        for path, folder in _folders(job.root)
        for program in records.programs(job.root, folder)
        if _belongs(program.id, path, folder)
    ]
    return sorted(found, key=lambda placed: placed.program.started)


def last_look(job: Job, name: str) -> Look:
    for path, folder in _folders(job.root):
        if _belongs(name, path, folder) and (look := records.read(name, job.root, folder)):
            return look
    raise records.unknown(name)


def rescue(root: Path, path: str, workspace: str) -> None:
    """Keep the last screens of a workspace that is about to be dropped."""
    own = _own(path, workspace)
    for look in records.looks(root, own):
        if _belongs(look.program.id, path, own):
            records.write(look, root, _rescued(path))
    for old in records.programs(root, _rescued(path))[: -records.KEPT]:
        remove_tree(root / _rescued(path) / old.id)


def _folders(root: Path) -> list[tuple[str, str]]:
    """Each folder of records, after its project's path."""
    paths = filter(None, map(projects.path_of, sorted((root / layout.PROJECTS).glob("*"))))
    homes = [(path, _own(path, workspace)) for path, workspace in projects.sandboxes(root)]
    return homes + [(path, _rescued(path)) for path in paths]


def _belongs(name: str, path: str, folder: str) -> bool:
    """A sandbox can write any id into its home, and only its own count."""
    return name.startswith(hash6(path)) and folder in (_own(path, _workspace(name)), _rescued(path))


def _workspace(name: str) -> str | None:
    return (records.sandbox_of(name) or "").partition("-")[2] or None


def _own(path: str, workspace: str | None) -> str:
    return f"{layout.home(path, workspace)}/{records.FOLDER}"


def _rescued(path: str) -> str:
    return f"{layout.state(path)}/programs"
