"""The versions of a changed path in the base, the workspace and the real folder, and git's diffs of them."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import IO

from aibox.core import git, tree
from aibox.core.disposable import is_disposable
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath
from aibox.core.git import is_git_name
from aibox.core.tree import LARGE_BYTES, NEW, OLD, body_or_digest
from aibox.core.walk import is_too_deep
from aibox.host import paths

_PART = re.compile(r"\.aibox-[0-9a-f]{12}\.(part|new|old)")  # the temporary names of steps.py
_CONTROLS = re.compile(rb"[\x01-\x08\x0b\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")
_GONE = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True)
class Version:
    kind: str
    mode: int
    digest: bytes  # of its `body_or_digest`
    file: Path = field(compare=False)  # holds its body

    @property
    def size(self) -> int:
        return self.file.stat().st_size

    def entry(self, path: str) -> tree.Entry:
        def body() -> Iterator[bytes]:
            with self.file.open("rb") as file:
                yield from iter(partial(file.read, tree.CHUNK), b"")

        return tree.Entry(path, self.kind, self.mode, 0, self.size, body())


Tree = Mapping[str, Version]


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == tree.FOLDER


def is_file(version: Version | None) -> bool:
    return version is not None and version.kind == tree.FILE


def is_part_file(name: str) -> bool:
    return bool(_PART.fullmatch(name))


class Spool:
    """Holds bodies in a private folder under numbers, so that no name from a sandbox is ever used there."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._numbers = count()

    def name(self) -> Path:
        return self.folder / str(next(self._numbers))

    def keep(self, entry: tree.Entry) -> Version:
        file = self.name()
        with file.open("xb", buffering=0) as opened:
            tree.fill(opened.fileno(), entry.body)
        unread = Version(entry.kind, entry.mode, b"", file)
        return Version(
            entry.kind, entry.mode, hashlib.sha256(body_or_digest(unread.entry(""))).digest(), file
        )


@dataclass
class Changes:
    """What a workspace did. A path that is only in `old` was deleted, and one only in `new` was added."""

    spool: Spool
    old: dict[str, Version] = field(default_factory=dict)
    new: dict[str, Version] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return sorted(self.old.keys() | self.new.keys())

    @property
    def fingerprint(self) -> str:
        """Differs whenever the changes do."""
        both = [
            sorted((path, v.kind, v.mode, v.digest) for path, v in s.items()) for s in (self.old, self.new)
        ]
        return hashlib.sha256(ascii(both).encode()).hexdigest()

    def start_from(self, old: dict[str, Version], new: dict[str, Version], *, keep_old: bool) -> None:
        """Prepend earlier changes to these. With `keep_old`, these start from an older base already."""
        later = self.old.keys() | self.new.keys()
        for path in old.keys() | new.keys():
            if path in new and path not in later:
                self.new[path] = new[path]
            if not (keep_old and path in later):
                self.old.pop(path, None)
                self.old |= {path: old[path]} if path in old else {}

    def leave_out(self, skip: tree.Skip) -> list[str]:
        """Forget the changes to some paths. Returns those of files."""
        files = []
        for path in self.paths:
            folders = all(is_folder(side[path]) for side in (self.old, self.new) if path in side)
            if skip(path, folders):
                self.old.pop(path, None)
                self.new.pop(path, None)
                files += [] if folders else [path]
        return files

    def receive(self, pipe: IO[bytes]) -> None:
        for entry in tree.receive(pipe):
            side, path = (
                (self.old, entry.path[len(OLD) :])
                if entry.path.startswith(OLD)
                else (self.new, entry.path[len(NEW) :])
            )
            if any(name in ("", ".", "..") or "\0" in name or is_git_name(name) for name in path.split("/")):
                raise AiboxError(
                    f"the workspace sent the path {path!r}, which no work has", "Nothing was changed."
                )
            side[path] = self.spool.keep(entry)


