"""Read, send and write trees of files, following no link even while a sandbox rearranges them.

This is not tar, because `tarfile` takes several times as long as the files themselves, and because the end
must be marked: a sender that was killed must never pass for one that finished.
"""

import errno
import hashlib
import os
import stat
import struct
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

from aibox.core import walk
from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath
from aibox.core.walk import OnError
from aibox.core.walk import Skip as Skip

FILE, LINK, FOLDER = "f", "l", "d"
OLD, NEW = "old/", "new/"  # before each path, in a stream of changes
CHUNK = 1 << 20
LARGE_BYTES = 16 << 20  # a larger file is compared by its digest, and never merged by lines
DIGEST_MARK = b"\0large file, sha256 "

_KINDS = {stat.S_IFREG: FILE, stat.S_IFLNK: LINK, stat.S_IFDIR: FOLDER}
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_SHORT_PATH = 250  # characters, which always fit in macOS's 1,024 bytes
_HOLE = bytes(CHUNK)

Body = Iterable[bytes]

_HEADER = struct.Struct("!cHIqIQ")  # kind, mode, length of the path, seconds, nanoseconds, size
_END = b"."


class Entry(NamedTuple):
    """A file, link or folder. A link's body is its target. Read a body before the next entry."""

    path: str
    kind: str
    mode: int
    mtime_ns: int = 0
    size: int = 0
    body: Body = ()


@dataclass(frozen=True)
class Change:
    """A change to one file, as both the store and the host speak of it."""

    path: str
    how: str  # A, M or D, as in git
    taken: bool = False  # it is on a branch of the real repository

    @classmethod
    def of(cls, path: str, was: bool, now: bool, taken: bool = False) -> "Change":
        return cls(path, "M" if was and now else "A" if now else "D", taken)


def kind_of(info: os.stat_result) -> str | None:
    """None for a socket, pipe or device."""
    return _KINDS.get(stat.S_IFMT(info.st_mode))


def mode_of(info: os.stat_result) -> int:
    """Set-id bits are never copied, and the mode of a link means nothing."""
    return 0o777 if stat.S_ISLNK(info.st_mode) else info.st_mode & 0o777


def body_or_digest(entry: Entry) -> bytes:
    """What versions are compared by: an entry's body, or a digest of it if it is large."""
    if entry.size <= LARGE_BYTES:
        return b"".join(entry.body)
    digest = hashlib.sha256()
    for chunk in entry.body:
        digest.update(chunk)
    return DIGEST_MARK + digest.hexdigest().encode()


def parents(path: str) -> Iterator[str]:
    """The folders above a relative path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def scan(
    root: Path, start: str = "", skip: Skip = walk.keep_all, on_error: OnError = walk.fail
) -> Iterator[walk.Item]:
    """All that is below `start`, with paths from `root`. It refuses a tree that is too deep to take in."""
    with folder_beneath(root, start) as top:
        for item in walk.scan(top, skip, on_error, prefix=start and start + "/"):
            if item.folder_info:
                walk.require_shallow(item.path)
            yield item


def read(
    root: Path, start: str = "", skip: Skip = walk.keep_all, on_error: OnError = walk.fail
) -> Iterator[Entry]:
    """All that is below `start`, with contents. What vanishes meanwhile is left out."""
    for path, name, parent, is_file, info in scan(root, start, skip, on_error):
        if info:
            yield Entry(path, FOLDER, mode_of(info), info.st_mtime_ns)
            continue
        try:
            entry = read_at(parent, name, path, is_file)
        except FileNotFoundError:
            continue
        except OSError as error:
            on_error(path, error)
            continue
        if entry:
            yield entry


def read_one(root: Path, path: str) -> Entry | None:
    """What is at a path, or None if nothing is, or only by way of a link."""
    parent, _, name = path.rpartition("/")
    try:
        with folder_beneath(root, parent) as folder:
            return read_at(folder, name, path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise OSError(error.errno, error.strerror, path) from None


def read_at(folder: int, name: str, path: str, is_file: bool = False) -> Entry | None:
    if not is_file:
        info = os.stat(name, dir_fd=folder, follow_symlinks=False)
        kind = kind_of(info)
        if kind == LINK:
            target = os.fsencode(os.readlink(name, dir_fd=folder))
            return Entry(path, LINK, mode_of(info), info.st_mtime_ns, len(target), (target,))
        if kind != FILE:
            return Entry(path, FOLDER, mode_of(info), info.st_mtime_ns) if kind else None
    return read_open(os.open(name, _READ, dir_fd=folder), path)


def read_open(file: int, path: str) -> Entry | None:
    """Read a file, and close it."""
    try:
        info = os.fstat(file)
        if not stat.S_ISREG(info.st_mode):
            return None
        if info.st_size > CHUNK:
            body = _chunks(os.fdopen(os.dup(file), "rb"), info.st_size)
            return Entry(path, FILE, info.st_mode & 0o777, info.st_mtime_ns, info.st_size, body)
        data = os.read(file, info.st_size)
        return Entry(path, FILE, info.st_mode & 0o777, info.st_mtime_ns, len(data), (data,))
    finally:
        os.close(file)


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Exactly `size` bytes: like tar, this pads a file that shrinks while it is read."""
    with file:
        for offset in range(0, size, CHUNK):
            wanted = min(CHUNK, size - offset)
            yield file.read(wanted).ljust(wanted, b"\0")


