"""`hide`: find what the patterns match, and mask it."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from aibox.config.patterns import Matcher, matcher
from aibox.core import plan
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.plan import Mount
from aibox.core.text import one_line
from aibox.core.walk import require_shallow
from aibox.host import repository

_SHOWN = 5


@dataclass
class Hidden:
    masks: list[Mount] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)  # a change in one of these could bring a new match


def scan(patterns: Sequence[str], project: str, own: list[str], skip: list[str]) -> Hidden:
    """Look through the project, and through the rest of its repository if that is among `own`."""
    if not patterns:
        return Hidden()
    matches, found = matcher(patterns), Hidden()
    checkouts, hidden = [project], set()
    found.inputs.append(min((part for part in own if beneath(project, [part])), key=len))
    for folder in found.inputs:
        prefix = _relative(folder, project)
        for entry in _entries(folder):
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name == ".git":
                checkouts.append(folder)
            elif entry.path in skip:
                continue
            elif is_folder and beneath(project, [entry.path]):
                found.inputs.append(entry.path)
            elif matches(prefix + entry.name, is_folder or (entry.is_symlink() and os.path.isdir(entry))):
                # A link cannot be masked, so what it leads to is, if the sandbox has that.
                if beneath(real := os.path.realpath(entry.path), own) and os.path.exists(real):
                    hidden.add(real)
            elif is_folder and not os.access(entry.path, os.R_OK | os.X_OK):
                hidden.add(entry.path)  # it may hold a match, and a sandbox can change its mode
            elif is_folder:
                require_shallow(prefix + entry.name, project)
                found.inputs.append(entry.path)
    hidden = {path for path in hidden if not any(beneath(part, [path]) for part in own)}
    found.inputs += refuse_tracked(patterns, project, own, checkouts, hidden)
    found.masks = [plan.mask(path, folder=os.path.isdir(path)) for path in sorted(hidden)]
    return found


def refuse_tracked(
    patterns: Sequence[str],
    project: str,
    own: list[str],
    checkouts: Sequence[str] = (),
    masked: set[str] | None = None,
) -> list[str]:
    """Git would show a tracked match anyway, and commit it as emptied. Returns the indexes that were read."""
    matches, indexes, exposed = matcher(patterns), [], []
    for found in _repositories([project, *checkouts] if patterns else [], own):
        indexes.append(str(found.own / "index"))
        for name in repository.tracked_files(found):
            path = f"{found.top}/{name}"
            relative = (
                path[len(project) + 1 :] if beneath(path, [project]) else os.path.relpath(path, project)
            )
            if matches(relative, False) or path in (masked or ()):
                exposed.append(relative)
    if exposed:
        more = f" and {len(exposed) - _SHOWN} more" * (len(exposed) > _SHOWN)
        lines = dict.fromkeys(line for path in exposed[:_SHOWN] for line in _exceptions(path, matches))
        raise AiboxError(
            f"hide: git tracks {', '.join(map(one_line, exposed[:_SHOWN]))}{more}, "
            "and what is in git cannot be hidden",
            f"Nothing was run. Add to the end of `hide`: {json.dumps([*lines], ensure_ascii=False)[1:-1]}\n"
            "If it is a secret, untrack it with `git rm --cached` and change it, since old commits keep it.",
        )
    return indexes


def tracked_in(folders: list[str], project: str, own: list[str]) -> list[str]:
    """Those of the folders that hold files which git tracks."""
    found = _repositories([project] if folders else [], own)
    paths = [f"{one.top}/{name}" for one in found for name in repository.tracked_files(one)]
    return [folder for folder in folders if any(path.startswith(f"{folder}/") for path in paths)]


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []  # a live program deletes as we look


def _relative(folder: str, project: str) -> str:
    """What goes before the names in a folder. Outside the project, only patterns with no slash can match."""
    if beneath(folder, [project]):
        return f"{folder}/"[len(project) + 1 :]
    return f"{os.path.relpath(folder, project)}/"


def _repositories(folders: list[str], own: list[str]) -> Iterator[repository.Repository]:
    """Those whose objects a sandbox can read."""
    seen = set()
    for folder in folders:
        with suppress(repository.Doubtful):
            found = repository.find(Path(folder))
            if found and found not in seen and beneath(str(found.common), own):
                seen.add(found)
                yield found


def _exceptions(path: str, matches: Matcher) -> Iterator[str]:
    """The patterns that uncover one file. As in git, a hidden folder has to be opened first."""
    if path.startswith("../"):
        yield f"!{_literal(os.path.basename(path))}"
        return
    for folder in reversed(PurePosixPath(path).parents[:-1]):
        if matches(str(folder), True):
            yield from (f"!/{_literal(str(folder))}/", f"/{_literal(str(folder))}/*")
    yield f"!{_literal(path)}"


def _literal(path: str) -> str:
    return re.sub(r"[][*?\\]| $", r"\\\g<0>", path)
