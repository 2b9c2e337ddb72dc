"""What is hidden from a project, or read-only in it, is so for the projects in its subfolders too."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any


def handed_down(table: Mapping[str, Any], folder: str, project: str) -> dict[str, list[str]]:
    """The entries of the table for `folder`, as they read from a project below it."""
    if PurePosixPath(folder) not in PurePosixPath(project).parents:
        return {}
    below = PurePosixPath(project).relative_to(folder)
    entries = {
        "hide": [new for pattern in table.get("hide", ()) for new in _patterns(pattern, below.parts)],
        "read_only": [new for path in table.get("read_only", ()) for new in _paths(path, below)],
    }
    return {key: found for key, found in entries.items() if found}


def _paths(text: str, below: PurePosixPath) -> Iterator[str]:
    """The rest of a checkout is read-only from a subfolder anyway, but for `.git`."""
    path = PurePosixPath(text)
    if path.parts[:1] == (".git",) and path.parts[1:]:
        yield text
    elif below in path.parents:
        yield str(path.relative_to(below))


def _patterns(pattern: str, steps: tuple[str, ...]) -> Iterator[str]:
    """A pattern with a slash counts from the top, so it is written anew for each folder on the way down."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if "/" not in body.rstrip("/ "):
        yield pattern
        return
    rests = [body.removeprefix("/")]
    for level, step in enumerate(steps):
        yield from (f"{sign}/{'../' * (len(steps) - level)}{rest}" for rest in rests)
        rests = list(dict.fromkeys(new for rest in rests for new in _inside(rest, step)))
    yield from (f"{sign}/{rest}" for rest in rests)


def _inside(pattern: str, folder: str) -> Iterator[str]:
    """What is left of a pattern within one folder. If it matches the folder itself, the user chose that."""
    first, _, rest = pattern.partition("/")
    if first == "**":
        yield pattern
        yield from _inside(rest, folder) if rest else ()
    elif rest.strip() and (first.replace("\\", "") == folder or fnmatchcase(folder, first)):
        yield rest
