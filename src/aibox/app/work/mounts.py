"""The project's part of a Plan: the real folder and its repository, or a workspace's copies of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from aibox.access import repository
from aibox.context import Context
from aibox.core import inside
from aibox.core.files import beneath
from aibox.core.names import Sandbox
from aibox.core.plan import Mount, mask
from aibox.guest.work.workspace import REPO
from aibox.host.work.snapshot import parts_of
from aibox.store import layout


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
