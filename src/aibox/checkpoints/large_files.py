"""The files that are too large for the objects. Each is kept as a clone, or else a hard link, or else a copy.

A tree has such a file as left out, with an id in place of its mode. A hard link shares each write in place,
so it is checked before it comes back.
"""

import ctypes
import fcntl
import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from aibox.checkpoints.objects import HIDDEN, LEFT_OUT, Difference, Node, has_ample_room, is_left_out
from aibox.core import tree, walk
from aibox.core.disposable import in_disposable
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath, own_like_parent, write_whole
from aibox.merge import steps
from aibox.runtimes.inside import disown

KEPT_DAYS = 30
SPARE_BYTES = 10_000_000_000  # the most of copies, of a file that is read, and of what runs made and lost
READING_S = 10  # after which a snapshot begins to read no further one

# Why it is left out of the objects.
TOO_LARGE = "over 100 MB"
LINKED = f"{TOO_LARGE}: safe from deletion, but not from a write in place"
WHOLE = "kept whole"

_FICLONE = 0x40049409


class State(Enum):
    """Of what is kept, beside what a checkpoint saw."""

    SAME = auto()
    UNCHECKED = auto()  # it has the same size and time, and no digest
    CHANGED = auto()  # in place, before it was deleted
    OVERWRITTEN = auto()  # in place, and it is still there
    GONE = auto()


@dataclass
class Kept:
    path: str
    file: str  # in `kept/`. The versions of one inode share a link
    how: str  # clone, link or copy
    stamp: int
    ctime_ns: int  # when it last was known to be the same
    size: int
    mode: int
    owner: int
    links: int
    is_users: bool  # it appeared while no run was open
    digest: str = ""
    lost_ns: int = 0  # when a run deleted or replaced it


def is_kept(node: Node | None) -> bool:
    return bool(node and is_left_out(node) and node.digest in (LINKED, WHOLE))


def is_large(node: Node | None) -> bool:
    return is_kept(node) or bool(node and node.digest == TOO_LARGE)


def stamp(info: os.stat_result) -> int:
    """What tells a change from a move."""
    return hash((info.st_mtime_ns, info.st_size, info.st_ino))


