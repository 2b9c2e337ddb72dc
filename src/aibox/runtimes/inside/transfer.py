"""Both ends of `aibox cp`. The same code reads and writes on the host and in a sandbox.

The source travels as a stream whose first entry is its top, with an empty path. The receiver has all of the
stream before it writes, and follows no link below the place that it was given.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO

from aibox.core import mounts, tree
from aibox.core.errors import AiboxError
from aibox.core.files import create_beneath, folder_beneath
from aibox.core.walk import require_shallow

SPECIAL = "s"  # the kind of a socket, pipe or device, which travels as its name alone
NOTHING_COPIED = "Nothing was copied."
_LONGEST_LINK = 4096


@dataclass(frozen=True)
class Place:
    """A path whose `root` is trusted. No link is followed on the way from there."""

    root: Path
    below: PurePosixPath = PurePosixPath()  # noqa: RUF009

    @classmethod
    def following(cls, path: str) -> "Place":
        real = Path(os.path.realpath(path))
        return cls(real.parent, PurePosixPath(real.name))

    def __truediv__(self, name: str) -> "Place":
        return Place(self.root, self.below / name)

    def __str__(self) -> str:
        return str(self.root / self.below)

    @property
    def info(self) -> os.stat_result | None:
        with suppress(FileNotFoundError), folder_beneath(self.root, self.below.parent) as folder:
            return os.stat(self.below.name or ".", dir_fd=folder, follow_symlinks=False)
        return None

    @property
    def is_folder(self) -> bool:
        return bool((info := self.info) and stat.S_ISDIR(info.st_mode))


def read(source: Place, skip: tree.Skip = lambda path, is_folder: False) -> Iterator[tree.Entry]:
    with _explained("read", source), folder_beneath(source.root, source.below.parent) as parent:
        if not (top := tree.read_at(parent, source.below.name or ".", "")):
            raise AiboxError(f"{source} is a socket, a pipe or a device", NOTHING_COPIED)
    yield top
    if top.kind != tree.FOLDER:
        return
    start = "/".join(source.below.parts)
    cut = len(start) + bool(start)

    def fail(path: str, error: OSError) -> None:
        raise AiboxError(f"cannot read {source.root / path}: {error.strerror}", NOTHING_COPIED)

    with _explained("read", source):
        for path, name, parent, *_ in tree.scan(
            source.root, start, lambda at, kind: skip(at[cut:], kind), fail
        ):
            with _explained("read", source / path[cut:]), suppress(FileNotFoundError):
                yield tree.read_at(parent, name, path[cut:]) or tree.Entry(path[cut:], SPECIAL, 0)


def entries(spool: IO[bytes]) -> Iterator[tree.Entry]:
    """Read a stream from its start. Each entry is below the top, and in a folder that came before it."""
    spool.seek(0)
    kinds: dict[str, str] = {}
    for entry in tree.receive(spool):
        path, (parent, _, name) = entry.path, entry.path.rpartition("/")
        named = name not in ("", ".", "..") and "\0" not in name and path[0] != "/"
        placed = named and kinds.get(parent) == tree.FOLDER if kinds else not path
        sized = entry.kind in (tree.FILE, tree.FOLDER, SPECIAL) or (
            entry.kind == tree.LINK and 0 < entry.size < _LONGEST_LINK and b"\0" not in b"".join(entry.body)
        )
        if not (placed and sized) or path in kinds:
            raise AiboxError(f"the sandbox sent something that is no file: {path!r}", NOTHING_COPIED)
        if entry.kind == tree.FOLDER:
            require_shallow(path)
        kinds[path] = entry.kind
        yield entry
    if not kinds:
        raise AiboxError("the sandbox sent nothing", NOTHING_COPIED)


def target_of(dest: Place, name: str, top: tree.Entry, *, must_be_folder: bool) -> Place:
    """As with cp, the source goes into a folder that exists. With no `name`, its contents do."""
    with _explained("write", dest):
        if dest.is_folder:
            return dest / name
        if must_be_folder and (dest.info or top.kind != tree.FOLDER):
            raise AiboxError(f"{dest} is not a folder", f"{NOTHING_COPIED} Make it first.")
        if not Place(dest.root, dest.below.parent).is_folder:
            raise AiboxError(
                f"there is no folder {Path(str(dest)).parent}", f"{NOTHING_COPIED} Make it first."
            )
        return dest


def write(incoming: Callable[[], Iterator[tree.Entry]], target: Place) -> None:
    """Look for all that stands in the way, and then give each file its name once it is whole."""
    for entry in incoming():
        with _explained("write", place := target / entry.path):
            _check(entry, place)
    for entry in incoming():
        with _explained(
            "write", place := target / entry.path, "Each file is whole, as it was or as it is new."
        ):
            _put(entry, place)


def _check(entry: tree.Entry, place: Place) -> None:
    if info := place.info:
        there = {tree.FILE: "a file", tree.FOLDER: "a folder", tree.LINK: "a link", None: "a special file"}
        kind = tree.kind_of(info)
        if kind != entry.kind and (kind, entry.kind) != (tree.LINK, tree.FILE):
            raise AiboxError(
                f"{place} is {there[kind]}, and {there[entry.kind]} would replace it",
                f"{NOTHING_COPIED} Move it away, or give another destination.",
            )
    folder = Path(str(place)).parent
    if not (info and entry.kind == tree.FOLDER) and folder.is_dir() and not os.access(folder, os.W_OK):
        raise PermissionError(errno.EACCES, "its folder is read-only")


def _put(entry: tree.Entry, place: Place) -> None:
    if entry.kind == tree.FILE:
        old = place.info
        with create_beneath(place.root, place.below, entry.mode) as file:
            tree.fill(file.fileno(), entry.body)
            if old and stat.S_ISREG(old.st_mode):  # as with cp, a private file stays private
                os.fchmod(file.fileno(), tree.mode_of(old))
        return
    with folder_beneath(place.root, place.below.parent) as folder:
        if entry.kind == tree.LINK:
            part = f".aibox-{os.urandom(6).hex()}.part"
            os.symlink(b"".join(entry.body), part.encode(), dir_fd=folder)
            os.replace(part, place.below.name, src_dir_fd=folder, dst_dir_fd=folder)
        elif not place.is_folder:
            os.mkdir(place.below.name, entry.mode | 0o700, dir_fd=folder)


@contextmanager
def _explained(verb: str, place: Place, hint: str = NOTHING_COPIED) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AiboxError(f"cannot {verb} {place}: {error.strerror}", hint) from None


def _require_lasting(target: Place) -> None:
    """Under bubblewrap, the folders that nothing is mounted on are made anew for each run."""
    table = mounts.current()
    mounted = table[mounts.point_of(Path(str(target)), table)]
    # bubblewrap's own root is the folder /newroot of a tmpfs.
    if mounted.file_system == b"tmpfs" and mounted.root in (b"/", b"/newroot"):
        raise AiboxError(f"the sandbox does not keep {target}", f"{NOTHING_COPIED} Use its home, or /tmp.")


def main(args: list[str]) -> int:
    """In a sandbox: `send PATH` writes the stream, and `receive PATH NAME` reads it."""
    place = Place.following(args[1])
    if args[0] == "send":
        tree.send(read(place), sys.stdout.buffer)
        return 0
    with _explained("write", place), TemporaryFile() as spool:
        copyfileobj(sys.stdin.buffer, spool)
        target = target_of(place, args[2], next(entries(spool)), must_be_folder=args[1].endswith("/"))
        _require_lasting(target)
        write(lambda: (entry for entry in entries(spool) if entry.kind != SPECIAL), target)
    return 0
