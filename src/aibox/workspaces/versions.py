"""The versions of a changed path: the snapshot's, the workspace's, and the real folder's."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

from aibox.core import git, tree
from aibox.core.errors import AiboxError
from aibox.core.git import is_git_name
from aibox.workspaces.inside.base import LARGE, essence
from aibox.workspaces.inside.changes import NEW, OLD


@dataclass(frozen=True)
class Version:
    kind: str
    mode: int
    digest: bytes  # of its essence
    file: Path = field(compare=False)  # holds its body

    @property
    def size(self) -> int:
        return self.file.stat().st_size

    def entry(self, path: str) -> tree.Entry:
        def body() -> Iterator[bytes]:
            with self.file.open("rb") as file:
                yield from iter(partial(file.read, tree.CHUNK), b"")

        return tree.Entry(path, self.kind, self.mode, 0, self.size, body())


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
        return Version(entry.kind, entry.mode, hashlib.sha256(essence(unread.entry(""))).digest(), file)


@dataclass
class Changes:
    """What a workspace did. A path that is only in `old` was deleted, and one only in `new` was added."""

    spool: Spool
    old: dict[str, Version] = field(default_factory=dict)
    new: dict[str, Version] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        return sorted(self.old.keys() | self.new.keys())

    def start_from(self, old: dict[str, Version], new: dict[str, Version], *, keep_old: bool) -> None:
        """Put earlier changes before these. With `keep_old`, these reach further back already."""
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


def is_folder(version: Version | None) -> bool:
    return version is not None and version.kind == tree.FOLDER


def is_file(version: Version | None) -> bool:
    return version is not None and version.kind == tree.FILE


def encoded(path: str) -> bytes:
    """A path in the quoted form that git reads."""
    plain = (bytes([c]) if 32 <= c < 127 and c not in b'"\\' else b"\\%03o" % c for c in os.fsencode(path))
    return b'"%s"' % b"".join(plain)


Tree = Mapping[str, Version]
_CONTROLS = re.compile(rb"[\x01-\x08\x0b\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")


def patch(spool: Spool, old: Tree, new: Tree, into: IO[bytes], *, exact: bool) -> None:
    """Write a patch. An `exact` one suits `git apply`, and has no control character that a terminal obeys."""
    both = _import(spool, old, new)
    if exact:
        unsafe = {
            path
            for path, version in (*old.items(), *new.items())
            if version.size <= LARGE and _CONTROLS.search(version.file.read_bytes())
        }
        patterns = (encoded("/" + re.sub(r"[*?[\\]", r"\\\g<0>", path)) for path in unsafe)
        (both.git_dir / "info/attributes").write_bytes(b"".join(one + b" -diff\n" for one in patterns))
    options = ["--binary"] if exact else []
    quoting = f"core.quotepath={exact}"
    both.run("-c", quoting, "diff-tree", "--patch", "--find-renames", *options, "old", "new", into=into)


def renames(spool: Spool, gone: Tree, come: Tree) -> dict[str, str]:
    """Where files that are gone went, judged by their contents. An empty file says nothing of that."""
    gone, come = ({path: one for path, one in side.items() if 0 < one.size <= LARGE} for side in (gone, come))
    if not (gone and come):
        return {}
    try:
        both = _import(spool, gone, come)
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
    if any(one.size > LARGE or b"\0" in one.file.read_bytes()[:8000] for one in versions):
        return None
    labels = ["-L", "yours", "-L", "snapshot", "-L", label]
    done = git.run(["merge-file", "-p", *labels, *(str(one.file) for one in versions)], ok=range(128))
    return done.stdout, done.returncode == 0


def _import(spool: Spool, old: Tree, new: Tree) -> git.Git:
    """A repository with the two trees as the branches `old` and `new`."""
    both = git.Git(spool.name())
    with spool.name().open("w+b") as script:
        for name, versions in ((b"old", old), (b"new", new)):
            script.write(b"commit refs/heads/%s\ncommitter aibox <> 0 +0000\ndata 0\n" % name)
            for path, version in versions.items():
                if version.kind != tree.FOLDER:
                    mode = 0o120000 if version.kind == tree.LINK else 0o755 if version.mode & 0o100 else 0o644
                    script.write(b"M %o inline %s\ndata %d\n" % (mode, encoded(path), version.size))
                    script.writelines(version.entry(path).body)
                    script.write(b"\n")
        script.seek(0)
        both.run("-c", "core.compression=0", "fast-import", "--quiet", feed=script)
    return both
