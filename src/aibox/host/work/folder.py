"""The real folder, as `work apply` reads and writes it: never through a link, and never outside."""

import os
import shutil
import stat
import sys
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import cast

from aibox.core import text
from aibox.core.errors import AiboxError
from aibox.guest.files import folder_beneath
from aibox.guest.work import disposable, tree
from aibox.guest.work.base import LARGE
from aibox.guest.work.git import is_git_name
from aibox.host.work.versions import Spool, Version, is_folder

# Always the same name, so that the next run takes over the one that a kill left behind.
_PART = ".aibox-apply.part"


class RealFolder:
    def __init__(self, root: Path, spool: Spool, protected: tree.Skip | None = None) -> None:
        self.root = root
        self._protected = protected
        self._spool = spool
        self._versions: dict[str, Version | None] = {}
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._names: dict[str, set[str]] = {}

    def version(self, path: str) -> Version | None:
        """What has exactly this name. On macOS, asking for `readme` would also find `README`."""
        if path not in self._versions:
            parent, _, name = path.rpartition("/")
            entry = None
            if name in self.names(parent):
                self._stamps[path] = self._stamp(path)
                entry = tree.read_one(self.root, path) or tree.Entry(path, "special", 0)
            self._versions[path] = self._spool.keep(entry) if entry else None
        return self._versions[path]

    def names(self, path: str) -> set[str]:
        if path not in self._names:
            self._names[path] = set()
            if not path or is_folder(self.version(path)):
                with folder_beneath(self.root, path) as folder:
                    self._names[path] = set(os.listdir(folder)) - {_PART}
        return self._names[path]

    def files_beyond(self, known: Collection[str]) -> Iterator[str]:
        """The files that the user made since the snapshot, short of large ones."""

        def skip(path: str, is_folder: bool) -> bool:
            name = path.rpartition("/")[2]
            if is_git_name(name) or (self._protected and self._protected(path, is_folder)):
                return True
            return is_folder and disposable.is_listed(name) and path not in known

        for path, item, folder in tree.walk(self.root, "", skip, lambda path, error: None):
            new = path not in known and item.is_file(follow_symlinks=False)
            if new and item.stat().st_size <= LARGE and os.access(item.name, os.R_OK, dir_fd=folder):
                yield path

    @cached_property
    def ignores_case(self) -> bool:
        other = self.root.parent / self.root.name.swapcase()
        if other == self.root:  # its name has no letter to try
            return sys.platform == "darwin"
        return other.exists() and other.samefile(self.root)

    def write(self, results: Mapping[str, Version | None]) -> None:
        """Give each path its version. Each file changes at once, and a second run finishes a killed one."""
        self._check(results)
        paths, doomed, new = sorted(results), [], []
        for path in paths:
            ours, result = self.version(path), results[path]
            stays = bool(ours and result) and is_folder(ours) == is_folder(result)
            doomed += [path] if ours and not stays else []
            new += [path] if result and not (stays and is_folder(result)) else []
        # What is not in the way goes last, so that a kill cannot lose the user's edits to a file that moves.
        claimed = set(map(folded, new))
        early = {path for path in doomed if not claimed.isdisjoint(map(folded, (path, *tree.parents(path))))}
        self._delete(early)
        for path in new:
            with self._parent(path) as (folder, name):
                _create(folder, name, cast("Version", results[path]))
        self._delete(set(doomed) - early)
        for path in reversed(paths):
            if (result := results[path]) and is_folder(result):
                with folder_beneath(self.root, path) as folder:
                    os.fchmod(folder, result.mode | os.fstat(folder).st_mode & stat.S_ISGID)

    def _delete(self, paths: Collection[str]) -> None:
        for path in sorted(paths, reverse=True):
            with self._parent(path) as (folder, name):
                (os.rmdir if is_folder(self.version(path)) else os.unlink)(name, dir_fd=folder)

    def _check(self, results: Mapping[str, Version | None]) -> None:
        """Find now what would stop the writing halfway."""
        needed = sum(result.file.stat().st_blocks * 512 for result in results.values() if result)
        if needed > (free := shutil.disk_usage(self.root).free):
            raise AiboxError(
                f"the work needs {text.size(needed)}, and the project's disk has {text.size(free)} free",
                "Nothing was changed. Free some space, then try again.",
            )
        for parent in {path.rpartition("/")[0] for path in results}:
            place = self.root / parent
            if parent and not is_folder(self.version(parent)):
                continue
            if not os.access(place, os.W_OK) and (
                place.stat().st_uid != os.geteuid() or place.stat().st_mode & 0o200
            ):
                raise AiboxError(
                    f"cannot write in {place}", "Nothing was changed. Mend its owner, then try again."
                )
        for path in results:
            if (
                not is_folder(self.version(path))
                and path in self._stamps
                and self._stamp(path) != self._stamps[path]
            ):
                raise AiboxError(f"{path} changed during the merge", "Nothing was changed. Try again.")

    def _stamp(self, path: str) -> tuple[int, ...]:
        with suppress(FileNotFoundError):
            info = os.lstat(self.root / path)
            return info.st_ino, info.st_size, info.st_ctime_ns
        return ()

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        """The open folder of a path, writable for the moment."""
        parent, _, name = path.rpartition("/")
        with folder_beneath(self.root, parent) as folder:
            mode = stat.S_IMODE(os.fstat(folder).st_mode)
            if not mode & 0o200:
                os.fchmod(folder, mode | 0o200)
            try:
                yield folder, name
            finally:
                if not mode & 0o200:
                    os.fchmod(folder, mode)


def folded(path: str) -> str:
    """The same for any two paths that some disk takes for one."""
    return unicodedata.normalize("NFC", path).casefold()


def _create(folder: int, name: str, version: Version) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_PART, dir_fd=folder)
    if version.kind == tree.FOLDER:
        os.mkdir(name, version.mode | 0o700, dir_fd=folder)
    else:
        if version.kind == tree.LINK:
            os.symlink(version.file.read_bytes(), os.fsencode(_PART), dir_fd=folder)
        else:
            file = os.open(_PART, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            try:
                tree.fill(file, version.entry(name).body)
                os.fchmod(file, version.mode)
            finally:
                os.close(file)
        os.replace(_PART, name, src_dir_fd=folder, dst_dir_fd=folder)
    if os.geteuid() == 0:
        owner = os.fstat(folder)
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
