"""A draft of the store, built beside it, with the `--map` rules and JSON helpers that migrations use on it.

A part is brought into the draft, as hard links, when it is first edited. So it can be rearranged safely with
plain renames, as long as no file is ever written in place.
"""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import permutations
from pathlib import Path, PurePosixPath

from aibox.agents.inside.transcripts import Json, fields
from aibox.backup.inside.archive import Unpacker
from aibox.backup.inside.manifest import project_at
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.walk import Entry, open_entry, walk_only
from aibox.store import layout
from aibox.store.inside import swap

_SLICE = re.compile(r"shared/[^/]+|projects/[^/]+/home")


@dataclass(frozen=True)
class Moved:
    old: str
    new: str
    merged: bool  # the new path had a project already


@dataclass
class Report:
    changed: list[str] = field(default_factory=list)  # parts of the store
    conversations: dict[str, int] = field(default_factory=dict)  # new ones, by project
    moved: list[Moved] = field(default_factory=list)
    identical: int = 0
    both_kept: list[tuple[str, str]] = field(default_factory=list)  # the file that stays, and the other
    left: list[str] = field(default_factory=list)  # kept in the store, where no sandbox sees it


class Draft:
    def __init__(self, root: Path, new: Path) -> None:
        """If `root` is `new`, as for an unpacked archive, it is edited in place."""
        new.mkdir(exist_ok=True)
        self.root = root
        self.new = new
        self.report = Report()
        self.owner = (os.geteuid(), os.getegid())  # of the slices that are made from now on
        self._unedited = set() if root == new else set(swap.parts(root))

    def parts(self) -> list[str]:
        return sorted({*self._unedited, *swap.parts(self.new)})

    def projects(self) -> list[str]:
        found = (project_at(self._top(part), part) for part in self.parts())
        return [path for path in found if path]

    def peek(self, name: str) -> Path:
        """Where to read a path of the draft."""
        return self._top(swap.part_of(name)) / name

    def edit(self, name: str) -> Path:
        """Where to change a path of the draft. The caller then calls `touch`."""
        if (part := swap.part_of(name)) in self._unedited:
            self._unedited.remove(part)
            with Unpacker(self.new) as unpacker:
                for entry in walk_only(self.root, part):
                    unpacker.share(entry)
        return self.new / name

    def touch(self, name: str) -> None:
        """Record that a path's part has changed."""
        if (part := swap.part_of(name)) not in self.report.changed:
            self.report.changed.append(part)

    def home(self, path: str) -> str | None:
        """A project's home, made if need be. None if its folder in the store is taken by something else."""
        part = layout.project(path)
        if not os.path.lexists(self.peek(part)):
            self.folder(part)
            self.write(f"{part}/{layout.PATH_FILE}", [os.fsencode(path)], mode=0o644)
        elif project_at(self._top(part), part) != path:
            return None
        self.folder(layout.home(path))
        return layout.home(path)

    def folder(self, name: str) -> Path:
        """Make a real folder. A link or a file that a sandbox put there is renamed aside."""
        if not name:
            return self.new
        parent = self.folder(name.rpartition("/")[0])
        folder = self.edit(name)
        if os.path.lexists(folder) and not is_folder(folder):
            self.report.both_kept.append((name, self.set_aside(name)))
        if not is_folder(folder):
            folder.mkdir()
            _own(folder, self.owner if _SLICE.fullmatch(name) else owner_of(parent))
            if name not in swap.GROUPS:
                self.touch(name)
        return folder

    def set_aside(self, name: str) -> str:
        aside = name + ".aibox-old"
        while os.path.lexists(self.peek(aside)):
            aside += "~"
        self.edit(name).rename(self.edit(aside))
        self.touch(name)
        self.touch(aside)
        return aside

    def write(
        self, name: str, chunks: Iterable[bytes], mode: int = 0o600, mtime_ns: int | None = None
    ) -> None:
        parent = self.folder(name.rpartition("/")[0])
        file = self.scratch(chunks, mode, mtime_ns)
        _own(file, owner_of(parent))
        file.replace(self.edit(name))
        self.touch(name)

    def rewrite(self, file: Path, chunks: Iterable[bytes]) -> None:
        """Replace a file's contents. It keeps its mode, owner and time, by which conversations are sorted."""
        info = file.stat()
        new = self.scratch(chunks, stat.S_IMODE(info.st_mode), info.st_mtime_ns)
        _own(new, owner_of(file))
        new.replace(file)

    def scratch(self, chunks: Iterable[bytes], mode: int = 0o600, mtime_ns: int | None = None) -> Path:
        """A file outside the draft, to be moved into it."""
        handle, name = tempfile.mkstemp(dir=self.new.parent)
        with open(handle, "wb") as file:
            file.writelines(chunks)
        os.chmod(name, mode)
        if mtime_ns is not None:
            os.utime(name, ns=(mtime_ns, mtime_ns))
        return Path(name)

    def hand_over(self, path: Path, owner: tuple[int, int]) -> None:
        """Give a tree to the owner of the home that it has joined."""
        if os.geteuid() != 0 or owner_of(path)[0] == owner[0]:
            return
        for entry in walk_only(path.parent, path.name):
            if entry.info.st_nlink > 1:
                self._unshare(entry)
            os.chown(entry.name, *owner, dir_fd=entry.parent, follow_symlinks=False)

    def _unshare(self, entry: Entry) -> None:
        """Replace a hard link with a copy. Its other name is in the store, which must not change yet."""
        info = entry.info
        if stat.S_ISREG(info.st_mode):
            with open(open_entry(entry), "rb") as file:
                copy = self.scratch(iter(partial(file.read, 1 << 20), b""), stat.S_IMODE(info.st_mode))
        elif stat.S_ISLNK(info.st_mode):
            (copy := self.scratch([])).unlink()
            copy.symlink_to(os.readlink(entry.name, dir_fd=entry.parent))
        else:
            return
        os.utime(copy, ns=(info.st_atime_ns, info.st_mtime_ns), follow_symlinks=False)
        os.replace(copy, entry.name, dst_dir_fd=entry.parent)

    def _top(self, part: str) -> Path:
        return self.root if part in self._unedited else self.new


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(_mode(path))


