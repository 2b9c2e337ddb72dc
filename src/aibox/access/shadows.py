"""Shadows: a sandbox's own copies of files that the host runs, mounted over the real ones.

No sandbox can write the real file then, so a change to it is the user's, and goes to the copy. A change to
the copy stays there, but for git settings that are harmless.
"""

import hashlib
import marshal
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from aibox.access import harmless, versions
from aibox.access.inside import git_settings
from aibox.access.tracked import Tracked
from aibox.access.versions import Version
from aibox.access.watched_files import Scan, Scope, find_repository
from aibox.core.files import beneath, folder_beneath, write_whole
from aibox.core.git import GitFailed
from aibox.core.plan import Mount

Kind = Literal["config", "file", "folder"]
Files = dict[str, Version]  # by the path in the shadow, which for a file is `.`

COPIES = "copies"
_MAX_FILES = 500  # in one folder


@dataclass(frozen=True)
class Shadow:
    root: Path  # the writable folder that holds it
    path: Path
    kind: Kind
    state: Path  # the project's folder in aibox's state

    @property
    def copy(self) -> Path:
        name = hashlib.sha256(os.fsencode(f"{self.kind} {self.path}")).hexdigest()[:16]
        return self.state / COPIES / name

    @property
    def mount(self) -> Mount:
        return Mount(str(self.copy), str(self.path), "rw", live=True)

    @property
    def exists(self) -> bool:
        return not self.path.is_symlink() and (os.path.isdir if self.kind == "folder" else os.path.isfile)(
            self.path
        )

    def make(self) -> None:
        """Both ends of the mount. Git does without a `hooks` folder, and Docker would make one as root."""
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.copy.parent.mkdir(exist_ok=True)
        if is_new := not self.copy.exists():
            self._base.unlink(missing_ok=True)
            self.copy.mkdir() if self.kind == "folder" else self.copy.touch()
        if self.kind == "folder":
            with folder_beneath(self.root, str(self.path.relative_to(self.root)), make=True):
                pass
        if is_new:  # before it is mounted, since a virtual machine would remember it as empty
            self.sync()

    def sync(self) -> dict[Path, Version]:
        """Pass on each side's changes. Returns the sandbox's versions that gave way to the user's."""
        base, real, own, displaced = self.base(), self.real(), self.own(), {}
        if self.kind == "config" and base and real and own:
            with suppress(GitFailed):  # then the user's text wins, as for any file
                self._sync_settings(base["."], real["."], own["."])
                return {}
        if real == base or not self.exists:
            return {}
        for name in {*real, *(base or ())}:
            if (base or {}).get(name) != real.get(name) != own.get(name):
                if base is not None and name in own and own[name] != base.get(name):
                    displaced[self.path / name] = own[name]
                self.write_own(name, real.get(name))
        write_whole(self._base, marshal.dumps(real), 0o600)
        return displaced

    def base(self) -> Files | None:
        """The real files, as they were when the copy last got their changes."""
        return dict(marshal.loads(self._base.read_bytes())) if self._base.exists() else None

    def hooks_paths(self) -> list[bytes]:
        """The lines of a config's base that may name one. No sandbox can put them there."""
        lines = (line for version in (self.base() or {}).values() for line in version[1].splitlines())
        return [line for line in lines if line.strip().lower().startswith(b"hookspath")]

    def real(self) -> Files:
        return self._files(self.root, self.path)

    def own(self) -> Files:
        return self._files(self.copy.parent, self.copy)

    def write_own(self, name: str, version: Version | None) -> None:
        versions.write(self.copy.parent, self.copy / name, version, in_place=name == ".")

    @property
    def _base(self) -> Path:
        return self.state / f"base-{self.copy.name}"

    def _sync_settings(self, base: Version, real: Version, own: Version) -> None:
        if not (versions.text_of(own) and versions.is_file(real)):
            raise GitFailed("it is empty or unreadable")
        by_user, by_sandbox = (git_settings.changes(base[1], side[1]) for side in (real, own))
        by_sandbox = {key: values for key, values in by_sandbox.items() if key not in by_user}
        passing = {key: values for key, values in by_sandbox.items() if harmless.is_git_setting(key, values)}
        held = {key: values for key, values in by_sandbox.items() if key not in passing}
        merged = real[0], git_settings.with_changes(real[1], passing)
        if passing:
            with _locked(self.root, self.path):
                _require(self.real(), real)
                versions.write(self.root, self.path, merged, in_place=True)
        if real != base:
            text = git_settings.with_changes(merged[1], held)
            _require(self.own(), own)
            self.write_own(".", (own[0], text))
        if merged != base:
            write_whole(self._base, marshal.dumps({".": merged}), 0o600)

    def _files(self, root: Path, top: Path) -> Files:
        paths = [top]
        if self.kind == "folder":
            paths = [
                Path(folder, name)
                for _, (folder, subfolders, names) in zip(range(_MAX_FILES), os.walk(top), strict=False)
                for name in (*subfolders, *names)
                if not name.endswith(".sample")
            ]
        found = {str(path.relative_to(top)): versions.read(root, path) for path in paths[:_MAX_FILES]}
        return {name: version for name, version in found.items() if version}


def _require(files: Files, version: Version) -> None:
    if files != {".": version}:
        raise BlockingIOError("it changed meanwhile")


@contextmanager
def _locked(root: Path, config: Path) -> Iterator[None]:
    """Git's own lock. Raises FileExistsError while git has it."""
    with folder_beneath(root, str(config.parent.relative_to(root))) as folder:
        os.close(os.open("config.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder))
        try:
            yield
        finally:
            os.unlink("config.lock", dir_fd=folder)


def wanted(scope: Scope, state: Path, subfolders: Iterable[str]) -> list[Shadow]:
    """For all that exists and that git does not track. Other repositories get none, to stay removable."""
    own = scope.own_repositories()
    scan, tracked = Scan(scope, subfolders=subfolders), Tracked()
    kinds: dict[Path, Kind] = {}
    for folder, checkout in scan.hook_folders.items():
        if folder.is_dir() if checkout else folder.parent.is_dir() and not folder.is_file():
            inner = any(folder in other.parents for other in (*scan.hook_folders, *own))
            if not inner and not tracked.any_in(folder, checkout):
                kinds[folder] = "folder"
    for path, item in scan.items.items():
        if not versions.is_file(item.version) or not kinds.keys().isdisjoint(path.parents):
            continue
        # Git replaces the config of a submodule or a worktree where the wrapper cannot step in.
        if path.name == "config" and path.parent in own[1:2]:
            kinds[path] = "config"
        elif item.checkout and item.kind != "pointer" and not tracked.any_in(path, item.checkout):
            kinds[path] = "file"
    return [
        Shadow(root, path, kind, state)
        for path, kind in sorted(kinds.items())
        if (root := scope.root_of(path)) and str(root) in scope.shown and not beneath(str(path), scope.closed)
    ]


def pointer_mounts(scope: Scope) -> list[Mount]:
    """In a linked worktree or a submodule, the files that lead git to the repository are read-only."""
    found = find_repository(Path(scope.project))
    pointers = (found.top / ".git", found.own / "commondir") if found else ()
    return [
        Mount(str(path), str(path), "ro", live=True)
        for path in pointers
        if path.is_file() and path == path.resolve() and scope.root_of(path)
    ]
