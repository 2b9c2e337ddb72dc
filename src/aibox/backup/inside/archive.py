"""Pack a tree into a tar stream while programs may change it, and unpack a stream into a new folder."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from aibox.backup.inside import tar
from aibox.backup.inside.tar import Extents, Member, Reader
from aibox.core.files import folder_beneath, open_beneath
from aibox.core.walk import VANISHED, Cursor, Entry, open_entry
from aibox.store import layout
from aibox.store.inside.swap import part_of

_CHUNK_BYTES = 1 << 20
_SMALL_FILE_BYTES = 4 << 20  # a file up to this size is read before its header is written
_TRIES = 3
_KINDS = {stat.S_IFDIR: tar.FOLDER, stat.S_IFLNK: tar.LINK, stat.S_IFIFO: tar.PIPE}

_OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_RESERVE_BYTES = 16 << 20  # left free for the programs that are running
_DEVICES = (b"3", b"4")


def pack(entries: Iterable[Entry]) -> Iterator[bytes]:
    """A whole tar stream."""
    packer = Packer()
    yield from batched(piece for entry in entries for piece in packer.pack(entry))
    yield tar.END


def unpack(chunks: Iterable[bytes], top: Path) -> None:
    """Unpack one plain tar stream, and read no chunk past its end mark."""
    reader = Reader(chunks)
    with Unpacker(top) as unpacker:
        for member in reader.members():
            unpacker.add(member, reader)


def inline(name: str, data: bytes, mtime_ns: int) -> bytes:
    """A member that is not on any disk."""
    member = Member(name, tar.FILE, 0o600, mtime_ns=mtime_ns, size=len(data))
    return tar.encode(member) + data + tar.padding(len(data))


def batched(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in fewer, larger chunks."""
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        if (size := size + len(piece)) >= _CHUNK_BYTES:
            yield b"".join(batch)
            batch, size = [], 0
    yield b"".join(batch)


