"""The contents of all a project's checkpoints, each stored once under its digest.

A tree is a folder's entries as JSON, so folders that did not change are shared too. The top tree has the
project as ".", and any git folder outside it. Small contents are rows of a database, and large ones files.
"""

import hashlib
import json
import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from aibox.core import text, tree
from aibox.core.errors import AiboxError

LEFT_OUT = "-"  # a kind of node, whose digest says why
HIDDEN = "hidden or private"
_RESERVE_BYTES = 256 << 20  # left free on the disk, or a twentieth of a small one
_ROOM_CHECK_BYTES = 4 << 20
_DIGITS = 40


class Node(NamedTuple):
    kind: str
    mode: int
    digest: str


Nodes = Mapping[str, Node]
Difference = tuple[Node | None, Node | None]


class NoRoom(AiboxError):
    """The disk of aibox's state is nearly full."""


def is_folder(node: Node | None) -> bool:
    return node is not None and node.kind == tree.FOLDER


def is_saved(node: Node | None) -> bool:
    """Whether it is a file or link whose contents are here."""
    return node is not None and node.kind in (tree.FILE, tree.LINK)


def is_left_out(node: Node | None) -> bool:
    return node is not None and node.kind == LEFT_OUT


def join(folder: str, name: str) -> str:
    return name if folder in ("", ".") else f"{folder}/{name}"


