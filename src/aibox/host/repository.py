"""Find the git repository that a project belongs to, trusting nothing that a sandbox could have written.

Git itself is not asked: it follows any `.git` file, wherever that points.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.core import git
from aibox.core.files import open_beneath

_GIT_FOLDERS = (
    *("objects", "refs", "reftable", "logs", "info", "hooks"),
    *("worktrees", "modules", "branches", "rr-cache", "lfs"),
)


@dataclass(frozen=True)
class Repository:
    top: Path  # of the checkout: the project, or a folder above it
    own: Path  # holds this checkout's HEAD and index
    common: Path  # holds the objects, refs, settings and hooks

    def worktrees_within(self) -> list[Path]:
        """If this worktree is inside its bare repository's folder, the folders there that may be others."""
        if not self.top.is_relative_to(self.common):
            return []
        above = [folder for folder in self.top.parents if folder.is_relative_to(self.common)]
        return [
            other
            for folder in above
            for other in sorted(folder.iterdir())
            if other.is_dir() and not other.is_symlink() and not self.top.is_relative_to(other)
            if folder != self.common or other.name not in _GIT_FOLDERS
        ]

    def beyond(self, project: Path) -> list[Path]:
        """The folders that a project in this repository needs beside its own, outermost first."""
        needed = [self.top] * (self.top != project) + [self.common] * (
            not self.common.is_relative_to(project)
        )
        return sorted(needed, key=lambda folder: len(folder.parts))

    def setting(self, key: str) -> str | None:
        return _setting(self.common, key)


class Unconfirmed(Exception):
    """A `.git` points to a repository that does not point back."""


def find(project: Path) -> Repository | None:
    # The search ends at the first `.git` even if it is broken, so a sandbox gains nothing by breaking it.
    top = next((folder for folder in (project, *project.parents) if os.path.lexists(folder / ".git")), None)
    if top is None:
        return None
    marker = top / ".git"
    if marker.is_dir() and not marker.is_symlink():
        return Repository(top, marker, marker)
    pointer = read(top, ".git")
    if not marker.is_symlink() and not pointer.startswith(b"gitdir: "):
        return None
    own = _resolve(top, b".git" if marker.is_symlink() else pointer.removeprefix(b"gitdir: "))
    # `commondir` is not read: a sandbox that may commit can also rewrite it.
    linked = own.parent.name == "worktrees" and bool(back := read(own, "gitdir"))
    common = own.parent.parent if linked else own
    if common.is_relative_to(top) and common != top:
        return Repository(top, own, common)
    if linked and Path(os.path.normpath(own / _path(back))).parent.resolve() == top:
        return Repository(top, own, common)
    if (submodule := _setting(own, "core.worktree")) and _resolve(own, os.fsencode(submodule)) == top:
        return Repository(top, own, own)
    raise Unconfirmed(f"{marker} points to {own}, which does not name this folder as one of its worktrees")


def read(folder: Path, name: str) -> bytes:
    """A small regular file, or nothing."""
    with suppress(OSError), open_beneath(folder, name) as file:
        return file.read(4 << 20)
    return b""


def _setting(git_dir: Path, key: str) -> str | None:
    with suppress(git.GitFailed):
        return dict(git.settings(read(git_dir, "config"))).get(key)
    return None


def _path(written: bytes) -> str:
    return os.fsdecode(written.rstrip(b"\r\n").replace(b"\0", b""))


def _resolve(start: Path, written: bytes) -> Path:
    return Path(os.path.realpath(start / _path(written)))


def tracked_files(repository: Repository) -> list[str]:
    """Relative to the top of the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        stand_in = git.Git(Path(folder), read(repository.common, "config"))
        for name in ("index", *(path.name for path in repository.own.glob("sharedindex.*"))):
            with (
                suppress(OSError),  # a new repository has no index
                open_beneath(repository.own, name) as index,
                open(stand_in.git_dir / name, "wb") as copy,
            ):
                shutil.copyfileobj(index, copy)
        # A sparse index stays as it is, since opening its folders would take the objects.
        sparse = ("core.sparseCheckout", "core.sparseCheckoutCone", "index.sparse")
        settings = [word for name in sparse for word in ("-c", f"{name}=true")]
        return list(dict.fromkeys(git.split(stand_in.run(*settings, "ls-files", "-z", "--sparse"))))
