"""The files that are too large for the objects. A tree has one as left out, with an id in place of its mode.

Each is cloned, or else copied as a run starts. A hard link stands in where there is no room for a copy, and
until the next start. It shares each write in place, which its size and time then show.
"""

import json
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from aibox.checkpoints import file_copies
from aibox.checkpoints.file_copies import Progress, stamp
from aibox.checkpoints.objects import HIDDEN, LEFT_OUT, Difference, Node, has_ample_room, is_left_out
from aibox.checkpoints.timeline import UNCOPIED
from aibox.core import tree, walk
from aibox.core.disposable import in_disposable
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath, own_like_parent, write_whole
from aibox.core.ui import Ui
from aibox.merge import steps
from aibox.runtimes.inside import disown

KEPT_DAYS = 30
SPARE_BYTES = 10_000_000_000  # the most of copies and of older losses together

TOO_LARGE = "over 100 MB"
_LINKED = f"{TOO_LARGE}: safe from deletion, but not from a write in place"


class State(Enum):
    """Of what is kept, beside what a checkpoint saw."""

    SAME = auto()
    CHANGED = auto()  # in place, before it was deleted
    OVERWRITTEN = auto()  # in place, and it is still there
    GONE = auto()


@dataclass(eq=False)
class Kept:
    """One version of a file."""

    path: str
    stamp: int
    inode: int
    ctime_ns: int  # when it last was known to be the same
    size: int
    mode: int
    owner: int
    is_users: bool  # it appeared while no run was open
    limit: str  # what the user was told, if it gets no clone or copy
    how: str = ""  # clone, copy or link, unless nothing is kept
    file: str = ""  # in `kept/`. The versions of one inode share a link
    links: int = 0
    idle_ns: int = 0  # when it last was there while no run was open
    lost_ns: int = 0  # when a run deleted or replaced it

    @property
    def is_whole(self) -> bool:
        return self.how in ("clone", "copy")


def is_large(node: Node | None) -> bool:
    return bool(node and is_left_out(node) and node.digest == TOO_LARGE)