def is_file(path: Path) -> bool:
    return stat.S_ISREG(_mode(path))


def entries(folder: Path) -> list[Path]:
    """A folder's entries. Empty for anything else, a link to a folder included."""
    return sorted(folder.iterdir()) if is_folder(folder) else []


def owner_of(path: Path) -> tuple[int, int]:
    info = path.lstat()
    return info.st_uid, info.st_gid


def _mode(path: Path) -> int:
    try:
        return path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _own(path: Path, owner: tuple[int, int]) -> None:
    if os.geteuid() == 0:
        os.chown(path, *owner, follow_symlinks=False)


def read_json(file: Path) -> Json | None:
    """None for whatever is not a plain file with an object in it."""
    try:
        content = json.loads(file.read_bytes()) if is_file(file) else None
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def parse_line(line: bytes) -> Json:
    try:
        return fields(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def as_json(content: Json) -> list[bytes]:
    return [json.dumps(content, indent=2).encode(), b"\n"]


def lines_of(file: Path) -> list[bytes]:
    return [line + b"\n" for line in file.read_bytes().split(b"\n") if line] if is_file(file) else []


def combine_lines(draft: Draft, source: Path, name: str) -> bool:
    """Add the lines that a history lacks, in order of time."""
    ours = lines_of(draft.edit(name))
    known = set(ours)
    if added := [line for line in lines_of(source) if line not in known]:
        draft.write(name, sorted(added + ours, key=_time_of))
    return bool(added)


def _time_of(line: bytes) -> float:
    record = parse_line(line)
    time = record.get("timestamp", record.get("ts"))
    return time if isinstance(time, int | float) else 0


@dataclass(frozen=True)
class Maps:
    pairs: tuple[tuple[str, str], ...] = ()  # the longest OLD first

    @classmethod
    def of(cls, pairs: Iterable[Sequence[str]]) -> "Maps":
        """Refuse maps that do nothing, that disagree, or that a second run would apply once more."""
        unique = sorted({(old, new) for old, new in pairs}, key=lambda pair: (-len(pair[0]), pair))
        for old, new in unique:
            if old == new:
                raise AiboxError(f"--map {old}={new} maps a path to itself", "OLD and NEW must differ.")
        for (old, new), (other_old, other_new) in permutations(unique, 2):
            if old == other_old or new == other_new or beneath(new, [other_old]) or beneath(other_old, [new]):
                raise AiboxError(
                    f"--map {old}={new} and --map {other_old}={other_new} collide",
                    "Give each path one new place, and each new place one path. "
                    "To chain two moves, run the command twice.",
                )
        return cls(tuple(unique))

    def apply(self, path: str) -> str:
        for old, new in self.pairs:
            if beneath(path, [old]):
                # After /code=/code/work, what is in /code/work is mapped already.
                arrived = beneath(new, [old]) and beneath(path, [new])
                return path if arrived else str(new / PurePosixPath(path).relative_to(old))
        return path

    def rewrite(self, line: bytes, key: str) -> bytes:
        """Map each value of `key` in a line of JSON, and leave every other byte as it is."""

        def replace(match: re.Match[bytes]) -> bytes:
            path = decode(match[2])
            if path is None or (mapped := self.apply(path)) == path:
                return match[0]
            return match[1] + json.dumps(mapped, ensure_ascii=False).encode(errors="backslashreplace")

        return json_field(key).sub(replace, line) if self.pairs else line


def json_field(key: str) -> re.Pattern[bytes]:
    """Finds a key with a string for its value, which is quicker than parsing lines of many megabytes."""
    return re.compile(rb'("%s": ?)("(?:[^"\\]|\\.)*+")' % key.encode())


def decode(literal: bytes) -> str | None:
    try:
        return str(json.loads(literal))
    except ValueError:
        return None
