"""Find transcripts and read their records, whatever a sandbox has put among them."""

import errno
import json
import os
import stat
from collections.abc import Callable, Iterator
from typing import BinaryIO

from aibox.agents.inside.transcripts import Event, Json, Reader
from aibox.core.files import folder_beneath, open_beneath
from aibox.guest.conversations.shelves import Shelf

LONGEST_LINE = 64_000_000
LARGEST_FILE = 4_000_000_000
_DECODER = json.JSONDecoder(strict=False)
_DEEPEST = 8
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # gone, or a link where a folder should be

Warn = Callable[[str], None]
Files = list[tuple[str, os.stat_result]]


def where(shelf: Shelf, name: str) -> str:
    """A file's place, for a warning."""
    return f"{shelf.source}{name} of {shelf.project}" if shelf.project else f"{shelf.root / shelf.path}{name}"


def tolerate(error: OSError, shelf: Shelf, name: str, warn: Warn) -> None:
    """One bad file must not hide the others."""
    if error.errno not in _ABSENT:
        warn(f"cannot read {where(shelf, name)}: {error.strerror or error}")


def files(shelf: Shelf, warn: Warn) -> Files:
    """Each regular file, by what follows the shelf's path in its own."""
    found: Files = []

    def visit(parent: int, entry: str, name: str) -> None:
        try:
            info = os.stat(entry, dir_fd=parent, follow_symlinks=False)
            if stat.S_ISREG(info.st_mode):
                found.append((name, info))
            elif stat.S_ISDIR(info.st_mode) and name.count("/") < _DEEPEST:
                folder = os.open(entry, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                try:
                    for child in os.listdir(folder):
                        visit(folder, child, f"{name}/{child}")
                finally:
                    os.close(folder)
        except OSError as error:
            tolerate(error, shelf, name, warn)

    above, entry = os.path.split(shelf.path)
    try:
        with folder_beneath(shelf.root, above) as folder:
            visit(folder, entry, "")
    except OSError as error:
        tolerate(error, shelf, "", warn)
    return found


def opened(shelf: Shelf, name: str) -> BinaryIO:
    file = open_beneath(shelf.root, shelf.path + name)
    if os.fstat(file.fileno()).st_size > LARGEST_FILE:
        file.close()
        raise OSError("it is over 4 GB")
    return file


def is_whole(name: str) -> bool:
    """Whether a file is one document, which is rewritten rather than appended to."""
    return name.endswith(".json")


class Cursor:
    """A place in a transcript, from which reading can go on when more has been written."""

    def __init__(self, offset: int = 0, memo: Json | None = None, skipped: int = 0) -> None:
        self.offset = offset
        self.memo = memo or {}
        self.skipped = skipped  # lines that were too long

    def events(self, file: BinaryIO, name: str, reader: Reader, *, skim: bool) -> Iterator[Event]:
        """With `skim`, tools' output may be left out."""
        file.seek(self.offset)
        take = file.read if is_whole(name) else file.readline
        while line := take(LONGEST_LINE + 1):
            length, ended = len(line), line.endswith(b"\n")
            record = None
            if length > LONGEST_LINE and (is_whole(name) or not ended):
                self.skipped += 1
                length = file.seek(0, os.SEEK_END) if is_whole(name) else length + _pass_line(file)
            elif not (skim and ended and reader.is_bulk(line)):
                record = _parse(line)
                if record is None and not ended:
                    return  # its writer is not done with it
            self.offset += length
            if record:
                yield from reader.read(record, self.memo)


def _parse(line: bytes) -> Json | None:
    try:
        record = _DECODER.decode(line.decode(errors="replace").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _pass_line(file: BinaryIO) -> int:
    length = 0
    while part := file.readline(1 << 20):
        length += len(part)
        if part.endswith(b"\n"):
            break
    return length