def fill(file: int, body: Body) -> None:
    """Write a new file's contents. Long runs of zeros take no room."""
    for chunk in body:
        if chunk == _HOLE:
            os.ftruncate(file, os.lseek(file, CHUNK, os.SEEK_CUR))
            continue
        while chunk:
            chunk = chunk[os.write(file, chunk) :]


class Planter:
    """Writes entries, parents first, in a folder that nothing else can reach yet."""

    def __init__(self, root: Path, owner: tuple[int, int] | None = None) -> None:
        self._top = root
        self._root = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        self._owner = owner if os.geteuid() == 0 and owner != (0, 0) else None
        self._folders: list[Entry] = []
        self._umask = os.umask(0)

    def plant(self, entry: Entry) -> os.stat_result:
        if len(entry.path) <= _SHORT_PATH:  # nearly all, and a `with` for each would show in a large copy
            return self._make(self._root, entry.path, entry)
        with self._reach(entry.path) as (folder, name):
            return self._make(folder, name, entry)

    def _make(self, folder: int, name: str, entry: Entry) -> os.stat_result:
        _, kind, mode, mtime, _, body = entry
        if kind == FILE:
            file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            try:
                fill(file, body)
                if self._owner:
                    os.fchown(file, *self._owner)
                os.utime(file, ns=(mtime, mtime))
                return os.fstat(file)
            finally:
                os.close(file)
        if kind == LINK:
            os.symlink(b"".join(body), os.fsencode(name), dir_fd=folder)
            os.utime(name, ns=(mtime, mtime), dir_fd=folder, follow_symlinks=False)
        else:
            os.mkdir(name, 0o700, dir_fd=folder)
            self._folders.append(entry)
        if self._owner:
            os.chown(name, *self._owner, dir_fd=folder, follow_symlinks=False)
        return os.stat(name, dir_fd=folder, follow_symlinks=False)

    @contextmanager
    def _reach(self, path: str) -> Iterator[tuple[int, str]]:
        """An open folder, and a path from there that is not too long for the system."""
        if len(path) <= _SHORT_PATH:
            yield self._root, path
        else:
            parent, _, name = path.rpartition("/")
            with folder_beneath(self._top, parent) as folder:
                yield folder, name

    def __enter__(self) -> "Planter":
        return self

    def __exit__(self, *_: object) -> None:
        os.umask(self._umask)
        # Last, since a folder may be read-only, and each new entry changes its time.
        for entry in reversed(self._folders):
            with self._reach(entry.path) as (folder, name):
                os.utime(name, ns=(entry.mtime_ns, entry.mtime_ns), dir_fd=folder)
                os.chmod(name, entry.mode, dir_fd=folder)
        os.close(self._root)


def send(entries: Iterable[Entry], pipe: IO[bytes]) -> None:
    waiting = bytearray()  # one write for many small files
    for path, kind, mode, mtime_ns, size, body in entries:
        name = os.fsencode(path)
        waiting += _HEADER.pack(kind.encode(), mode, len(name), *divmod(mtime_ns, 10**9), size)
        waiting += name
        for chunk in body:
            waiting += chunk
            if len(waiting) > CHUNK // 16:
                pipe.write(waiting)
                waiting.clear()
    pipe.write(waiting + _HEADER.pack(_END, 0, 0, 0, 0, 0))
    pipe.flush()


def receive(pipe: IO[bytes]) -> Iterator[Entry]:
    while True:
        kind, mode, length, seconds, nanoseconds, size = _HEADER.unpack(_read_exactly(pipe, _HEADER.size))
        if kind == _END:
            return
        path = os.fsdecode(_read_exactly(pipe, length))
        body = (_read_exactly(pipe, size),) if size <= CHUNK else _frames(pipe, size)
        yield Entry(path, kind.decode(), mode & 0o777, seconds * 10**9 + nanoseconds, size, body)
        if size > CHUNK:
            deque(body, maxlen=0)  # whatever the reader left


def _frames(pipe: IO[bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, CHUNK):
        yield _read_exactly(pipe, min(CHUNK, size - offset))


def _read_exactly(pipe: IO[bytes], count: int) -> bytes:
    data = pipe.read(count)
    if len(data) != count:
        raise AiboxError("the files stopped coming halfway", "Nothing was changed. Try again.")
    return data
