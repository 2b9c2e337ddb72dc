"""Merge files into a draft without overwriting any, and move projects to their new paths.

A move changes the working directory that each agent has recorded, and never the text of a conversation.
"""

import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Protocol

from aibox.agents.inside.hooks import agent_modules
from aibox.backup.inside.draft import Draft, Maps, Moved, entries, is_file, is_folder, owner_of
from aibox.core.errors import AiboxError
from aibox.core.walk import require_shallow
from aibox.store import layout
from aibox.store.inside import swap

# Adds a file to the one of that name in the draft, and says whether that changed it. None if it cannot.
Combine = Callable[[Draft, Path, str], bool | None]
ANY_HOME = r"projects/[^/]+/home/"


def put(draft: Draft, source: Path, name: str) -> bool:
    """Move `source` to `name`, or beside it if another file is there. Returns whether anything was added."""
    parent = draft.folder(name.rpartition("/")[0])
    target = draft.edit(name)
    if not os.path.lexists(target):
        swap.move(source, target)
        draft.hand_over(target, owner_of(parent))
        draft.touch(name)
        return True
    if is_folder(source) and is_folder(target):
        require_shallow(name)
        source.chmod(0o700)
        with _writable(target):
            added = [put(draft, inner, f"{name}/{inner.name}") for inner in entries(source)]
        source.rmdir()
        return any(added)
    digest = _digest(source)
    if digest == _digest(target):
        draft.report.identical += 1
        source.unlink()
        return False
    combine = _combiner(name)
    if combine and is_file(source) and is_file(target) and (grew := combine(draft, source, name)) is not None:
        source.unlink()
        return grew
    # Named for its content, so that a second run finds it there.
    short = os.fsdecode(os.fsencode(target.name)[:200])
    beside = f"{name.removesuffix(target.name)}{short}.aibox-{digest[:8]}"
    if was_added := put(draft, source, beside):
        draft.report.both_kept.append((name, beside))
    return was_added


def _combiner(name: str) -> Combine | None:
    combiners = (pair for mover in movers() for pair in mover.COMBINED.items())
    return next((combine for pattern, combine in combiners if re.fullmatch(pattern, name)), None)


def _digest(path: Path) -> str:
    if is_file(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    link = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
    return hashlib.blake2s(b"%o %s" % (stat.S_IFMT(path.lstat().st_mode), link)).hexdigest()


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    mode = folder.stat().st_mode
    folder.chmod(mode | stat.S_IRWXU)
    yield
    folder.chmod(mode)


class Mover(Protocol):
    COMBINED: Mapping[str, Combine]  # by a pattern of names in the store

    def follow(self, draft: Draft, home: str, old: str, maps: Maps) -> None:
        """Map the paths that the agent has recorded in a home of the project `old`."""


@cache
def movers() -> list[Mover]:
    return list(agent_modules("mover").values())


def move_projects(draft: Draft, maps: Maps) -> None:
    known = draft.projects()
    moves = {old: new for old in known if (new := maps.apply(old)) != old}
    for new, count in Counter(moves.values()).items():
        if count > 1:
            olds = " and ".join(old for old in moves if moves[old] == new)
            raise AiboxError(f"the maps collide: {olds} would both become {new}", "Nothing was changed.")
    # With /a/b=/a, the project /a/b must move before /a/b/b takes its path.
    for old in sorted(moves, key=len):
        project = layout.project(old)
        for sandbox in [draft.edit(project), *entries(draft.edit(f"{project}/workspaces"))]:
            if is_folder(sandbox) and is_folder(sandbox / "home"):
                home = str((sandbox / "home").relative_to(draft.new))
                for mover in movers():
                    mover.follow(draft, home, old, maps)
        draft.report.moved.append(Moved(old, moves[old], merged=_move_project(draft, old, moves[old])))


def _move_project(draft: Draft, old: str, new: str) -> bool:
    """Returns whether the new path had a project, which now holds both."""
    source, target = draft.edit(layout.project(old)), draft.edit(layout.project(new))
    draft.touch(layout.project(old))
    if merged := os.path.lexists(target) and target != source:
        _require_mergeable(draft, old, new)
        (source / layout.PATH_FILE).unlink()
        put(draft, source, layout.project(new))
    else:
        source.rename(target)
    draft.write(f"{layout.project(new)}/{layout.PATH_FILE}", [os.fsencode(new)], mode=0o644)
    return merged


def _require_mergeable(draft: Draft, old: str, new: str) -> None:
    if new not in draft.projects():
        raise AiboxError(
            f"{new} has the same short hash as another project", "Nothing was changed. Rename it."
        )
    names = [{it.name for it in entries(draft.edit(f"{layout.project(it)}/workspaces"))} for it in (old, new)]
    if both := sorted(names[0] & names[1]):
        raise AiboxError(
            f"{old} and {new} both have a workspace named {both[0]}",
            f"Nothing was changed. Apply or drop the one of {new} first.",
        )
