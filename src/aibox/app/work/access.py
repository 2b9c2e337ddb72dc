"""What `hide`, `read_only` and `private` mean for a workspace, where no mount enforces them."""

import os
from pathlib import Path

from aibox.access import hide, planning, repository
from aibox.app.work import words
from aibox.config import patterns
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.names import Project
from aibox.core.text import one_line
from aibox.core.tree import Skip
from aibox.guest.work.workspace import GIT
from aibox.host.work.snapshot import Snapshot, parts_of


def snapshot(context: Context, path: str) -> Snapshot:
    """It shows what the main sandbox would: nothing that is hidden, and the store's private folders."""
    found = repository.admit(context, Project(path)).repository
    parts, private = parts_of(Path(path), found), planning.private_mounts(context.settings.private, path)
    # A link's target is hidden with it, and inner repositories must not track a match either.
    own, skip = [str(place) for place in parts.values()], [mount.target for mount in private]
    masked = {mask.target for mask in hide.scan(context.settings.hide, path, own, skip).masks}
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
        removal = words.command(context, context.sandbox, "--workspace", name, "run", "rm", *exposed)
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