class RealFolder:
    """The project on the host, read without following links. Each path is read once, so answers agree."""

    def __init__(self, root: Path, spool: Spool, protected: tree.Skip | None = None) -> None:
        self.root = root
        self._protected = protected
        self._spool = spool
        self._found: dict[str, Version | None] = {}
        self._infos: dict[str, os.stat_result] = {}
        self._listings: dict[str, set[str]] = {}
        self._earlier: Mapping[str, Version | None] = {}
        self._earlier_names: dict[str, set[str]] = {}

    def rewind(self, earlier: Mapping[str, Version | None]) -> None:
        """Show these paths as they were before an unfinished merge wrote them."""
        self._earlier = earlier
        for parent, _, name in (path.rpartition("/") for path in earlier if path):
            self._earlier_names.setdefault(parent, set()).add(name)

    def version(self, path: str) -> Version | None:
        return self._earlier[path] if path in self._earlier else self.on_disk(path)

    def names(self, path: str) -> set[str]:
        rewound, prefix = self._earlier_names.get(path, set()), path and f"{path}/"
        return self.listing(path) - rewound | {name for name in rewound if self._earlier[prefix + name]}

    def on_disk(self, path: str) -> Version | None:
        """What has exactly this name. On macOS, asking for `readme` would also find `README`."""
        if path not in self._found:
            parent, _, name = path.rpartition("/")
            entry = None
            if not path or name in self.listing(parent):
                with suppress(*_GONE), folder_beneath(self.root, parent) as folder:
                    self._infos[path] = os.lstat(name or ".", dir_fd=folder)
                    entry = tree.read_one(self.root, path or ".") or tree.Entry(path, "special", 0)
            self._found[path] = self._spool.keep(entry) if entry else None
        return self._found[path]

    def info(self, path: str) -> os.stat_result:
        """The stat of an entry `on_disk`, from just before it was read."""
        return self._infos[path]

    def may_write(self, path: str) -> bool:
        """Whether a folder is writable. If it has just gone, the write itself reports that."""
        with suppress(*_GONE), folder_beneath(self.root, path) as folder:
            return os.access(".", os.W_OK, dir_fd=folder)
        return True

    def listing(self, path: str) -> set[str]:
        """The names that are in a folder on disk."""
        if path not in self._listings:
            self._listings[path] = set()
            if is_folder(self.on_disk(path)):
                with suppress(*_GONE), folder_beneath(self.root, path) as folder:
                    self._listings[path] = set(os.listdir(folder))
        return self._listings[path]

    def new_files(self, known: Collection[str]) -> Iterator[str]:
        """The files that the user made since the snapshot, except large ones."""

        def skip(path: str, is_folder: bool) -> bool:
            name = path.rpartition("/")[2]
            if (
                is_git_name(name)
                or is_part_file(name)
                or (self._protected and self._protected(path, is_folder))
            ):
                return True
            return is_folder and (is_too_deep(path) or (is_disposable(name) and path not in known))

        yield from (path for path, was in self._earlier.items() if is_file(was) and path not in known)
        for item in tree.scan(self.root, "", skip, lambda path, error: None):
            new = item.is_file and item.path not in known and item.path not in self._earlier
            with suppress(FileNotFoundError):
                if (
                    new
                    and item.stat().st_size <= LARGE_BYTES
                    and os.access(item.name, os.R_OK, dir_fd=item.parent)
                ):
                    yield item.path

    @cached_property
    def ignores_case(self) -> bool:
        return paths.ignores_case(str(self.root))


def folded(path: str) -> str:
    """Equal for any two paths that some file system treats as one."""
    return unicodedata.normalize("NFC", path).casefold()


def patch(spool: Spool, old: Tree, new: Tree, into: IO[bytes], *, exact: bool, stat: bool = False) -> None:
    """Write a patch. An `exact` one suits `git apply`, and has no control character that a terminal obeys."""
    both = _as_repository(spool, old, new)
    if exact:
        unsafe = {
            path
            for path, version in (*old.items(), *new.items())
            if version.size <= LARGE_BYTES and _CONTROLS.search(version.file.read_bytes())
        }
        patterns = (_git_quoted("/" + re.sub(r"[*?[\\]", r"\\\g<0>", path)) for path in unsafe)
        (both.git_dir / "info/attributes").write_bytes(b"".join(one + b" -diff\n" for one in patterns))
    options = ["--stat"] if stat else ["--patch", "--binary"] if exact else ["--patch"]
    quoting = f"core.quotepath={exact}"
    both.run("-c", quoting, "diff-tree", "--find-renames", *options, "old", "new", into=into)


def renames(spool: Spool, deleted: Tree, added: Tree) -> dict[str, str]:
    """Map deleted files to added ones by their contents. Empty and large files are not matched."""
    deleted, added = (
        {path: one for path, one in side.items() if 0 < one.size <= LARGE_BYTES} for side in (deleted, added)
    )
    if not (deleted and added):
        return {}
    try:
        both = _as_repository(spool, deleted, added)
        found = git.split(
            both.run("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", "old", "new")
        )
    except git.GitFailed:
        return {}  # they then show as conflicts
    return dict(zip(found[1::3], found[2::3], strict=True))


def merge_lines(
    spool: Spool, base: Version | None, ours: Version, theirs: Version, label: str
) -> tuple[bytes, bool] | None:
    """The merged text and whether it is free of conflicts, or None if the files are not text."""
    if base is None:
        base = spool.keep(tree.Entry("", tree.FILE, 0))
    versions = (ours, base, theirs)
    if any(one.size > LARGE_BYTES or b"\0" in one.file.read_bytes()[:8000] for one in versions):
        return None
    labels = ["-L", "yours", "-L", "snapshot", "-L", label]
    done = git.run(["merge-file", "-p", *labels, *(str(one.file) for one in versions)], ok=range(128))
    return done.stdout, done.returncode == 0


def _as_repository(spool: Spool, old: Tree, new: Tree) -> git.Git:
    """A repository with the two trees as the branches `old` and `new`."""
    both = git.Git(spool.name())
    with spool.name().open("w+b") as script:
        for name, versions in ((b"old", old), (b"new", new)):
            script.write(b"commit refs/heads/%s\ncommitter aibox <> 0 +0000\ndata 0\n" % name)
            for path, version in versions.items():
                if version.kind != tree.FOLDER:
                    mode = 0o120000 if version.kind == tree.LINK else 0o755 if version.mode & 0o100 else 0o644
                    script.write(b"M %o inline %s\ndata %d\n" % (mode, _git_quoted(path), version.size))
                    script.writelines(version.entry(path).body)
                    script.write(b"\n")
        script.seek(0)
        both.run("-c", "core.compression=0", "fast-import", "--quiet", feed=script)
    return both


def _git_quoted(path: str) -> bytes:
    """A path in the quoted form that git reads."""
    plain = (bytes([c]) if 32 <= c < 127 and c not in b'"\\' else b"\\%03o" % c for c in os.fsencode(path))
    return b'"%s"' % b"".join(plain)
