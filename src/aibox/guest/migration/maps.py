"""`--map OLD=NEW`: which recorded paths become which."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import PurePosixPath

from aibox.core.errors import Refused


@dataclass(frozen=True)
class Maps:
    pairs: tuple[tuple[str, str], ...] = ()  # the longest OLD first

    @classmethod
    def of(cls, pairs: Iterable[Sequence[str]]) -> "Maps":
        """Refuse maps that do nothing, that disagree, or that a second run would apply once more."""
        unique = sorted({(old, new) for old, new in pairs}, key=lambda pair: (-len(pair[0]), pair))
        for old, new in unique:
            if old == new:
                raise Refused(f"--map {old}={new} maps a path to itself", "OLD and NEW must differ.")
        for (old, new), (other_old, other_new) in permutations(unique, 2):
            if old == other_old or new == other_new or within(new, other_old) or within(other_old, new):
                raise Refused(
                    f"--map {old}={new} and --map {other_old}={other_new} collide",
                    "Give each path one new place, and each new place one path. "
                    "To chain two moves, run the command twice.",
                )
        return cls(tuple(unique))

    def apply(self, path: str) -> str:
        for old, new in self.pairs:
            if within(path, old):
                # After /code=/code/work, what is in /code/work has arrived.
                arrived = within(new, old) and within(path, new)
                return path if arrived else str(new / PurePosixPath(path).relative_to(old))
        return path

    def rewrite(self, line: bytes, key: str) -> bytes:
        """Map each value of `key` in a line of JSON, and leave every other byte as it is."""

        def replace(match: re.Match[bytes]) -> bytes:
            path = decode(match[2])
            if path is None or (mapped := self.apply(path)) == path:
                return match[0]
            return match[1] + json.dumps(mapped, ensure_ascii=False).encode(errors="backslashreplace")

        return field(key).sub(replace, line) if self.pairs else line


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def field(key: str) -> re.Pattern[bytes]:
    """Finds a key with a string for its value, which is quicker than parsing lines of many megabytes."""
    return re.compile(rb'("%s": ?)("(?:[^"\\]|\\.)*+")' % key.encode())


def decode(literal: bytes) -> str | None:
    try:
        return str(json.loads(literal))
    except ValueError:
        return None
