"""The project's part of a Plan: the real folder and its repository, or a workspace's copies of them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aibox.access import hide, planning, repository
from aibox.config import patterns
from aibox.context import Context
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Mount, mask
from aibox.core.text import one_line
from aibox.core.tree import Skip
from aibox.store import layout
from aibox.workspaces import messages
from aibox.workspaces.inside.workspace import GIT, REPO
from aibox.workspaces.snapshot import Snapshot, parts_of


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


def files_of(sandbox: Sandbox, parts: Mapping[str, str]) -> Files:
    """Each part is at its own path. A workspace has them from the store, and needs nothing of the host."""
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


def snapshot(context: Context, path: str) -> Snapshot:
    """It shows what the main sandbox would: nothing that is hidden, and the store's private folders."""
    found = repository.admit(context, Project(path)).repository
    parts, private = parts_of(Path(path), found), planning.private_mounts(context.settings.private, path)
    # A link's target is hidden with it, and inner repositories must not track a match either.
    own, skip = [str(place) for place in parts.values()], [mount.target for mount in private]
    masked = set(hide.scan(context.settings.hide, path, own, skip).hidden)
    masked |= set(map(str, found.worktrees_within() if found else ()))
    matches = patterns.matcher(context.settings.hide)
    git_dir = parts.get(GIT)
    prefixes = {
        root: "" if str(root) == path else f"{os.path.relpath(root, path)}/" for root in parts.values()
    }

    def hidden(root: Path, name: str, is_folder: bool) -> bool:
        return f"{root}/{name}" in masked or (root != git_dir and matches(prefixes[root] + name, is_folder))

    stored = {os.path.relpath(mount.target, path): mount.source for mount in private}
    return Snapshot(parts, hidden if masked or context.settings.hide else None, stored)


def refuse_hidden(context: Context, name: str, files: list[str]) -> None:
    """A workspace that was made before a pattern was added still has its matches."""
    matches = patterns.matcher(context.settings.hide)
    if exposed := [path for path in files if matches(path, False)][:5]:
        removal = messages.command(context, context.sandbox, "--workspace", name, "run", "rm", *exposed)
        raise AiboxError(
            f"{name} was made before `hide` matched {one_line(', '.join(exposed))}, and still has that",
            f"Nothing was run. To delete it there: AIBOX_HIDE='!*' {one_line(removal)}",
        )


def protected(context: Context) -> Skip:
    """The paths of the real folder that a workspace's work must not change."""
    settings, path = context.settings, context.project.path
    kept = [os.path.normpath(f"{path}/{name}") for name in (*settings.read_only, *settings.private)]
    if (found := repository.admit(context, context.project).repository) and found.common.is_relative_to(path):
        kept.append(str(found.common))  # a `.git` file can give it any name
    matches = patterns.matcher(settings.hide)
    return lambda name, is_folder: beneath(f"{path}/{name}", kept) or matches(name, is_folder)
