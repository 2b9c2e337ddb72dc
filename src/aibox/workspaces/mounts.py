"""The project's part of a Plan: the real folder and its repository, or a workspace's copies of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aibox.access import repository
from aibox.config import patterns
from aibox.context import Context
from aibox.core import inside
from aibox.core.files import beneath
from aibox.core.names import Sandbox
from aibox.core.plan import Mount, mask
from aibox.core.tree import Skip
from aibox.host.repository import Repository
from aibox.store import layout
from aibox.workspaces.inside.workspace import GIT, REPO, TREE


@dataclass(frozen=True)
class Files:
    mounts: list[Mount]
    env: dict[str, str]
    inputs: list[str]


def plan_files(context: Context, sandbox: Sandbox) -> Files:
    admitted = repository.admit(context, sandbox.project)
    if admitted.refusal:
        context.ui.warn(f"git will not work in the sandbox: {admitted.refusal}.")
    parts = parts_of(Path(sandbox.project.path), admitted.repository)
    files = files_of(sandbox, {part: str(place) for part, place in parts.items()})
    if (found := admitted.repository) and found.common in found.top.parents and not sandbox.workspace:
        files.mounts.extend(mask(str(other), folder=True) for other in found.worktrees_within())
        files.inputs.append(str(found.common / "worktrees"))
    return files


def parts_of(project: Path, repository: Repository | None) -> dict[str, Path]:
    """The folders that a project needs, outermost first."""
    parts = {TREE: project}
    if repository:
        parts |= {REPO if place == repository.top else GIT: place for place in repository.beyond(project)}
    return dict(sorted(parts.items(), key=lambda part: len(part[1].parts)))


def files_of(sandbox: Sandbox, parts: Mapping[str, str]) -> Files:
    """Each part is mounted at its own path: from the host, or for a workspace from the store."""
    path, name = sandbox.project.path, sandbox.workspace
    mounts = [
        Mount(
            f"{layout.sandbox(path, name)}/{part}" if name else place,
            place,
            "ro" if part == REPO else "rw",
            stored=bool(name),
        )
        for part, place in parts.items()
    ]
    env = {inside.PART_OF_REPOSITORY: "1"} if len(parts) > 1 else {}
    return Files(mounts, env, [] if name else repository.inputs(sandbox.project))


def scratch_of(sandbox: Sandbox, places: Mapping[str, str], given: Sequence[Mount]) -> Files:
    """A workspace's /tmp and the like are in the store, so that what is left there is found and kept."""
    own, targets = layout.sandbox(sandbox.project.path, sandbox.workspace), [one.target for one in given]
    free = {name: place for name, place in places.items() if not beneath(place, targets)}
    mounts = [Mount(f"{own}/{name}", place, "rw", stored=True) for name, place in free.items()]
    return Files(mounts, {inside.AROUND: free[layout.AROUND]} if layout.AROUND in free else {}, [])


def protected(context: Context) -> Skip:
    """The paths of the real folder that a workspace's work must not change."""
    settings, path = context.settings, context.project.path
    kept = [os.path.normpath(f"{path}/{name}") for name in (*settings.read_only, *settings.private)]
    if (found := repository.admit(context, context.project).repository) and found.common.is_relative_to(path):
        kept.append(str(found.common))  # a `.git` file can give it any name
    matches = patterns.matcher(settings.hide)
    return lambda name, is_folder: beneath(f"{path}/{name}", kept) or matches(name, is_folder)
