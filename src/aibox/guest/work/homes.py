"""A workspace's home: what it gets from the project's, and the one thing that it gives back."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath

from aibox.agents.inside.records import AGENTS
from aibox.core import tree
from aibox.core.files import create_beneath
from aibox.core.walk import is_too_deep
from aibox.guest.work.base import essence
from aibox.guest.work.workspace import Workspace
from aibox.store import layout

MAX_FOLDER_BYTES = 100 * 10**6
# Caches, and the data of programs that may be running.
_NOT_SEEDED = (".cache", ".npm", ".local/share", ".local/state", ".vscode-server", ".cursor-server")


def seed(workspace: Workspace, into: Path, owner: tuple[int, int]) -> list[str]:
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
        for _, item, _ in tree.walk(home, name, skip, _ignore):
            total += max(item.stat(follow_symlinks=False).st_size, 4096)
            if total > MAX_FOLDER_BYTES:
                return True
    return False


def _ignore(path: str, error: OSError) -> None:
    pass
