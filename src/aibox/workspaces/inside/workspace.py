"""A workspace in the store: its folders, its lock, and its base.

The base is what its files and refs were when it was made, or when its work was last applied. `base.json`
lists the entries, and `base.pack` holds their contents end to end. The pack only grows, and the list is
replaced atomically, so a kill leaves the old base whole. No sandbox can reach either. The first `apply`
keeps the list that it replaces as `snapshot.json`, so that its work can be applied again.
"""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import BinaryIO, NamedTuple

from aibox.core import inside
from aibox.core.errors import AiboxError, NotFound
from aibox.core.files import remove_tree, write_whole
from aibox.core.names import hash6
from aibox.core.tree import Entry, body_or_digest
from aibox.store import layout
from aibox.store.inside.locks import opened
from aibox.store.inside.projects import path_of

# The parts of a snapshot. The last two exist only where they lie outside the project.
TREE = "tree"  # the project
GIT = "git"  # its repository's git folder
REPO = "repo"  # the rest of its repository's files
PARTS_FILE = "parts.json"
HOME = "home"

# An empty folder in the place of one of these would hide what the sandbox needs.
_SYSTEM_FOLDERS = ("/", "/home", "/var", "/tmp", "/var/tmp")
_SYSTEM_TREES = ("/usr", "/etc", "/opt", "/nix", "/run", "/var/lib", inside.HOME)

_BASE_FILE, _PACK_FILE, _SNAPSHOT_FILE = "base.json", "base.pack", "snapshot.json"