class LargeFiles:
    """The caller holds the timeline's lock. Nothing counts until `save`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder / "kept", folder / "kept.json"
        self._saved = self._index.read_bytes() if self._index.exists() else b"{}"
        try:
            self.kept = {int(id): Kept(**fields) for id, fields in json.loads(self._saved).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise AiboxError(f"{self._index} is damaged", "To start afresh, delete its folder.") from error
        self._by_stamp = {one.stamp: id for id, one in self.kept.items()}
        self._reading_s = 0.0

    def knows(self, info: os.stat_result) -> bool:
        return self._by_stamp.get(stamp(info)) in self.kept

    def keep(self, file: walk.Entry, *, is_users: bool) -> Node:
        with open(walk.open_entry(file), "rb") as opened:
            source, info = opened.fileno(), os.fstat(opened.fileno())
            if not stat.S_ISREG(info.st_mode):
                raise FileNotFoundError(2, "it was replaced")
            id = self._by_stamp.get(stamp(info), 0)
            if not (id in self.kept and self._is_same(self.kept[id], source, is_users)):
                id = hash((stamp(info), info.st_ctime_ns))
                if not (new := self._take(file._replace(info=info), source, f"{id % 16**16:x}", is_users)):
                    return Node(LEFT_OUT, stamp(info), TOO_LARGE)
                self.kept[id], self._by_stamp[new.stamp] = new, id
        return Node(LEFT_OUT, id, LINKED if self.kept[id].how == "link" else WHOLE)

    def _is_same(self, kept: Kept, source: int, is_users: bool) -> bool:
        """A move changes only the ctime, and so does a program that writes and then sets the time back."""
        if (ctime_ns := os.fstat(source).st_ctime_ns) != kept.ctime_ns:
            if kept.how != "link" and not (is_users or kept.digest) and self._may_read(kept.size):
                with suppress(FileNotFoundError), self._open(kept) as own:
                    kept.digest = self._read(own)
            if is_users or (kept.digest and self._read(source) != kept.digest):
                return False
            kept.ctime_ns = ctime_ns
        return True

    def _take(self, file: walk.Entry, source: int, name: str, is_users: bool) -> Kept | None:
        info, link = file.info, f"inode-{file.info.st_ino}"
        may_read = self._may_read(info.st_size)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with folder_beneath(self._folder, "") as folder:
            _remove(folder, name)
            if _clone(source, folder, name):
                how = "clone"
            elif _link(file, folder, link):
                how, name = "link", link
            elif may_read and self._has_room_to_copy(file):
                with self._reading():
                    how = "copy"
                    _copy(source, folder, name)
            else:
                return None
        now, mode = os.fstat(source), tree.mode_of(info)
        if how != "link":
            os.utime(self._folder / name, ns=(info.st_atime_ns, info.st_mtime_ns))
        kept = Kept(
            file.path, name, how, stamp(info), now.st_ctime_ns, info.st_size, mode, info.st_uid, now.st_nlink,
            is_users,
        )  # fmt: skip
        # A database would be read again at each prompt.
        is_rewritten = any(one.file == name and one.stamp != kept.stamp for one in self.kept.values())
        if how == "link" and may_read and not is_rewritten:
            kept.digest = self._read(source)
        return kept

    def _has_room_to_copy(self, file: walk.Entry) -> bool:
        copies = (one for one in self.kept.values() if one.how == "copy" and not one.lost_ns)
        total = file.info.st_size + sum(one.size for one in copies if one.path != file.path)
        return total <= SPARE_BYTES and not in_disposable(file.path) and has_ample_room(self._folder, total)

    def _may_read(self, size: int) -> bool:
        return size <= SPARE_BYTES and self._reading_s < READING_S

    def _read(self, source: int) -> str:
        with self._reading(), open(source, "rb", closefd=False) as file:
            file.seek(0)
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._reading_s += time.monotonic() - began

    def state(self, id: int, *, read: bool = True) -> State:
        """Without `read`, it goes by size and time."""
        if not ((kept := self.kept.get(id)) and (info := self._info(kept))):
            return State.GONE
        changed = State.OVERWRITTEN if info.st_nlink > 1 else State.CHANGED
        if kept.how != "link":
            return State.SAME
        if stamp(info) != kept.stamp and not (read and kept.digest and info.st_size == kept.size):
            return changed
        if not kept.digest:
            return State.UNCHECKED
        if read and info.st_ctime_ns != kept.ctime_ns:
            try:
                with self._open(kept) as source:
                    return State.SAME if self._is_same(kept, source, is_users=False) else changed
            except PermissionError:
                return State.GONE
        return State.SAME

    def note_lost(self, changes: Mapping[str, Difference]) -> dict[str, State]:
        """Of each large file that a run has deleted or changed with these."""
        now = {new.mode for _, new in changes.values() if new and is_large(new)}
        in_use = {self.kept[id].file for id in now & self.kept.keys()}
        lost_ns, states = time.time_ns(), {}
        for path, (old, new) in changes.items():
            if old and is_large(old) and old.mode not in now and not (new and new.digest == HIDDEN):
                kept, state = self.kept.get(old.mode), self.state(old.mode, read=False)
                states[path] = State.OVERWRITTEN if kept and kept.file in in_use else state
                if kept and states[path] != State.OVERWRITTEN:
                    kept.path, kept.lost_ns = path, kept.lost_ns or lost_ns
        self.save()
        return states

    def remove(self, id: int, root: Path, path: str) -> str:
        """Take a file out of the project. Returns why not, if so."""
        parent, _, name = path.rpartition("/")
        with suppress(FileNotFoundError, NotADirectoryError), _writable(root, parent) as folder:
            info = os.lstat(name, dir_fd=folder)
            if self.state(id, read=False) == State.GONE or stamp(info) != self.kept[id].stamp:
                return "stays, since it has changed"
            for writer in steps.find_writers([steps.file_id(info)]).values():
                return f"stays, since {writer} has it open for writing"
            os.unlink(name, dir_fd=folder)
        return ""

    def restore(self, id: int, root: Path, path: str) -> bool:
        """False if something else has its place."""
        kept, (parent, _, name) = self.kept[id], path.rpartition("/")
        with self._open(kept) as source, _writable(root, parent, make=True) as folder:
            info, part = os.fstat(source), f".aibox-{id % 16**12:012x}.part"
            _remove(folder, part)
            with suppress(FileNotFoundError):  # or else an interrupted undo may have put it there
                there = os.lstat(name, dir_fd=folder)
                return (there.st_size, there.st_mtime_ns) == (info.st_size, info.st_mtime_ns)
            # Not if it was moved and stays there, or the two would share their writes.
            if kept.how == "link" and info.st_uid == kept.owner and info.st_nlink < kept.links:
                with suppress(OSError):
                    disown.mend(self._folder, kept.file, None)  # the watcher does not look here
                    os.fchmod(source, kept.mode)
                    os.link(self._folder / kept.file, name, dst_dir_fd=folder)
                    if kept.ctime_ns == info.st_ctime_ns:  # it has just been read, and need not be again
                        kept.ctime_ns = os.fstat(source).st_ctime_ns
                    return True
            try:
                if not _clone(source, folder, part):
                    _copy(source, folder, part)
                with open(os.open(part, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                    os.fchmod(file.fileno(), kept.mode)
                    os.utime(file.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))
                own_like_parent(part, folder)
                steps.move(folder, part, name)
            finally:
                _remove(folder, part)
        return True

    def thin(self, present: Collection[int]) -> None:
        """Keep what the folder has, the user's files that runs lost, and the latest loss.

        Other losses stay while there is room. A file that the user deleted is let go at once.
        """
        for id in self.kept.keys() & present:
            self.kept[id].lost_ns = 0
        lost = [one for one in self.kept.values() if one.lost_ns and not _is_old(one.lost_ns)]
        lost.sort(key=lambda one: -one.lost_ns)
        work = [one for one in lost if not in_disposable(one.path)]
        users = {one.path: one for one in reversed(work) if one.is_users}
        essential = [*users.values(), *(one for one in work if one.lost_ns == work[0].lost_ns)]
        files = {one.file for one in (*essential, *(self.kept[id] for id in self.kept.keys() & present))}
        size = 0
        for one in lost:
            total = size + one.size
            if one.file not in files and total <= SPARE_BYTES and has_ample_room(self._folder, total):
                size = total
                files.add(one.file)
        self.kept = {
            id: one
            for id, one in self.kept.items()
            if one.file in files and (id in present or not _is_old(one.lost_ns or one.ctime_ns))
        }
        self.forget(())

    def deleted(self) -> dict[str, Kept]:
        """By their names here, the files whose room would be freed: what runs lost, and links left alone."""
        by_age = sorted(self.kept.values(), key=lambda one: one.lost_ns)
        return {
            one.file: one
            for one in by_age
            if (info := self._info(one)) and info.st_nlink == 1 and (one.lost_ns or one.how == "link")
        }

    def unneeded(self) -> list[str]:
        """Those that the user deleted, or that have expired. It holds only while no run is open."""
        return [name for name, one in self.deleted().items() if _is_old(one.lost_ns)]

    def forget(self, files: Collection[str]) -> None:
        self.kept = {id: one for id, one in self.kept.items() if one.file not in files}
        needed = {one.file for one in self.kept.values()}
        for file in self._folder.glob("*"):  # first, since the disk may be full
            if file.name not in needed:
                file.unlink()
        self.save()

    def save(self) -> None:
        if (data := json.dumps({id: vars(one) for id, one in self.kept.items()}).encode()) != self._saved:
            write_whole(self._index, data, 0o600)
            self._saved = data

    def _info(self, kept: Kept) -> os.stat_result | None:
        with suppress(FileNotFoundError):
            return os.lstat(self._folder / kept.file)
        return None

    @contextmanager
    def _open(self, kept: Kept) -> Iterator[int]:
        with folder_beneath(self._folder, "") as folder:
            entry = walk.Entry(kept.path, kept.file, folder, os.lstat(kept.file, dir_fd=folder))
            with open(walk.open_entry(entry), "rb") as file:
                yield file.fileno()


def _is_old(time_ns: int) -> bool:
    return time.time_ns() - time_ns > KEPT_DAYS * 86400 * 10**9


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)


def _create(folder: int, name: str) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)


def _clone(source: int, folder: int, name: str) -> bool:
    """Btrfs, XFS and APFS can, within one disk."""
    if sys.platform == "darwin":
        return bool(ctypes.CDLL(None).fclonefileat(source, folder, os.fsencode(name), 0) == 0)
    with open(_create(folder, name), "wb") as file, suppress(OSError):
        fcntl.ioctl(file, _FICLONE, source)
        os.fsync(file)
        return True
    _remove(folder, name)
    return False


def _link(file: walk.Entry, folder: int, name: str) -> bool:
    """It fails for another disk, and for another user's file."""
    with suppress(OSError):
        os.link(file.name, name, src_dir_fd=file.parent, dst_dir_fd=folder, follow_symlinks=False)
        if not os.path.samestat(os.lstat(name, dir_fd=folder), file.info):
            _remove(folder, name)  # it was replaced meanwhile
    with suppress(FileNotFoundError):
        return os.path.samestat(os.lstat(name, dir_fd=folder), file.info)
    return False


def _copy(source: int, folder: int, name: str) -> None:
    with open(_create(folder, name), "wb", buffering=0) as file:
        offsets = range(0, os.fstat(source).st_size, tree.CHUNK)
        tree.fill(file.fileno(), (os.pread(source, tree.CHUNK, offset) for offset in offsets))
        os.fsync(file)


@contextmanager
def _writable(root: Path, path: str, *, make: bool = False) -> Iterator[int]:
    """Data sets often lie in read-only folders."""
    with folder_beneath(root, path, make=make) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        if is_locked := not mode & stat.S_IWUSR:
            os.fchmod(folder, mode | stat.S_IWUSR)
        try:
            yield folder
        finally:
            if is_locked:
                os.fchmod(folder, mode)
