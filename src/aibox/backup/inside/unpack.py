"""Write the members of an archive into a new folder, and nowhere else."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.backup.inside import tar
from aibox.backup.inside.tar import Member, Reader
from aibox.core.files import folder_beneath, open_beneath
from aibox.core.walk import Cursor, Entry
from aibox.store import layout
from aibox.store.inside.swap import part_of

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_RESERVE = 16 << 20  # left free for the programs that are running
_DEVICES = (b"3", b"4")


class Unpacker:
    """Every step goes through a folder that is held open, so a link in the archive leads nowhere."""

    def __init__(self, top: Path) -> None:
        top.mkdir(exist_ok=True)
        self._top = top
        self._is_root = os.geteuid() == 0
        self._where = ""  # of the cursor, with a slash after each folder
        self._cursor = Cursor(top)
        self._folders: dict[str, tuple[int, int, int, int]] = {}
        self._allowance = 0

    def __enter__(self) -> "Unpacker":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            # Last and deepest first: filling a folder changes its time, and its mode may forbid it.
            for name in [] if failure else sorted(self._folders, reverse=True):
                # From above, since the way up leads through a folder's own permissions.
                where, last = os.path.split(name)
                folder = os.open(last, _FOLDER, dir_fd=self._enter(where))
                try:
                    self._stamp(folder, Member(name, tar.FOLDER, *self._folders[name]))
                finally:
                    os.close(folder)
        finally:
            self._cursor.close()

    def require_room(self, needed: int) -> None:
        disk = os.statvfs(self._top)
        free = disk.f_bavail * disk.f_frsize
        if needed + _RESERVE > free:
            raise tar.no_room(needed + _RESERVE, free)
        self._allowance = min(free - _RESERVE, needed + (64 << 20))

    def add(self, member: Member, reader: Reader) -> None:
        if not member.name or member.kind in _DEVICES:
            return
        if (needed := member.stored + 4096) > self._allowance:
            self.require_room(needed)
        self._allowance -= needed
        try:
            if member.kind == tar.FOLDER:
                self._enter(member.name)
                self._folders[member.name] = (member.mode, member.uid, member.gid, member.mtime_ns)
                return
            where, _, name = member.name.rpartition("/")
            parent = self._enter(where)
            try:
                self._create(member, name, parent, reader)
            except FileExistsError:
                if member.kind != tar.HARD_LINK or member.link != member.name:
                    self._replace(member, name, parent, reader)
        except OSError as error:
            if error.errno in (errno.ENOTDIR, errno.ELOOP):
                raise tar.unsafe(member.name, "leads out of the store, through a link") from None
            if error.errno in (errno.ENOENT, errno.EISDIR, errno.ENAMETOOLONG, errno.EFBIG):
                raise tar.unsafe(member.name, f"cannot be unpacked: {error.strerror}") from None
            raise

    def share(self, entry: Entry) -> None:
        """Add an entry of another tree on this file system. All but a folder becomes a hard link to it."""
        info = entry.info
        if stat.S_ISDIR(info.st_mode):
            self._enter(entry.path)
            self._folders[entry.path] = (info.st_mode & 0o7777, info.st_uid, info.st_gid, info.st_mtime_ns)
            return
        parent = self._enter(entry.path.rpartition("/")[0])
        with suppress(FileNotFoundError):
            os.link(entry.name, entry.name, src_dir_fd=entry.parent, dst_dir_fd=parent, follow_symlinks=False)

    def _replace(self, member: Member, name: str, parent: int, reader: Reader) -> None:
        os.unlink(name, dir_fd=parent)
        self._create(member, name, parent, reader)

    def _create(self, member: Member, name: str, parent: int, reader: Reader) -> None:
        if member.kind == tar.FILE:
            file = os.open(name, _NEW_FILE, 0o600, dir_fd=parent)
            try:
                _fill(file, member, reader)
                self._stamp(file, member)
            finally:
                os.close(file)
        elif member.kind == tar.HARD_LINK:
            self._link(member, name, parent)
        elif member.kind in (tar.LINK, tar.PIPE):
            if member.kind == tar.LINK:
                os.symlink(member.link, name, dir_fd=parent)
            else:
                os.mkfifo(name, dir_fd=parent)
            if self._is_root:
                with suppress(OSError):
                    os.chown(name, member.uid, member.gid, dir_fd=parent, follow_symlinks=False)
            if member.kind == tar.PIPE:
                os.chmod(name, member.mode, dir_fd=parent)  # after `chown`, which clears some bits
            os.utime(name, ns=(member.mtime_ns, member.mtime_ns), dir_fd=parent, follow_symlinks=False)
        else:
            raise tar.unsafe(member.name, f"is of the unknown kind {member.kind!r}")

    def _link(self, member: Member, name: str, parent: int) -> None:
        where, _, first = member.link.rpartition("/")
        ends = {part_of(member.name), part_of(member.link)}
        with folder_beneath(self._top, where) as folder:
            mode = os.lstat(first, dir_fd=folder).st_mode
            if stat.S_ISDIR(mode):
                raise tar.unsafe(member.name, "is a hard link to a folder")
            crosses = len(ends) > 1 and any(end.startswith(f"{layout.PROJECTS}/") for end in ends)
            if not (crosses and stat.S_ISREG(mode)):
                os.link(first, name, src_dir_fd=folder, dst_dir_fd=parent, follow_symlinks=False)
                return
        # One file in two projects would let each write to the other.
        with open_beneath(self._top, member.link) as source:
            self.require_room(os.fstat(source.fileno()).st_size)
            with open(os.open(name, _NEW_FILE, 0o600, dir_fd=parent), "wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                self._stamp(copy.fileno(), member)

    def _enter(self, where: str) -> int:
        """Open a folder, making what is missing of it. Members mostly come folder by folder."""
        wanted = where and f"{where}/"
        while not wanted.startswith(self._where):
            self._cursor.leave()
            self._where = self._where[: self._where.rfind("/", 0, -1) + 1]
        for step in wanted[len(self._where) :].split("/")[:-1]:
            with suppress(FileExistsError):
                os.mkdir(step, dir_fd=self._cursor.folder)
            self._cursor.enter(step)
            self._where += f"{step}/"
        return self._cursor.folder

    def _stamp(self, handle: int, member: Member) -> None:
        if self._is_root:
            try:
                os.fchown(handle, member.uid, member.gid)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EPERM):  # an owner that rootless Docker lacks
                    raise
        os.fchmod(handle, member.mode)
        os.utime(handle, ns=(member.mtime_ns, member.mtime_ns))


def _fill(file: int, member: Member, reader: Reader) -> None:
    if member.extents is not None:
        os.ftruncate(file, member.size)
    for offset, length in [(0, member.size)] if member.extents is None else member.extents:
        for piece in reader.data(length):
            while piece:
                written = os.pwrite(file, piece, offset)
                offset, piece = offset + written, piece[written:]


def unpack(chunks: Iterable[bytes], top: Path) -> None:
    """Unpack one plain tar stream, and read no chunk past its end mark."""
    reader = Reader(chunks)
    with Unpacker(top) as unpacker:
        for member in reader.members():
            unpacker.add(member, reader)
