"""What the tables of other folders mean for a project below them, or in one of their worktrees."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from aibox.config.layers import Values
from aibox.config.patterns import matcher

_AS_THEY_ARE = ("net", "logins", "inject_keys", "deny_hosts", "allow_hosts")
# The entries that cover a whole project, which is itself in a hidden or read-only folder.
WHOLE = {"hide": "/*", "read_only": "."}


@dataclass(frozen=True)
class ProjectTable:
    origin: str
    values: Values
    below: PurePosixPath  # the project's place in the table's folder


def handed_down(table: ProjectTable, nearer: list[ProjectTable], *, trusted: bool = True) -> Values:
    """The table's restrictions, as they read from the project. `nearer` ends with the project's own."""
    values, below = table.values, table.below
    hide = [pattern for pattern in values.get("hide", ()) if trusted or not pattern.startswith("!")]
    entries = {
        "hide": [new for pattern in hide for new in _patterns(pattern, below.parts)],
        "read_only": [new for path in values.get("read_only", ()) for new in _paths(path, below)],
    }
    for key, whole in WHOLE.items():
        # A table for the covered folder opens it, by having a list of its own.
        if _covers(key, values, below) and not any(
            key in other.values and _covers(key, values, _between(below, other.below)) for other in nearer
        ):
            entries[key].append(whole)
    kept = {key: values[key] for key in _AS_THEY_ARE if key in values}
    return kept | {key: found for key, found in entries.items() if found}


def _covers(key: str, values: Values, folder: PurePosixPath) -> bool:
    if key == "hide":
        return bool(folder.parts) and matcher(values.get(key, ()))(str(folder), True)
    return any(folder.is_relative_to(path) for path in values.get(key, ()))


def _between(far: PurePosixPath, near: PurePosixPath) -> PurePosixPath:
    """The way from one folder above the project to a nearer one."""
    return PurePosixPath(*far.parts[: len(far.parts) - len(near.parts)])


def _paths(text: str, below: PurePosixPath) -> Iterator[str]:
    """The rest of a checkout is read-only from a subfolder anyway, but for `.git`."""
    path = PurePosixPath(text)
    if path.parts[:1] == (".git",):
        yield text
    elif below in path.parents:
        yield str(path.relative_to(below))


def _patterns(pattern: str, steps: tuple[str, ...]) -> Iterator[str]:
    """A pattern with a slash counts from the top, so it is written anew for each folder on the way down."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if not steps or "/" not in body.rstrip("/ "):
        yield pattern
        return
    rests = [body.removeprefix("/")]
    for level, step in enumerate(steps):
        yield from (f"{sign}/{'../' * (len(steps) - level)}{rest}" for rest in rests)
        rests = list(dict.fromkeys(new for rest in rests for new in _inside(rest, step)))
    yield from (f"{sign}/{rest}" for rest in rests)


def _inside(pattern: str, folder: str) -> Iterator[str]:
    """What is left of a pattern within one folder."""
    first, _, rest = pattern.partition("/")
    if first == "**":
        yield pattern
        yield from _inside(rest, folder) if rest else ()
    elif rest.strip() and (first.replace("\\", "") == folder or fnmatchcase(folder, first)):
        yield rest
