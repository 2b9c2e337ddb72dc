"""Change one path of the real folder, without destroying what another program writes there meanwhile.

No file is overwritten or unlinked under its own name. It is renamed to a `.part` file, which no program
opens. `settle` deletes that if it is the expected version, and otherwise puts it back.
"""

import ctypes
import errno
import hashlib
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from aibox.core import processes, tree
from aibox.core.files import folder_beneath, own_like_parent
from aibox.core.tree import body_or_digest
from aibox.merge.journal import Journal, Step
from aibox.merge.versions import Version, is_folder

# A system call fails with these when a path, or a folder above it, has changed.
_CHANGE_ERRNOS = (errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR, errno.ELOOP)


# Linux's RENAME_NOREPLACE and RENAME_EXCHANGE, and macOS's RENAME_EXCL and RENAME_SWAP.
_RENAME_FUNCTION, _EXCLUSIVE, _EXCHANGE = (
    ("renameatx_np", 4, 2) if sys.platform == "darwin" else ("renameat2", 1, 2)
)
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_LIBC = ctypes.CDLL(None, use_errno=True)

Stamp = tuple[int, ...]
FileId = tuple[int, int]  # device and inode


class ConcurrentChange(Exception):
    """Another program changed a path since it was read, or may be about to."""

    def __init__(self, path: str, writer: str | None = None) -> None:
        super().__init__(f"{writer} has {path} open for writing" if writer else f"{path} keeps changing")


def stamp(info: os.stat_result) -> Stamp:
    """Not the ctime, which changes for all of a file's hard links when one is renamed."""
    return info.st_ino, info.st_size, info.st_mtime_ns, info.st_mode


