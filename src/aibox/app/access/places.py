"""`read_only` and `private`: paths of the project that get a mount of their own."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from aibox.core.errors import AiboxError
from aibox.core.files import beneath, folder_beneath
from aibox.core.plan import Mount, Plan
from aibox.host import repository
from aibox.store import layout


def read_only(names: Sequence[str], project: str, own: list[str]) -> tuple[list[Mount], list[str]]:
    """The mounts, and the paths that do not exist. A mount over one of those would have to make it."""
    paths = [_without_links("read_only", _locate(name, project, own)) for name in names]
    present = [path for path in paths if os.path.exists(path)]
    return [Mount(path, path, "ro") for path in present], [path for path in paths if path not in present]


def private(names: Sequence[str], project: str) -> list[Mount]:
    mounts = []
    for name in names:
        path = Path(_without_links("private", Path(project, name)))
        if blocker := next(
            (part for part in (path, *path.parents) if part.exists() and not part.is_dir()), None
        ):
            raise AiboxError(
                f"private: {blocker} is not a folder", "Nothing was run. To keep a file out, use `hide`."
            )
        # One flat name each, since no slice of the store may be inside another.
        mounts.append(
            Mount(f"{layout.private(project)}/{quote(name, safe='')}", str(path), "rw", stored=True)
        )
    return mounts


def make_mount_points(plan: Plan) -> None:
    """A private folder needs one in the project, and Docker would make it as root."""
    project = Path(plan.sandbox.project.path)
    for mount in plan.mounts:
        if mount.stored and beneath(mount.source, [layout.private(str(project))]):
            with folder_beneath(project, os.path.relpath(mount.target, project), make=True):
                pass


def _locate(name: str, project: str, own: list[str]) -> Path:
    """In a linked worktree or a subfolder, `.git/hooks` means the repository's."""
    if Path(name).is_relative_to(".git") and not os.path.isdir(f"{project}/.git"):
        with suppress(repository.Doubtful):
            if (found := repository.find(Path(project))) and beneath(str(found.common), own):
                return found.common / Path(name).relative_to(".git")
    return Path(project, name)


def _without_links(setting: str, path: Path) -> str:
    """A sandbox can point a link anywhere, and the mount would follow it on the host."""
    if link := next(filter(os.path.islink, (path, *path.parents)), None):
        raise AiboxError(
            f"{setting}: {link} is a link, which the sandbox could replace",
            f"Nothing was run. In `{setting}`, name the real path in the project, or else remove the link.",
        )
    return str(path)