class Objects:
    """Nothing that was added counts until `commit`."""

    def __init__(self, folder: Path) -> None:
        self.added_bytes = 0
        self._folder, self._large, self._checked_at = folder, folder / "large", -_ROOM_CHECK_BYTES
        self._large.mkdir(exist_ok=True)
        self._database = sqlite3.connect(folder / "objects.db")
        self._database.executescript(
            "PRAGMA page_size = 16384; PRAGMA auto_vacuum = FULL; PRAGMA secure_delete = OFF;"
            "CREATE TABLE IF NOT EXISTS objects (digest TEXT PRIMARY KEY, data BLOB NOT NULL)"
        )
        self.nodes = lru_cache(maxsize=512)(self._nodes)

    def add(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()[:_DIGITS]
        if self._database.execute("INSERT OR IGNORE INTO objects VALUES (?, ?)", (digest, data)).rowcount:
            self._count(len(data))
        return digest

    def add_file(self, entry: tree.Entry) -> str:
        if entry.size <= tree.CHUNK:
            return self.add(b"".join(entry.body))
        hashed, part = hashlib.sha256(), self._large / "part"
        with part.open("wb", buffering=0) as file:
            for chunk in entry.body:
                self._count(len(chunk))
                hashed.update(chunk)
                tree.fill(file.fileno(), [chunk])
            if (place := self._large / hashed.hexdigest()[:_DIGITS]).exists():
                part.unlink()
            else:
                os.fsync(file.fileno())
                part.rename(place)
        return place.name

    def add_tree(self, nodes: Nodes) -> str:
        return self.add(json.dumps(nodes, sort_keys=True, separators=(",", ":")).encode())

    def has_ample_room(self, size: int) -> bool:
        return has_ample_room(self._folder, size)

    def commit(self) -> None:
        self._database.commit()

    def roll_back(self) -> None:
        self._database.rollback()
        self._checked_at = self.added_bytes - _ROOM_CHECK_BYTES

    def close(self) -> None:
        self._database.close()

    def body(self, digest: str) -> Iterator[bytes]:
        if row := self._database.execute("SELECT data FROM objects WHERE digest = ?", (digest,)).fetchone():
            yield row[0]
        elif (self._large / digest).exists():
            with (self._large / digest).open("rb") as file:
                yield from iter(partial(file.read, tree.CHUNK), b"")
        else:
            raise sqlite3.DatabaseError(f"{digest} is missing")

    def size(self, digest: str) -> int:
        row = self._database.execute(
            "SELECT length(data) FROM objects WHERE digest = ?", (digest,)
        ).fetchone()
        return int(row[0]) if row else (self._large / digest).stat().st_size

    def read(self, node: Node | None) -> bytes:
        """The contents of a file or link, or nothing if it is none, or large."""
        small = node and is_saved(node) and self.size(node.digest) <= tree.LARGE_BYTES
        return b"".join(self.body(node.digest)) if node and small else b""

    def entry(self, path: str, node: Node) -> tree.Entry:
        return tree.Entry(path, node.kind, node.mode, body=self.body(node.digest) if is_saved(node) else ())

    def children(self, node: Node | None) -> Nodes:
        return self.nodes(node.digest) if node and is_folder(node) else {}

    def find(self, top: str, path: str) -> Node | None:
        roots = self.nodes(top)
        root = root_of(path, roots)
        node = roots.get(root)
        for name in _names(path, root):
            node = self.children(node).get(name)
        return node

    def walk(self, node: Node | None, path: str) -> Iterator[tuple[str, Node]]:
        """All that is below a folder."""
        for name, child in self.children(node).items():
            yield (inner := join(path, name)), child
            if is_folder(child):
                yield from self.walk(child, inner)

    def diff(self, old: str, new: str) -> dict[str, Difference]:
        """The paths that differ between two top trees. Nothing is known below what either left out."""
        found: dict[str, Difference] = {}
        before, after = self.nodes(old), self.nodes(new)
        pending: list[tuple[str, Node | None, Node | None]]
        pending = [(root, before[root], after[root]) for root in before.keys() & after.keys()]
        while pending:
            folder, old_folder, new_folder = pending.pop()
            olds, news = self.children(old_folder), self.children(new_folder)
            for name in olds.keys() | news.keys():
                if (was := olds.get(name)) == (now := news.get(name)):
                    continue
                path = join(folder, name)
                if not (was and now and is_folder(was) and was[:2] == now[:2]):
                    found[path] = was, now
                if (is_folder(was) or is_folder(now)) and not (is_left_out(was) or is_left_out(now)):
                    pending.append((path, was, now))
        return found

    def changed(self, top: str, changes: Mapping[str, Node | None]) -> str:
        """The top tree with other nodes at these paths. A folder's node gives its mode, not its entries."""
        roots = self.nodes(top)
        below: dict[str, set[str]] = {}
        for path in changes:
            folder = root_of(path, roots)
            for name in _names(path, folder):
                below.setdefault(folder, set()).add(name)
                folder = join(folder, name)

        def rebuilt(path: str, old: Node | None) -> Node | None:
            node = changes.get(path, old)
            if not (node and is_folder(node) and (path in below or path in changes)):
                return node
            nodes: dict[str, Node | None] = dict(self.children(old))
            nodes |= {name: rebuilt(join(path, name), nodes.get(name)) for name in below.get(path, ())}
            return node._replace(digest=self.add_tree({name: one for name, one in nodes.items() if one}))

        return self.add_tree({root: rebuilt(root, node) or node for root, node in roots.items()})

    def unseen(self, top: str, seen: set[str]) -> set[str]:
        """What a top tree needs beyond `seen`. A tree also comes with a slash, since a file may equal it."""
        found, pending = set(), [top]
        while pending:
            if (key := f"{(digest := pending.pop())}/") not in seen and key not in found:
                found |= {key, digest}
                nodes = self._nodes(digest).values()
                found.update(node.digest for node in nodes if is_saved(node))
                pending += (node.digest for node in nodes if is_folder(node))
        return found - seen

    def keep_only(self, digests: set[str]) -> None:
        stored = self._database.execute("SELECT digest FROM objects")
        unused = [row for row in stored if row[0] not in digests]
        self._database.executemany("DELETE FROM objects WHERE digest = ?", unused)
        self.commit()
        for file in self._large.iterdir():
            if file.name not in digests:
                file.unlink()

    def disk_bytes(self) -> int:
        return sum(file.stat().st_size for file in (self._folder / "objects.db", *self._large.iterdir()))

    def _nodes(self, digest: str) -> Nodes:
        return {name: Node(*fields) for name, fields in json.loads(b"".join(self.body(digest))).items()}

    def _count(self, size: int) -> None:
        self.added_bytes += size
        if self.added_bytes - self._checked_at >= _ROOM_CHECK_BYTES:
            self._checked_at, disk = self.added_bytes, shutil.disk_usage(self._folder)
            if disk.free < min(_RESERVE_BYTES, disk.total // 20):
                raise no_room(self._folder)


def has_ample_room(folder: Path, size: int) -> bool:
    return shutil.disk_usage(folder).free > _RESERVE_BYTES + 4 * size


def no_room(folder: Path) -> NoRoom:
    free = text.size(shutil.disk_usage(folder).free)
    return NoRoom(
        f"the disk of {folder} has no room for it ({free} is free)", "Free some space, as `aibox clean` does."
    )


def root_of(path: str, roots: Nodes) -> str:
    return next((root for root in roots if path.startswith(f"{root}/")), ".")


def _names(path: str, root: str) -> list[str]:
    return path.removeprefix(f"{root}/").split("/")