class Steps:
    """Each step is given the version that it expects, and raises ConcurrentChange if it finds another."""

    def __init__(self, root: Path, journal: Journal) -> None:
        self._root, self._journal = root, journal
        self._unsettled = list(journal.steps)

    def put(self, path: str, old: Version | None, new: Version | None, seen: Stamp | None) -> Version | None:
        """Create an entry, or replace or delete a file or link whose stamp was `seen`.

        Returns what is there now. A new folder has mode 700 until `change_mode`.
        """
        if new and is_folder(new):
            new = replace(new, mode=0o700)
        with self._step(path, old, new) as step, self._parent(path) as (folder, name):
            part, draft, spare = _temporary_names(step)
            if new:
                # Synced, since a power cut must not leave an empty file in place of the old one.
                if (mode := _write(folder, draft, new, sync=old is not None)) != new.mode:
                    self._journal.record(replace(step, new=(new := replace(new, mode=mode))))  # as on FAT
                os.rename(draft, part, src_dir_fd=folder, dst_dir_fd=folder)
            if old and stamp(os.lstat(name, dir_fd=folder)) != seen:
                raise ConcurrentChange(path)
            if old and new:
                exchange(folder, part, name, spare)
            elif old:
                os.rename(name, part, src_dir_fd=folder, dst_dir_fd=folder)
            else:
                move(folder, part, name)
        return new

    def remove_folder(self, path: str, old: Version) -> None:
        with self._step(path, old, None), self._parent(path) as (folder, name):
            if not _matches(folder, name, old):
                raise ConcurrentChange(path)
            os.rmdir(name, dir_fd=folder)

    def change_mode(self, path: str, old: Version, mode: int) -> Version:
        """Change a folder's mode."""
        new = replace(old, mode=mode)
        with self._step(path, old, new), _detecting_changes(path), folder_beneath(self._root, path) as folder:
            if tree.mode_of(info := os.fstat(folder)) != old.mode:
                raise ConcurrentChange(path)
            os.fchmod(folder, mode | stat.S_IMODE(info.st_mode) & ~0o777)
        return new

    def settle(self) -> ConcurrentChange | None:
        """Delete or put back all part files, a killed run's too. Returns why one was put back, if any."""
        changed = None
        # A part that is put back displaces another file, which the next pass looks at.
        while parts := [part for key in self._unsettled for part in self._parts_of(self._resolved(key))]:
            # Writers first: a file that has none and then reads as expected can no longer change.
            writers = find_writers({file for _, _, file in parts})
            for step, part, file in parts:
                with folder_beneath(self._root, step.path.rpartition("/")[0]) as folder:
                    if file not in writers and _is_safe_to_delete(step, folder, part):
                        _discard(folder, part)
                    else:
                        self._put_back(step, folder, part)
                        changed = ConcurrentChange(step.path, writers.get(file))
            self._unsettled = list(dict.fromkeys(step.id for step, _, _ in parts))
        self._unsettled = []
        return changed

    def _resolved(self, key: str) -> Step:
        """Mark an interrupted step as done or void, by what is in the folder."""
        step = self._journal.steps[key]
        if step.state != "begun":
            return step
        done = False
        with suppress(ConcurrentChange), self._parent(step.path) as (folder, name):
            displaced = step.old is not None and _matches(folder, _temporary_names(step)[0], step.old)
            done = displaced or _matches(folder, name, step.new)
        return self._journal.mark(step, "done" if done else "void")

    def _parts_of(self, step: Step) -> list[tuple[Step, str, FileId]]:
        part, draft, spare = _temporary_names(step)
        found = []
        with suppress(ConcurrentChange), self._parent(step.path) as (folder, name):
            with suppress(FileNotFoundError):
                _discard(folder, draft)
            for one in (part, spare):
                if file := _file_at(folder, one):
                    if file == _file_at(folder, name):  # `move` was killed between link and unlink
                        os.unlink(one, dir_fd=folder)
                    else:
                        found.append((step, one, file))
        return found

    def _put_back(self, step: Step, folder: int, part: str) -> None:
        name, (usual, _, spare) = step.path.rpartition("/")[2], _temporary_names(step)
        with suppress(FileExistsError, FileNotFoundError):  # then the next pass tries again
            if not _file_at(folder, name):
                self._journal.mark(step, "void")
                move(folder, part, name)
            elif _matches(folder, name, step.new) and not _matches(folder, part, step.new):
                self._journal.mark(step, "void")
                if part != usual:
                    move(folder, part, usual)
                exchange(folder, usual, name, spare)
            else:
                self._set_beside(step, folder, part)

    def _set_beside(self, step: Step, folder: int, part: str) -> None:
        """Both the displaced file and the one in its place were written to."""
        name = step.path.rpartition("/")[2][:60]
        names = (f"{name}~yours{f'-{number}' if number else ''}" for number in count())
        free = next(one for one in names if not _file_at(folder, one))
        self._journal.note("beside", self._journal.notes.get("beside", {}) | {step.path: free})
        move(folder, part, free)

    @contextmanager
    def _step(self, path: str, old: Version | None, new: Version | None) -> Iterator[Step]:
        step = self._journal.begin(path, old, new)
        self._unsettled.append(step.id)
        try:
            yield step
        except ConcurrentChange:
            self._journal.mark(step, "void")
            raise
        self._journal.mark(step, "done")

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        parent, _, name = path.rpartition("/")
        with _detecting_changes(path), folder_beneath(self._root, parent) as folder:
            yield folder, name or "."


