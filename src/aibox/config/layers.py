"""Merge layers of settings, keep track of where each value comes from, and work out what is inherited."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from aibox.config.model import DEFAULTS, INHERITED, Values, checked
from aibox.config.patterns import matcher
from aibox.core.plan import NETS

CUMULATIVE = ("hide", "read_only", "deny_hosts")  # these lists add up over all layers

_INHERITED_UNCHANGED = ("net", "logins", "connectors", "inject_keys", "deny_hosts", "allow_hosts")
# The entries that cover a whole project, which is itself in a hidden or read-only folder.
WHOLE_PROJECT = {"hide": "/*", "read_only": "."}


class Layers:
    def __init__(self) -> None:
        self.values: Values = {}
        self.origins: dict[str, list[str]] = {}

    def override(self, origin: str, layer: Values) -> None:
        """The new layer wins, except in the lists and tables that add up."""
        for key, value in layer.items():
            self._put(key, value, [origin])

    def narrow(self, origin: str, layer: Values) -> None:
        """The new layer wins only where it allows less."""
        for key, value in layer.items():
            self._narrow(key, value, [origin])

    def narrow_by(self, other: "Layers") -> None:
        for key, value in other.values.items():
            self._narrow(key, value, other.origins[key])

    def get(self, key: str) -> Any:
        return _validated(key, self.values[key]) if key in self.values else DEFAULTS[key]

    def _put(self, key: str, value: Any, origins: list[str]) -> None:
        old = self.values.get(key)
        if old and key in CUMULATIVE:
            # Of two equal patterns the later one counts, as a `!` may stand between them.
            value = [*(item for item in old if item not in value), *value]
            origins = [*dict.fromkeys([*self.origins[key], *origins])]
        elif old and key == "allow_hosts" and INHERITED in value:
            value = [*dict.fromkeys([*old, *(item for item in value if item != INHERITED)])]
            origins = [*dict.fromkeys([*self.origins[key], *origins])]
        elif old and isinstance(value, dict):
            value = old | value
        elif old and isinstance(value, list) and origins[0].startswith("--"):
            value = [*dict.fromkeys([*old, *value])]
        self.values[key], self.origins[key] = value, origins

    def _narrow(self, key: str, value: Any, origins: list[str]) -> None:
        if key in CUMULATIVE:
            self._put(key, value, origins)
        elif (narrower := _narrower(key, self.get(key), _validated(key, value))) != self.get(key):
            self._put(key, narrower, origins)


def _narrower(key: str, old: Any, new: Any) -> Any:
    if key == "net":
        return min(old, new, key=NETS.index)
    if key == "inject_keys":
        return old or new
    if key == "connectors":
        return old and new
    return tuple(item for item in old if item in new)


def _validated(key: str, value: Any) -> Any:
    return checked({key: value})[key]


@dataclass(frozen=True)
class ProjectTable:
    origin: str
    values: Values
    below: PurePosixPath  # the project's place in the table's folder


def inherited_restrictions(
    table: ProjectTable, nearer: list[ProjectTable], *, trusted: bool = True
) -> Values:
    """The table's restrictions, with paths relative to the project. `nearer` ends with its own table."""
    values, below = table.values, table.below
    hide = [pattern for pattern in values.get("hide", ()) if trusted or not pattern.startswith("!")]
    entries = {
        "hide": [new for pattern in hide for new in _rebased_patterns(pattern, below.parts)],
        "read_only": [new for path in values.get("read_only", ()) for new in _rebased_paths(path, below)],
    }
    for key, whole in WHOLE_PROJECT.items():
        # A table for the covered folder opens it, by having a list of its own.
        if _covers(key, values, below) and not any(
            key in other.values and _covers(key, values, _between(below, other.below)) for other in nearer
        ):
            entries[key].append(whole)
            if key == "hide":  # the repository would show what lies beside the project in that folder
                above = enumerate(below.parents, 1)
                entries[key] += [f"/{'../' * up}*" for up, folder in above if _covers(key, values, folder)]
    kept = {key: values[key] for key in _INHERITED_UNCHANGED if key in values}
    return kept | {key: found for key, found in entries.items() if found}


def _covers(key: str, values: Values, folder: PurePosixPath) -> bool:
    if key == "hide":
        return bool(folder.parts) and matcher(values.get(key, ()))(str(folder), True)
    return any(folder.is_relative_to(path) for path in values.get(key, ()))


def _between(far: PurePosixPath, near: PurePosixPath) -> PurePosixPath:
    """The relative path from one folder above the project to a nearer one."""
    return PurePosixPath(*far.parts[: len(far.parts) - len(near.parts)])


def _rebased_paths(text: str, below: PurePosixPath) -> Iterator[str]:
    """Paths outside the project need no entry: from a subfolder they are read-only anyway, except `.git`."""
    path = PurePosixPath(text)
    if path.parts[:1] == (".git",):
        yield text
    elif below in path.parents:
        yield str(path.relative_to(below))


def _rebased_patterns(pattern: str, steps: tuple[str, ...]) -> Iterator[str]:
    """A pattern with a slash counts from the top, so it is written anew for each folder on the way down."""
    sign, body = ("!", pattern[1:]) if pattern.startswith("!") else ("", pattern)
    if not steps or "/" not in body.rstrip("/ "):
        yield pattern
        return
    rests = [body.removeprefix("/")]
    for level, step in enumerate(steps):
        yield from (f"{sign}/{'../' * (len(steps) - level)}{rest}" for rest in rests)
        rests = list(dict.fromkeys(new for rest in rests for new in _pattern_within(rest, step)))
    yield from (f"{sign}/{rest}" for rest in rests)


def _pattern_within(pattern: str, folder: str) -> Iterator[str]:
    """What is left of a pattern within one folder."""
    first, _, rest = pattern.partition("/")
    if first == "**":
        yield pattern
        yield from _pattern_within(rest, folder) if rest else ()
    elif rest.strip() and (first.replace("\\", "") == folder or fnmatchcase(folder, first)):
        yield rest
