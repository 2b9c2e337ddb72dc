"""The base: what a workspace's files and refs were when it was made, or when its work was last taken.

`base.json` lists the entries, and `base.pack` holds their contents end to end. The pack only grows, and the
list is replaced in one step, so a kill leaves the old base whole. No sandbox can reach either.
The first `apply` keeps the list that it replaces as `snapshot.json`, so that its work can be applied again.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.git import joined, split
from aibox.core.tree import Entry
from aibox.workspaces.inside.checkouts import LIST_INDEX, Checkout

LARGE = 16 << 20
_LIST, _PACK, _SNAPSHOT = "base.json", "base.pack", "snapshot.json"

# Only tools write in these. docs/copies.md lists each set.
GENERATED = frozenset(
    """
    node_modules bower_components .pnpm-store .venv __pycache__ __pypackages__ .eggs .tox .nox
    .pytest_cache .mypy_cache .ruff_cache .hypothesis .gradle .next .nuxt .svelte-kit .astro .angular .turbo
    .vite .parcel-cache .nyc_output .dart_tool .stack-work .zig-cache
    """.split()  # noqa: SIM905
)
# People use these names too, so they count only where git ignores them.
DEPENDENCIES = frozenset(["vendor", "deps", "Pods", "venv", ".cache"])
OUTPUTS = frozenset(["build", "_build", ".build", "dist", "out", "target", "obj", "coverage", "htmlcov"])
AMBIGUOUS = DEPENDENCIES | OUTPUTS
_LISTED = GENERATED | AMBIGUOUS


def essence(entry: Entry) -> bytes:
    """What is kept and compared of an entry: its body, or for a large file a binary stand-in."""
    if entry.size <= LARGE:
        return b"".join(entry.body)
    digest = hashlib.sha256()
    for chunk in entry.body:
        digest.update(chunk)
    return b"\0large file, sha256 %s" % digest.hexdigest().encode()


def fingerprint(entry: Entry | None) -> str:
    return f"{entry.kind}{entry.mode:o}:{hashlib.sha256(essence(entry)).hexdigest()}" if entry else ""


class Known(NamedTuple):
    kind: str
    mode: int
    offset: int
    length: int
    inode: int  # with `ctime_ns`, this proves a file unchanged without reading it
    ctime_ns: int


_FORGOTTEN = Known("?", 0, 0, 0, 0, 0)  # differs from every entry


@dataclass
class Base:
    folder: Path
    entries: dict[str, Known] = field(default_factory=dict)
    tips: dict[str, list[str]] = field(default_factory=dict)  # by repository: commits that are no new work
    taken_tips: list[str] = field(default_factory=list)  # commits that went to a branch
    taken_files: dict[str, str] = field(default_factory=dict)  # fingerprints of what went with them
    excludes: str = ""  # the user's global gitignore
    private: list[str] = field(default_factory=list)  # folders that the real project never shares
    applied: bool = False  # whether an `apply` has moved it on from the snapshot
    made_ns: int = 0  # by the clock of the file system

    @classmethod
    def load(cls, folder: Path, name: str = _LIST) -> "Base":
        try:
            saved = json.loads((folder / name).read_bytes())
            saved["entries"] = {path: Known(*known) for path, known in saved["entries"].items()}
            return cls(folder, **saved)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise AiboxError(
                "the record of the workspace's snapshot is missing or damaged",
                "Its files are untouched: `aibox --workspace NAME shell` reaches them.",
            ) from None

    def save(self, name: str = _LIST) -> None:
        saved = {key: value for key, value in vars(self).items() if key != "folder"}
        write_whole(self.folder / name, json.dumps(saved, separators=(",", ":")).encode())

    def snapshot(self) -> "Base":
        """The base as it was before any `apply`."""
        if (self.folder / _SNAPSHOT).exists():
            return Base.load(self.folder, _SNAPSHOT)
        # With no such list, what the applied entries were before is not known. Only they have no stamp.
        entries = {path: known if known.ctime_ns else _FORGOTTEN for path, known in self.entries.items()}
        return replace(self, entries=entries)

    def keep_snapshot(self) -> None:
        if not (self.folder / _SNAPSHOT).exists():
            self.snapshot().save(_SNAPSHOT)

    def untouched(self, known: Known, info: os.stat_result) -> bool:
        # A file from the snapshot's last clock tick could have been changed within that same tick.
        return info.st_ino == known.inode and info.st_ctime_ns == known.ctime_ns < self.made_ns

    def read(self, paths: Iterable[str]) -> Iterator[Entry]:
        """Entries whose bodies are essences."""
        with (self.folder / _PACK).open("rb") as pack:
            for path in paths:
                known = self.entries[path]
                data = os.pread(pack.fileno(), known.length, known.offset)
                yield Entry(path, known.kind, known.mode, 0, len(data), (data,))

    @contextmanager
    def growing(self) -> Iterator[BinaryIO]:
        with (self.folder / _PACK).open("ab", buffering=1 << 20) as pack:
            yield pack

    def add(self, pack: BinaryIO, path: str, entry: Entry, info: os.stat_result | None = None) -> None:
        data = essence(entry)
        stamp = (info.st_ino, info.st_ctime_ns) if info else (0, 0)
        self.entries[path] = Known(entry.kind, entry.mode, pack.tell(), len(data), *stamp)
        pack.write(data)


def is_disposable(name: str) -> bool:
    return name in _LISTED or name.endswith(".egg-info")


def in_disposable(path: str) -> bool:
    """Whether a path has a listed name at any level."""
    return not _LISTED.isdisjoint(path.split("/")) or ".egg-info" in path


def is_generated(path: str) -> bool:
    return any(name in GENERATED or name.endswith(".egg-info") for name in path.split("/"))


class DisposableRules:
    """What one checkout tracks and ignores. Paths are relative to the project."""

    def __init__(self, checkout: Checkout, excludes: str) -> None:
        self._checkout = checkout
        self._excludes = excludes
        self._git = checkout.stand_in()
        above = checkout.from_top(checkout.place)
        listing = split(self._git.run(*LIST_INDEX))
        self.tracked = {checkout.place + path[len(above) :] for path in listing if path.startswith(above)}

    def ignored(self, paths: list[str], *, folders: bool = False) -> set[str]:
        if not paths:
            return set()
        self._checkout.add_rules(self._git, paths, self._excludes)
        asked = {f"./{self._checkout.from_top(path)}": path for path in paths}
        for name in asked if folders else ():
            (self._git.folder / name).mkdir(parents=True, exist_ok=True)
        answer = self._git.run("check-ignore", "--no-index", "-z", "--stdin", feed=joined(asked), ok=(0, 1))
        return {asked[name] for name in split(answer)}