@contextmanager
def _detecting_changes(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _CHANGE_ERRNOS:
            raise ConcurrentChange(path) from None
        raise OSError(error.errno, error.strerror, path) from None


def _temporary_names(step: Step) -> tuple[str, str, str]:
    """For a complete file on its way in or out, for one being written, and for `exchange`'s fallback."""
    return f".aibox-{step.id}.part", f".aibox-{step.id}.new", f".aibox-{step.id}.old"


def _file_at(folder: int, name: str) -> FileId | None:
    with suppress(FileNotFoundError):
        return file_id(os.lstat(name, dir_fd=folder))
    return None


def _discard(folder: int, part: str) -> None:
    (os.rmdir if stat.S_ISDIR(os.lstat(part, dir_fd=folder).st_mode) else os.unlink)(part, dir_fd=folder)


def _is_safe_to_delete(step: Step, folder: int, part: str) -> bool:
    """Whether a part file is the step's new version, or the old one that it was meant to remove."""
    known = (step.old, step.new) if step.state == "done" else (step.new,)
    return any(_matches(folder, part, version) for version in known if version)


def _matches(folder: int, name: str, version: Version | None) -> bool:
    try:
        entry = tree.read_at(folder, name, name)
    except FileNotFoundError:
        return version is None
    except PermissionError:
        return False
    if not (entry and version and (entry.kind, entry.mode) == (version.kind, version.mode)):
        return False
    return is_folder(version) or hashlib.sha256(body_or_digest(entry)).digest() == version.digest


def _write(folder: int, name: str, version: Version, *, sync: bool) -> int:
    """Returns the mode that it got."""
    if version.kind == tree.FOLDER:
        os.mkdir(name, version.mode, dir_fd=folder)
    elif version.kind == tree.LINK:
        os.symlink(version.file.read_bytes(), os.fsencode(name), dir_fd=folder)
    else:
        file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        try:
            tree.fill(file, version.entry(name).body)
            os.fchmod(file, version.mode)
            if sync:
                os.fsync(file)
        finally:
            os.close(file)
    own_like_parent(name, folder)
    return tree.mode_of(os.lstat(name, dir_fd=folder))


def exchange(folder: int, source: str, target: str, spare: str) -> None:
    """Swap two names. Where that cannot be done at once, as on NFS, `target` goes by way of `spare`."""
    if not _rename(folder, source, target, _EXCHANGE):
        os.rename(target, spare, src_dir_fd=folder, dst_dir_fd=folder)
        move(folder, source, target)
        os.rename(spare, source, src_dir_fd=folder, dst_dir_fd=folder)


def move(folder: int, source: str, target: str) -> None:
    """Rename, or raise FileExistsError."""
    if _rename(folder, source, target, _EXCLUSIVE):
        return
    mode = os.lstat(source, dir_fd=folder).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target, stat.S_IMODE(mode), dir_fd=folder)
        os.rename(source, target, src_dir_fd=folder, dst_dir_fd=folder)  # fails unless that is still empty
        return
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(source, dir_fd=folder), target, dir_fd=folder)
    else:
        try:
            os.link(source, target, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        except OSError as error:
            if error.errno not in (errno.EPERM, *_UNSUPPORTED):
                raise
            _copy(folder, source, target, stat.S_IMODE(mode))  # exFAT has no hard links either
    os.unlink(source, dir_fd=folder)


def _rename(folder: int, source: str, target: str, flags: int) -> bool:
    """False if this system or file system lacks the flag."""
    function = getattr(_LIBC, _RENAME_FUNCTION, None)
    if function and function(folder, os.fsencode(source), folder, os.fsencode(target), flags) == 0:
        return True
    if function and (code := ctypes.get_errno()) not in _UNSUPPORTED:
        raise OSError(code, os.strerror(code), target)
    return False


def _copy(folder: int, source: str, target: str, mode: int) -> None:
    new = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
    with (
        open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file,
        open(os.open(target, new, mode, dir_fd=folder), "wb") as copy,
    ):
        os.fchmod(copy.fileno(), mode)
        shutil.copyfileobj(file, copy)


def file_id(info: os.stat_result) -> FileId:
    return info.st_dev, info.st_ino


def find_writers(files: Collection[FileId]) -> dict[FileId, str]:
    """A program for each of the files that has one, among the processes that this user may inspect."""
    if not files:
        return {}
    if sys.platform == "linux":
        return dict(_from_proc(files))
    listing = subprocess.run(["/usr/sbin/lsof", "-bnPw", "-F", "pcfaDi"], capture_output=True).stdout
    return {file: program for file, program in parse_lsof(os.fsdecode(listing)) if file in files}


def parse_lsof(listing: str) -> Iterator[tuple[FileId, str]]:
    """Each line is one field, named by its first letter. A file's inode is the last of its fields."""
    fields: dict[str, str] = {}
    for line in listing.split("\n"):
        key = line[:1]
        if key == "f":
            fields["a"] = fields["D"] = ""
        fields[key] = line[1:]
        if key == "i" and fields["a"] in ("w", "u") and fields["D"]:
            yield (int(fields["D"], 16), int(fields["i"])), f"{fields['c']} (pid {fields['p']})"


def _from_proc(files: Collection[FileId]) -> Iterator[tuple[FileId, str]]:
    for pid in processes.pids():
        for link in processes.descriptors(pid):
            with suppress(OSError):
                # The link's own mode is the one that the file was opened with.
                if os.lstat(link).st_mode & stat.S_IWUSR and (file := file_id(os.stat(link))) in files:
                    yield file, f"{os.fsdecode(processes.Process(pid).read('comm').strip())} (pid {pid})"