class LargeFiles:
    """The caller holds the timeline's lock. Nothing counts until `save`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._index, self._uncopied = folder / "kept", folder / "kept.json", folder / UNCOPIED
        self._saved = self._index.read_bytes() if self._index.exists() else b"{}"
        try:
            self.kept = {int(id): Kept(**fields) for id, fields in json.loads(self._saved).items()}
        except (ValueError, TypeError, AttributeError) as error:
            raise AiboxError(f"{self._index} is damaged", "To start afresh, delete its folder.") from error
        self._by_stamp = {one.stamp: id for id, one in self.kept.items()}
        self._limits = {one.path: one.limit for one in self.kept.values()}
        self._compared_bytes = 0
        self._only({file.name for file in self._folder.glob("*")})

    def knows(self, info: os.stat_result) -> bool:
        return self._by_stamp.get(stamp(info)) in self.kept

    def note(self, file: walk.Entry, *, is_users: bool) -> Node:
        """Give a version its id. `protect` then keeps it."""
        with open(walk.open_entry(file), "rb") as opened:
            if not stat.S_ISREG((info := os.fstat(opened.fileno())).st_mode):
                raise FileNotFoundError(2, "it was replaced")
            id, mode = self._by_stamp.get(stamp(info), 0), tree.mode_of(info)
            if not (id in self.kept and self._is_same(self.kept[id], opened.fileno(), is_users)):
                id = self._by_stamp[stamp(info)] = hash((stamp(info), info.st_ctime_ns))
                self.kept[id] = Kept(
                    file.path, stamp(info), info.st_ino, info.st_ctime_ns, info.st_size, mode, info.st_uid,
                    is_users, self._limits.get(file.path, ""),
                )  # fmt: skip
        self.kept[id].ctime_ns = info.st_ctime_ns
        if is_users:
            self.kept[id].mode = mode
        return Node(LEFT_OUT, id, TOO_LARGE)

    def _is_same(self, kept: Kept, source: int, is_users: bool) -> bool:
        """A move changes only the ctime, and so does a program that writes and then sets the time back."""
        if not kept.is_whole or os.fstat(source).st_ctime_ns == kept.ctime_ns:
            return True
        self._compared_bytes += kept.size
        if kept.how == "clone" and self._compared_bytes > SPARE_BYTES:
            return not is_users
        with _open(self._folder, kept.file) as (_, own):
            return all(
                a == b for a, b in zip(file_copies.chunks(own), file_copies.chunks(source), strict=False)
            )

    def protect(
        self, root: Path, present: Mapping[int, str], ui: Ui, *, running: bool, starting: bool
    ) -> list[str]:
        """Keep the files that a snapshot found at these paths. Returns what the user is to be warned of."""
        files, now_ns = [self.kept[id] for id in present], time.time_ns()
        for one, path in zip(files, present.values(), strict=True):
            one.path, one.lost_ns, one.idle_ns = path, 0, one.idle_ns if running else now_ns
            if not one.file:
                self._take(root, one, "clone")
        waiting = self._to_copy(files)
        if waiting:
            self._uncopied.touch()
        for one in files:
            if one in waiting and not running:
                one.how = one.file = ""  # nothing threatens it, and gzip refuses a file with two names
            elif not one.file:
                self._take(root, one, "link")
        self._thin(files, waiting)
        if starting and waiting:
            self._copy_all(root, waiting, ui)
            waiting = []
        if not waiting:
            self._uncopied.unlink(missing_ok=True)
        warnings = []
        for one in files:
            limit = "" if one.is_whole or one in waiting else _LINKED if one.file else TOO_LARGE
            warnings += [f"{one.path} ({limit})"] * (limit not in ("", one.limit))
            one.limit = limit
        self.save()
        return warnings

    def _to_copy(self, files: list[Kept]) -> list[Kept]:
        """As many as there is room for, build output last."""
        total, chosen = sum(one.size for one in files if one.how == "copy"), []
        for one in sorted(files, key=lambda one: (in_disposable(one.path), one.size)):
            if not one.is_whole and self._has_room(total + one.size):
                total += one.size
                chosen.append(one)
        return chosen

    def _has_room(self, total: int) -> bool:
        return total <= SPARE_BYTES and has_ample_room(self._index.parent, total)

    def _copy_all(self, root: Path, files: list[Kept], ui: Ui) -> None:
        done, total = 0, sum(one.size for one in files)

        def count(size: int) -> None:
            nonlocal done
            step.progress(done := done + size, total)

        with ui.step("Copying large files for `aibox undo`") as step:
            for one in files:
                if not (self._take(root, one, "copy", count) or one.file):
                    self._take(root, one, "link")

    def hold(self, id: int, root: Path) -> bool:
        """Have a version kept at once, if it still is in the project. An undo writes nothing in place."""
        if (one := self.kept.get(id)) and not (one.file or one.lost_ns or self._take(root, one, "link")):
            return self._has_room(one.size) and self._take(root, one, "copy")
        return bool(one and one.file)

    def _take(self, root: Path, kept: Kept, how: str, count: Progress = None) -> bool:
        """False if the disk cannot do that or is full, or if the file has changed meanwhile."""
        name = f"inode-{kept.inode}" if how == "link" else os.urandom(8).hex()
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with (
            suppress(OSError),
            _open(root, kept.path) as (file, source),
            folder_beneath(self._folder, "") as folder,
        ):
            if (info := os.fstat(source)).st_ino != kept.inode or not stat.S_ISREG(info.st_mode):
                return False
            if how == "copy":
                file_copies.copy(source, folder, name, kept.stamp, count)
            elif not (
                file_copies.link(file, folder, name)
                if how == "link"
                else file_copies.clone(source, folder, name)
            ):
                return False
            if how != "link":
                os.utime(name, ns=(info.st_atime_ns, info.st_mtime_ns), dir_fd=folder)
            link, kept.how, kept.file = kept.file, how, name
            if link:
                self.forget([link])
            kept.ctime_ns, kept.links = (now := os.fstat(source)).st_ctime_ns, now.st_nlink
            if how == "copy":
                self.save()
            return True
        return False

    def state(self, id: int) -> State:
        if not ((kept := self.kept.get(id)) and kept.file):
            return State.GONE
        if kept.is_whole or stamp(info := os.lstat(self._folder / kept.file)) == kept.stamp:
            return State.SAME
        return State.OVERWRITTEN if info.st_nlink > 1 else State.CHANGED

    def note_lost(self, changes: Mapping[str, Difference], began_ns: int) -> dict[str, bool]:
        """Each large file that a run has deleted or changed with these, and whether an undo has it."""
        now = {new.mode for _, new in changes.values() if new and is_large(new)}
        # Of a database, the state at the run's start is enough.
        saved = {one.path for one in self.kept.values() if one.is_whole and one.lost_ns >= began_ns}
        lost_ns, found = time.time_ns(), {}
        for path, (old, new) in changes.items():
            if old and is_large(old) and old.mode not in now and not (new and new.digest == HIDDEN):
                if self.state(old.mode) in (State.SAME, State.CHANGED):
                    kept = self.kept[old.mode]
                    kept.path, kept.lost_ns, found[path] = path, kept.lost_ns or lost_ns, True
                elif path not in saved:
                    found[path] = False
        self.save()
        return found

    def remove(self, id: int, root: Path, path: str) -> str:
        """Take a file out of the project. Returns why not, if so."""
        parent, _, name = path.rpartition("/")
        with suppress(FileNotFoundError, NotADirectoryError), _writable(root, parent) as folder:
            info = os.lstat(name, dir_fd=folder)
            if id not in self.kept or stamp(info) != self.kept[id].stamp:
                return "stays, since it has changed"
            for writer in steps.find_writers([steps.file_id(info)]).values():
                return f"stays, since {writer} has it open for writing"
            if not self.hold(id, root):
                return "stays, since no checkpoint can hold it"
            self.kept[id].lost_ns = time.time_ns()
            self.save()
            os.unlink(name, dir_fd=folder)
        return ""

    def restore(self, id: int, root: Path, path: str) -> bool:
        """False if something else has its place."""
        kept, (parent, _, name) = self.kept[id], path.rpartition("/")
        with _open(self._folder, kept.file) as (_, source), _writable(root, parent, make=True) as folder:
            info, part = os.fstat(source), f".aibox-{id % 16**12:012x}.part"
            file_copies.remove(folder, part)
            with suppress(FileNotFoundError):  # or else an interrupted undo may have put it there
                there = os.lstat(name, dir_fd=folder)
                return (there.st_size, there.st_mtime_ns) == (info.st_size, info.st_mtime_ns)
            # Not if it was moved and stays there, or the two would share their writes.
            if kept.how == "link" and info.st_uid == kept.owner and info.st_nlink < kept.links:
                with suppress(OSError):
                    disown.mend(self._folder, kept.file, None)  # the watcher does not look here
                    os.fchmod(source, kept.mode)
                    os.link(self._folder / kept.file, name, dst_dir_fd=folder)
                    return True
            try:
                if not file_copies.clone(source, folder, part):
                    file_copies.copy(source, folder, part, stamp(os.fstat(source)))
                with open(os.open(part, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                    os.fchmod(file.fileno(), kept.mode)
                    os.utime(file.fileno(), ns=(info.st_atime_ns, info.st_mtime_ns))
                    own_like_parent(part, folder)
                    steps.move(folder, part, name)
                    new = os.fstat(file.fileno())
            finally:
                file_copies.remove(folder, part)
        if kept.is_whole and kept.lost_ns:  # it is that version again, and needs no second copy
            kept.stamp, kept.inode, kept.ctime_ns, kept.lost_ns = stamp(new), new.st_ino, new.st_ctime_ns, 0
            self.save()
        return True

    def _thin(self, present: list[Kept], waiting: list[Kept]) -> None:
        """Keep what the folder has, the user's files that runs lost, and the latest run's losses.

        Other losses stay while there is room. A file that the user deleted is let go at once.
        """
        lost = [one for one in self.kept.values() if one.file and not _is_old(one.lost_ns)]
        lost.sort(key=lambda one: -one.lost_ns)
        work = [one for one in lost if not in_disposable(one.path)]
        # Of a file that each run changes, a later copy takes the place of the user's.
        newest = {one.path: one for one in reversed(work) if one.how == "copy"}
        users = (one for one in reversed(work) if one.is_users)
        essential = {one.path: one for one in users if one.how != "copy" or one is newest[one.path]}.values()
        idle_ns = max((one.idle_ns for one in work), default=0) or None
        latest = (one for one in work if one.lost_ns == work[0].lost_ns or one.idle_ns == idle_ns)
        staying = {*present, *essential, *latest}
        files = {one.file for one in staying}
        total = sum(one.size for one in (*waiting, *(one for one in staying if one.how == "copy")))
        for one in sorted(lost, key=lambda one: one.how != "copy"):
            if one.file not in files and self._has_room(total + one.size):
                total += one.size
                files.add(one.file)
        self.kept = {
            id: one
            for id, one in self.kept.items()
            if one in staying or not _is_old(one.lost_ns or one.ctime_ns)
        }
        self._only(files)
        self.forget(())

    def freeable(self, *, running: bool) -> dict[str, tuple[Kept, bool]]:
        """By their names here, the files that take room of their own, and whether an undo needs each."""
        return {
            one.file: (one, running or not _is_old(one.lost_ns))
            for one in sorted(self.kept.values(), key=lambda one: one.lost_ns)
            if one.file and os.lstat(self._folder / one.file).st_nlink == 1
            if one.lost_ns or one.how == "link" or (one.how == "copy" and not running)
        }

    def free(self, files: Collection[str]) -> None:
        if files:
            self.forget(files)
            self._uncopied.touch()  # the next run may need one again

    def forget(self, files: Collection[str]) -> None:
        """These, and whatever no version has."""
        self._only(needed := {one.file for one in self.kept.values()} - {*files})
        for file in self._folder.glob("*"):  # first, since the disk may be full
            if file.name not in needed:
                file.unlink()
        self.save()

    def _only(self, files: Collection[str]) -> None:
        for one in self.kept.values():
            if one.file not in files:
                one.how = one.file = ""

    def save(self) -> None:
        if (data := json.dumps({id: vars(one) for id, one in self.kept.items()}).encode()) != self._saved:
            write_whole(self._index, data, 0o600)
            self._saved = data


def _is_old(time_ns: int) -> bool:
    return time.time_ns() - time_ns > KEPT_DAYS * 86400 * 10**9


@contextmanager
def _open(root: Path, path: str) -> Iterator[tuple[walk.Entry, int]]:
    *above, name = path.split("/")
    while above[:1] == [".."]:  # a git folder outside the project
        root, above = root.parent, above[1:]
    with folder_beneath(root, "/".join(above)) as folder:
        entry = walk.Entry(path, name, folder, os.lstat(name, dir_fd=folder))
        with open(walk.open_entry(entry), "rb") as file:
            yield entry, file.fileno()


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