def write_at(file: int, data: bytes | memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(file, data, offset)
        data, offset = data[written:], offset + written


@dataclass
class Packer:
    """Hard links are kept among the entries that one packer is given. Sockets and devices are left out."""

    _first_names: dict[tuple[int, int], str] = field(default_factory=dict)

    def pack(self, entry: Entry) -> Iterator[bytes]:
        kind = stat.S_IFMT(entry.info.st_mode)
        try:
            if kind == stat.S_IFREG:
                yield from self._file(entry)
            elif kind in _KINDS:
                link = os.readlink(entry.name, dir_fd=entry.parent) if kind == stat.S_IFLNK else ""
                yield tar.encode(_member(entry.path, _KINDS[kind], entry.info, link=link))
        except OSError as error:
            # Only a failure to open can be ignored: after that, a header has announced data.
            if error.filename is None or error.errno not in (*VANISHED, errno.EINVAL):
                raise OSError(error.errno, error.strerror, entry.path) from None

    def first_name(self, path: str, info: os.stat_result) -> str:
        """The path under which the archive has this file's contents."""
        if info.st_nlink == 1 or not stat.S_ISREG(info.st_mode):
            return path
        # The key includes the time, since a deleted file's inode number is soon reused.
        return self._first_names.setdefault((info.st_ino, info.st_mtime_ns), path)

    def _file(self, entry: Entry) -> Iterator[bytes]:
        file = open_entry(entry)
        try:
            info = os.fstat(file)
            if not stat.S_ISREG(info.st_mode):
                return
            if (first := self.first_name(entry.path, info)) != entry.path:
                yield tar.encode(_member(entry.path, tar.HARD_LINK, info, link=first))
                return
            # In a tar the last member of a name counts, so a file that changed is simply written again.
            for _ in range(_TRIES):
                yield from _contents(entry.path, file, info)
                before, info = info, os.fstat(file)
                if info.st_mtime_ns == before.st_mtime_ns and info.st_size == before.st_size:
                    return
                if info.st_size > before.st_size and entry.name.endswith((".jsonl", ".log")):
                    return  # appended to, so what was read is the file as it was a moment ago
                if before.st_size > _SMALL_FILE_BYTES and info.st_size >= before.st_size:
                    return  # too large to read again
        finally:
            os.close(file)


def _member(path: str, kind: bytes, info: os.stat_result, size: int = 0, link: str = "") -> Member:
    return Member(path, kind, info.st_mode & 0o7777, info.st_uid, info.st_gid, info.st_mtime_ns, size, link)


def _contents(path: str, file: int, info: os.stat_result) -> Iterator[bytes]:
    member = _member(path, tar.FILE, info, info.st_size)
    if info.st_blocks * 512 < info.st_size:
        member.extents = _extents(file, info.st_size)
    if member.extents is None and member.size <= _SMALL_FILE_BYTES:
        data = _read(file, 0, member.size)
        member.size = len(data)
        yield from (tar.encode(member), data, tar.padding(member.size))
        return
    yield tar.encode(member)
    for start, length in [(0, member.size)] if member.extents is None else member.extents:
        for offset in range(start, start + length, _CHUNK_BYTES):
            count = min(_CHUNK_BYTES, start + length - offset)
            yield _read(file, offset, count).ljust(count, b"\0")  # short if the file shrank
    yield tar.padding(member.stored)


def _read(file: int, offset: int, count: int) -> bytes:
    data = os.pread(file, count, offset)
    while len(data) < count and (more := os.pread(file, count - len(data), offset + len(data))):
        data += more
    return data


def _extents(file: int, size: int) -> Extents | None:
    """Where a file has data, or None if it has no holes."""
    extents, end = [], 0
    try:
        while end < size and (start := os.lseek(file, end, os.SEEK_DATA)) < size:
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
            extents.append((start, end - start))
    except OSError as error:
        if error.errno != errno.ENXIO:  # which says that the rest is a hole
            return None
    return None if extents == [(0, size)] else extents


class Unpacker:
    """Writes only through open folder descriptors, so it never follows a link in the archive."""

    def __init__(self, top: Path) -> None:
        top.mkdir(exist_ok=True)
        self._top = top
        self._is_root = os.geteuid() == 0
        self._current = ""  # of the cursor, with a slash after each folder
        self._cursor = Cursor(top)
        self._folders: dict[str, tuple[int, int, int, int]] = {}
        self._unchecked_bytes = 0

    def __enter__(self) -> "Unpacker":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            # Last and deepest first: filling a folder changes its time, and its mode may forbid it.
            for name in [] if failure else sorted(self._folders, reverse=True):
                # Opened from its parent, since its new mode may forbid leaving it through `..`.
                where, last = os.path.split(name)
                folder = os.open(last, _OPEN_FOLDER, dir_fd=self._enter(where))
                try:
                    self._set_metadata(folder, Member(name, tar.FOLDER, *self._folders[name]))
                finally:
                    os.close(folder)
        finally:
            self._cursor.close()

    def require_space(self, needed: int) -> None:
        disk = os.statvfs(self._top)
        free = disk.f_bavail * disk.f_frsize
        if needed + _RESERVE_BYTES > free:
            raise tar.no_room(needed + _RESERVE_BYTES, free)
        self._unchecked_bytes = min(free - _RESERVE_BYTES, needed + (64 << 20))

    def add(self, member: Member, reader: Reader) -> None:
        if not member.name or member.kind in _DEVICES:
            return
        if (needed := member.stored + 4096) > self._unchecked_bytes:
            self.require_space(needed)
        self._unchecked_bytes -= needed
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
                self._set_metadata(file, member)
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
            self.require_space(os.fstat(source.fileno()).st_size)
            with open(os.open(name, _NEW_FILE, 0o600, dir_fd=parent), "wb") as copy:
                shutil.copyfileobj(source, copy)
                copy.flush()
                self._set_metadata(copy.fileno(), member)

    def _enter(self, where: str) -> int:
        """Open a folder, and create what is missing of its path. Members mostly come folder by folder."""
        wanted = where and f"{where}/"
        while not wanted.startswith(self._current):
            self._cursor.leave()
            self._current = self._current[: self._current.rfind("/", 0, -1) + 1]
        for step in wanted[len(self._current) :].split("/")[:-1]:
            with suppress(FileExistsError):
                os.mkdir(step, dir_fd=self._cursor.folder)
            self._cursor.enter(step)
            self._current += f"{step}/"
        return self._cursor.folder

    def _set_metadata(self, handle: int, member: Member) -> None:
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
            write_at(file, piece, offset)
            offset += len(piece)