@dataclass(frozen=True)
class Workspace:
    root: Path
    path: str  # the project's
    name: str

    @cached_property
    def folder(self) -> Path:
        return self.root / layout.sandbox(self.path, self.name)

    @cached_property
    def tree(self) -> Path:
        return self.folder / TREE

    @property
    def state(self) -> Path:
        return self.root / layout.state(self.path, self.name)

    @property
    def exists(self) -> bool:
        return path_of(self.root / layout.project(self.path)) == self.path and self.tree.is_dir()

    @cached_property
    def parts(self) -> dict[str, str]:
        """Where the sandbox sees each part. They are saved relative to the project, which may move."""
        try:
            saved = json.loads((self.state / PARTS_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            saved = {TREE: "."}
        return {part: os.path.normpath(os.path.join(self.path, place)) for part, place in saved.items()}

    @cached_property
    def scratch_places(self) -> dict[str, str]:
        """The other writable folders, each with its path in the sandbox. An older aibox made none."""
        places = {layout.TMP: "/tmp", layout.VAR_TMP: "/var/tmp"}
        above = Path(self.parts.get(REPO, self.path)).parent
        taken = (*_SYSTEM_TREES, *self.parts.values())
        if str(above) not in _SYSTEM_FOLDERS and not any(map(above.is_relative_to, taken)):
            places[layout.AROUND] = str(above)
        return places if (self.folder / layout.TMP).is_dir() else {}

    @property
    def surroundings(self) -> dict[str, str]:
        """As `parts`, for the folders outside the project: the home and the scratch folders."""
        return {HOME: inside.HOME, **self.scratch_places}

    def seen(self, located: str) -> str:
        """The reverse of `locate`."""
        part, slash, rest = located.partition("/")
        return (self.parts | self.surroundings)[part] + slash + rest

    def shown(self, located: str) -> str:
        """A path as the user writes it, and as `aibox cp` takes it."""
        part, _, rest = located.partition("/")
        return rest if part == TREE else f"~/{rest}" if part == HOME else self.seen(located)

    def locate(self, seen: str) -> str | None:
        """Turn a path as the sandbox sees it into one relative to `folder`."""
        path = Path(os.path.normpath(seen))
        for part, place in sorted((self.surroundings | self.parts).items(), key=lambda item: -len(item[1])):
            if path.is_relative_to(place):
                return str(part / path.relative_to(place))
        return None

    def scratch(self) -> Path:
        """A new temporary folder on the store's disk. It is deleted when the workspace is unlocked."""
        self._scratches.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(mkdtemp(dir=self._scratches))

    @property
    def _scratches(self) -> Path:
        return self.root / layout.CACHE / "work" / f"{hash6(self.path)}-{self.name}"


@contextmanager
def locked(root: Path, path: str, name: str, *, new: bool = False) -> Iterator[Workspace]:
    """Keep other jobs off a workspace, and clear what a killed one left. With `new`, it need not exist."""
    with opened(root):
        workspace = Workspace(root, path, name)
        scratches = workspace._scratches
        scratches.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{scratches}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            remove_tree(scratches)
            if not (new or workspace.exists):
                raise NotFound(f"this project has no workspace {name}")
            try:
                yield workspace
            finally:
                remove_tree(scratches)


def names(root: Path, path: str) -> list[str]:
    trees = (root / layout.project(path)).glob(f"workspaces/[!.]*/{TREE}")
    return sorted(tree.parent.name for tree in trees if Workspace(root, path, tree.parent.name).exists)


def fingerprint(entry: Entry | None) -> str:
    return f"{entry.kind}{entry.mode:o}:{hashlib.sha256(body_or_digest(entry)).hexdigest()}" if entry else ""


class BaseEntry(NamedTuple):
    kind: str
    mode: int
    offset: int
    length: int
    inode: int  # with `ctime_ns`, this proves a file unchanged without reading it
    ctime_ns: int


_UNKNOWN = BaseEntry("?", 0, 0, 0, 0, 0)  # differs from every entry


@dataclass
class Base:
    folder: Path
    entries: dict[str, BaseEntry] = field(default_factory=dict)
    tips: dict[str, list[str]] = field(default_factory=dict)  # by repository: commits that are not new
    taken_tips: list[str] = field(default_factory=list)  # commits that went to a branch
    taken_files: dict[str, str] = field(default_factory=dict)  # fingerprints of what went with them
    excludes: str = ""  # the user's global gitignore
    private: list[str] = field(default_factory=list)  # folders that the real project never shares
    applied: bool = False  # whether an `apply` has changed it since the snapshot
    made_ns: int = 0  # by the clock of the file system

    @classmethod
    def load(cls, folder: Path, name: str = _BASE_FILE) -> "Base":
        try:
            saved = json.loads((folder / name).read_bytes())
            saved["entries"] = {path: BaseEntry(*known) for path, known in saved["entries"].items()}
            return cls(folder, **saved)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise AiboxError(
                "the record of the workspace's snapshot is missing or damaged",
                "Its files are untouched: `aibox --workspace NAME shell` reaches them.",
            ) from None

    def save(self, name: str = _BASE_FILE) -> None:
        saved = {key: value for key, value in vars(self).items() if key != "folder"}
        write_whole(self.folder / name, json.dumps(saved, separators=(",", ":")).encode())

    def snapshot(self) -> "Base":
        """The base as it was before any `apply`."""
        if (self.folder / _SNAPSHOT_FILE).exists():
            return Base.load(self.folder, _SNAPSHOT_FILE)
        # An older aibox kept no such list, so the earlier versions of applied entries (no ctime) are unknown.
        entries = {path: known if known.ctime_ns else _UNKNOWN for path, known in self.entries.items()}
        return replace(self, entries=entries)

    def keep_snapshot(self) -> None:
        if not (self.folder / _SNAPSHOT_FILE).exists():
            self.snapshot().save(_SNAPSHOT_FILE)

    def is_unchanged(self, known: BaseEntry, info: os.stat_result) -> bool:
        # A file from the snapshot's last clock tick could have been changed within that same tick.
        return info.st_ino == known.inode and info.st_ctime_ns == known.ctime_ns < self.made_ns

    def read(self, paths: Iterable[str]) -> Iterator[Entry]:
        """The entries, each with its `body_or_digest`."""
        with (self.folder / _PACK_FILE).open("rb") as pack:
            for path in paths:
                known = self.entries[path]
                data = os.pread(pack.fileno(), known.length, known.offset)
                yield Entry(path, known.kind, known.mode, 0, len(data), (data,))

    @contextmanager
    def appending(self) -> Iterator[BinaryIO]:
        with (self.folder / _PACK_FILE).open("ab", buffering=1 << 20) as pack:
            yield pack

    def add(self, pack: BinaryIO, path: str, entry: Entry, info: os.stat_result | None = None) -> None:
        data = body_or_digest(entry)
        stamp = (info.st_ino, info.st_ctime_ns) if info else (0, 0)
        self.entries[path] = BaseEntry(entry.kind, entry.mode, pack.tell(), len(data), *stamp)
        pack.write(data)

    def take_unchanged(self, pack: BinaryIO, other: "Base", found: Mapping[str, os.stat_result]) -> None:
        """Add the entries that came from another workspace, without reading their files."""
        with (other.folder / _PACK_FILE).open("rb") as source:
            for path, known in other.entries.items():
                if path not in self.entries and path in found and other.is_unchanged(known, found[path]):
                    kind, mode, offset, *rest = known
                    self.entries[path] = BaseEntry(kind, mode, pack.tell(), *rest)
                    pack.write(os.pread(source.fileno(), known.length, offset))
