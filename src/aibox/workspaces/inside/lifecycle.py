"""A workspace's home at its start and its end, and the jobs that drop a workspace."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path, PurePosixPath

from aibox.agents.inside.records import AGENTS
from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.files import create_beneath, remove_tree
from aibox.core.walk import is_too_deep, walk
from aibox.detached.inside.records import rescue
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened
from aibox.workspaces.inside.base import essence
from aibox.workspaces.inside.changes import Work, examine
from aibox.workspaces.inside.workspace import Workspace, held

MAX_FOLDER_BYTES = 100 * 10**6
# Caches, and the data of programs that may be running.
_NOT_SEEDED = (".cache", ".npm", ".local/share", ".local/state", ".vscode-server", ".cursor-server")

FEW = 2000  # entries that are deleted without anyone noticing the wait


@dataclass(frozen=True)
class Dropped:
    kept_for: Work | None = None  # then nothing was dropped
    in_trash: bool = False


def drop(job: Job, path: str, name: str, unless_work: bool, still_applied: bool) -> Dropped:
    """Delete a workspace, but for its transcripts. A line of input says that its sandbox has stopped.

    With `unless_work`, a second line lists its system files. The host looks for them meanwhile.
    What was applied counts as work, unless the host has seen that it is `still_applied`.
    """
    _line(job)
    with held(job.root, path, name, new=True) as workspace:
        if not workspace.exists:
            return Dropped()
        work = None
        if unless_work:
            work = examine(workspace).with_system_files(json.loads(_line(job)))
        if work and (work.at_stake or (work.applied and not still_applied)):
            return Dropped(kept_for=work)
        hand_over_transcripts(workspace)
        rescue(job.root, path, name)
        return Dropped(in_trash=move_to_trash(job.root, workspace.folder, workspace.state))


def _line(job: Job) -> bytes:
    if not (line := job.input.readline()).endswith(b"\n"):
        raise AiboxError("the workspace could not be stopped", "Nothing was changed. Try again.")
    return line


def seed_home(workspace: Workspace, into: Path, owner: tuple[int, int]) -> list[str]:
    """Make `into/home` from the project's dotfiles. Returns the folders that were too large."""
    source = workspace.root / layout.home(workspace.path)
    left_out = set(_NOT_SEEDED)
    for agent in AGENTS.values():
        # A refresh token works once, so a copy of a login would sign the project out.
        left_out.update(agent.history, agent.transient, agent.login_links)

    def skip(path: str, is_folder: bool) -> bool:
        if path.startswith(".aibox/"):  # of aibox's own records, only those about the agents' settings
            return not path.removeprefix(".aibox/").startswith(tuple(f"{name}-" for name in AGENTS))
        # A database that is copied while it is open is damaged.
        return path[0] != "." or path in left_out or ".sqlite" in path

    large = []
    for name in sorted(os.listdir(source)) if source.is_dir() else []:
        if not skip(name, True) and _is_large(source, name, skip):
            inner = (f"{name}/{one}" for one in sorted(os.listdir(source / name)))
            culprits = [path for path in inner if not skip(path, True) and _is_large(source, path, skip)]
            left_out.update(culprits)
            large += [name] if _is_large(source, name, skip) else culprits
            left_out.update(large)
    with tree.Planter(into, owner) as planter:
        planter.plant(tree.Entry("home", tree.FOLDER, 0o755, into.stat().st_mtime_ns))
        for entry in tree.read(source, "", skip, _ignore) if source.is_dir() else ():
            planter.plant(entry._replace(path=f"home/{entry.path}"))
    return large


def hand_over_transcripts(workspace: Workspace) -> None:
    """Add them to the project's history. Settings, memories and all else would be read by its agents."""
    home = workspace.root / layout.home(workspace.path)
    for entry in _transcripts(workspace):
        if not home.is_dir():
            home.mkdir()
            owner = (workspace.folder / "home").stat()
            with suppress(PermissionError):
                os.chown(home, owner.st_uid, owner.st_gid)
        if name := _free_name(home, workspace, entry.path):
            with create_beneath(home, name, 0o600) as file:
                file.writelines(entry.body)
                file.flush()
                os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))


def _transcripts(workspace: Workspace) -> Iterator[tree.Entry]:
    def skip(path: str, is_folder: bool) -> bool:
        return is_too_deep(path) if is_folder else not path.endswith(".jsonl")

    for history in (folder for agent in AGENTS.values() for folder in agent.history):
        found = tree.read_one(workspace.folder, f"home/{history}")
        if found and found.kind == tree.FOLDER:
            entries = tree.read(workspace.folder / "home", history, skip)
            yield from (entry for entry in entries if entry.kind == tree.FILE)


def _free_name(home: Path, workspace: Workspace, path: str) -> str | None:
    """A name that overwrites nothing, or None if an earlier try already brought this file."""
    for attempt in count():
        name = str(PurePosixPath(path).with_suffix(f".{attempt}.jsonl")) if attempt else path
        there, ours = tree.read_one(home, name), tree.read_one(workspace.folder / "home", path)
        if there is None:
            return name
        if ours is None or essence(there) == essence(ours):
            break
    return None


def _is_large(home: Path, name: str, skip: tree.Skip) -> bool:
    total = 0
    with suppress(OSError):
        for item in tree.scan(home, name, skip, _ignore):
            total += max(item.stat().st_size, 4096)
            if total > MAX_FOLDER_BYTES:
                return True
    return False


def _ignore(path: str, error: OSError) -> None:
    pass


def move_to_trash(root: Path, *folders: Path) -> bool:
    """Make folders disappear at once, in this order. Returns whether they are left for `empty` to delete."""
    places = [folder.rename(_bin(root) / os.urandom(6).hex()) for folder in folders if folder.exists()]
    with suppress(OSError):
        if sum(1 for _ in islice(chain(*map(walk, places)), FEW)) < FEW:
            for place in places:
                remove_tree(place)
    return any(place.exists() for place in places)


def empty_trash(job: Job) -> None:
    with opened(job.root):
        clear_trash(job.root)


def clear_trash(root: Path) -> None:
    with open(f"{_bin(root)}.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for place in _bin(root).iterdir():
            with suppress(FileNotFoundError):  # `discard` is deleting it
                remove_tree(place)


def _bin(root: Path) -> Path:
    folder = root / layout.CACHE / "work" / "trash"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
