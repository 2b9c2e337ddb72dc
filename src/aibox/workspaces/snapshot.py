"""Send a project to the store as a stream, so that the store may be on another machine."""

import json
import os
import stat
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from aibox.core import tree
from aibox.host.repository import Repository
from aibox.workspaces.inside import base
from aibox.workspaces.inside.base import LARGE
from aibox.workspaces.inside.workspace import GIT, REPO, TREE

Progress = Callable[[int, int], object]
_BLOCK = 4096


def parts_of(project: Path, repository: Repository | None) -> dict[str, Path]:
    """The folders that a project needs, outermost first."""
    parts = {TREE: project}
    if repository:
        parts |= {REPO if place == repository.top else GIT: place for place in repository.beyond(project)}
    return dict(sorted(parts.items(), key=lambda part: len(part[1].parts)))


def global_ignore_rules() -> str:
    """What git ignores for this user in every repository."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    with suppress(OSError):
        asked = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        chosen = os.fsdecode(subprocess.run(asked, cwd="/", capture_output=True).stdout.rstrip(b"\n"))
        return os.fsdecode(Path(chosen or config / "git/ignore").read_bytes())
    return ""


@dataclass
class Snapshot:
    parts: dict[str, Path]
    hidden: Callable[[Path, str, bool], bool] | None = None  # takes a part's folder, then as `tree.Skip`
    private: dict[str, str] = field(default_factory=dict)  # folders that the store has its own of, and where
    unreadable: list[str] = field(default_factory=list)

    def send(self, pipe: IO[bytes], progress: Progress = lambda done, total: None) -> None:
        files, total, room = self._measure()
        pipe.write(json.dumps([files, room]).encode() + b"\n")
        pipe.flush()
        tree.send(self._entries(total, progress), pipe)

    def _measure(self) -> tuple[int, int, int]:
        """The number of entries, their bytes, and the room that they and the base will take."""
        files = total = room = 0
        for part, root in self.parts.items():
            parent, in_base = None, False
            for item in tree.scan(root, "", self._skipper(part), lambda path, error: None):
                try:
                    info = item.stat()
                except OSError:
                    continue
                if parent != (folder := item.path[: -len(item.name)]):
                    parent = folder
                    in_base = part == TREE and ".git/" not in folder and not base.in_disposable(folder)
                files += 1
                total += info.st_size if stat.S_ISREG(info.st_mode) else 0
                room += max(info.st_blocks * 512, _BLOCK)
                room += info.st_size if in_base and info.st_size <= LARGE else 0
        return files, total, room

    def _entries(self, total: int, progress: Progress) -> Iterator[tree.Entry]:
        done = 0

        def counted(body: tree.Body) -> Iterator[bytes]:
            for number, chunk in enumerate(body):
                progress(min(done + number * tree.CHUNK, total), total)
                yield chunk

        for part, root in self.parts.items():
            info = root.stat()
            yield tree.Entry(part, tree.FOLDER, tree.mode_of(info), info.st_mtime_ns)
            for path, kind, mode, mtime, size, body in self._read(part):
                yield tree.Entry(
                    f"{part}/{path}", kind, mode, mtime, size, counted(body) if size > tree.CHUNK else body
                )
                done += size
                progress(min(done, total), total)

    def _read(self, part: str) -> Iterator[tree.Entry]:
        root = self.parts[part]

        def note(path: str, error: OSError) -> None:
            self.unreadable.append(str(root / path))

        yield from tree.read(root, "", self._skipper(part), note)
        # Each inner part needs an empty folder to be mounted on.
        inner = self._inner(part)
        yield from (
            tree.Entry(path, tree.FOLDER, 0o755) for path in inner if inner.isdisjoint(tree.parents(path))
        )

    def _inner(self, part: str) -> set[str]:
        root = self.parts[part]
        return {os.path.relpath(other, root) for other in self.parts.values() if root in other.parents}

    def _skipper(self, part: str) -> tree.Skip:
        root, inner, hidden = self.parts[part], self._inner(part), self.hidden
        private = self.private if part == TREE else {}
        leading_in = {parent for path in inner for parent in tree.parents(path)}

        def skip(path: str, is_folder: bool) -> bool:
            # The lock of a git that is running on the host would stay in the copy for good.
            in_git = part == GIT or "/.git/" in f"/{path}"
            if path in inner or path in private or (in_git and path.endswith(".lock")):
                return True
            if hidden is None or path in leading_in or (in_git and part != GIT):
                return False
            return hidden(root, path, is_folder)

        return skip
