"""The versions of a changed path: the snapshot's, the workspace's, and the real folder's."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.git import is_git_name
from aibox.guest.work.base import essence
from aibox.guest.work.changes import NEW, OLD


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
