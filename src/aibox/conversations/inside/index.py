"""Keep the index up to date with the transcripts, reading only what was appended."""

import errno
import json
import os
import sqlite3
import stat
import time
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import BinaryIO

from aibox.agents.inside.transcripts import (
    Belongs,
    Event,
    Json,
    Named,
    Ran,
    Reader,
    Said,
    Spent,
    readers,
    text,
)
from aibox.conversations.inside.sources import Source
from aibox.core.files import folder_beneath, open_beneath

LONGEST_CALL = 1000  # of a tool call, this much is searched
_PREVIEW = 200
_HELD = 1_000_000  # characters that wait to be written together

_ADD_REPLY = """
    INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET (input, output, cache_read, cache_write, cache_write_hour) = (?5, ?6, ?7, ?8, ?9)
    WHERE ?5 + ?6 + ?7 + ?8 > input + output + cache_read + cache_write
"""

LONGEST_LINE = 64_000_000
LARGEST_FILE = 4_000_000_000
_DECODER = json.JSONDecoder(strict=False)
_DEEPEST = 8
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)  # gone, or a link where a folder should be

Warn = Callable[[str], None]
Files = list[tuple[str, os.stat_result]]

VERSION = 1
_COMMIT_EVERY = 50_000_000  # bytes read, so that a kill does not waste a long first pass
_TRIGRAM_STEP = 50_000  # characters

_ADD = "INSERT INTO files (shelf, name, conversation, subagent) VALUES (?, ?, ?, ?)"
_FORGET = "DELETE FROM files WHERE id = ?"


@dataclass(slots=True)
class File:
    """A row of `files`, as schema.sql describes it."""

    stamp: str
    seal: int
    offset: int
    memo: str
    skipped: int
    conversation: str
    subagent: bool
    folder: str
    updated: float
    messages: int
    last_key: str
    first_prompt: str
    last_reply: str


_COLUMNS = [column.name for column in fields(File)]
_LOAD = f"SELECT {', '.join(_COLUMNS)} FROM files WHERE id = ?"
_SAVE = f"UPDATE files SET {', '.join(f'{name} = ?' for name in _COLUMNS)} WHERE id = ?"


def fold(words: str) -> str:
    """The form in which texts are compared: one case, and one spelling of each accent."""
    return unicodedata.normalize("NFC", words.casefold().replace("i\u0307", "i"))  # as İ folds


class IndexRow:
    def __init__(self, db: sqlite3.Connection, row: int | None, written: float) -> None:
        """`written` is the time of whatever has none of its own."""
        self.file = File(*db.execute(_LOAD, (row,)).fetchone())
        self._db, self._row, self._written = db, row, written
        self._said: list[tuple[object, ...]] = []
        self._replies: list[tuple[object, ...]] = []
        self._held = 0

    def add(self, event: Event) -> None:
        if isinstance(event, Said):
            if event.role != "output" and event.text and not event.text.isspace():
                self._add_words(event)
        elif isinstance(event, Spent):
            if any(event.tokens):
                key, time = event.key or os.urandom(12).hex(), event.time or self._written
                self._replies.append((self._row, key, event.model[:_PREVIEW], time, *event.tokens))
                self._held += _PREVIEW
        elif isinstance(event, Named):
            if title := _preview(event.title):
                values = (self._row, event.conversation, event.rank, title)
                self._db.execute("REPLACE INTO titles VALUES (?, ?, ?, ?)", values)
        elif isinstance(event, Ran):
            self.file.folder = self.file.folder or event.folder[:4096]
        else:
            self.file.conversation, self.file.subagent = event.conversation[:_PREVIEW], event.subagent
        if self._held > _HELD:
            self._flush()

    def save(self) -> None:
        self._flush()
        self.file.last_reply = _preview(self.file.last_reply)
        self._db.execute(_SAVE, [*(getattr(self.file, name) for name in _COLUMNS), self._row])

    def _add_words(self, said: Said) -> None:
        role, file = said.role, self.file
        words = said.text[:LONGEST_CALL] if role == "tool" else said.text
        if words.isascii() or (folded := fold(words)).encode() == words.encode().lower():
            self._said.append((self._row, role, words, None))
        else:
            self._said.append((self._row, role, folded, words))
        self._held += len(words)
        if role == "summary":
            return
        file.updated = max(file.updated, said.time or 0) or self._written
        if said.aside or role == "tool":
            return
        file.messages += not said.key or said.key != file.last_key
        file.last_key = said.key
        if role == "assistant":
            file.last_reply = words
        elif not file.first_prompt:
            file.first_prompt = _preview(words)

    def _flush(self) -> None:
        self._db.executemany("INSERT INTO said VALUES (NULL, ?, ?, ?, ?)", self._said)
        self._db.executemany(_ADD_REPLY, self._replies)
        self._said, self._replies, self._held = [], [], 0


def _preview(words: str) -> str:
    line = " ".join(words.lstrip()[: _PREVIEW * 2].split())
    return line if len(line) <= _PREVIEW else line[: _PREVIEW - 1] + "…"


def where(shelf: Source, name: str) -> str:
    """A file's place, for a warning."""
    return f"{shelf.source}{name} of {shelf.project}" if shelf.project else f"{shelf.root / shelf.path}{name}"


def tolerate(error: OSError, shelf: Source, name: str, warn: Warn) -> None:
    """One bad file must not hide the others."""
    if error.errno not in _ABSENT:
        warn(f"cannot read {where(shelf, name)}: {error.strerror or error}")


def files(shelf: Source, warn: Warn) -> Files:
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


def opened(shelf: Source, name: str) -> BinaryIO:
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


def connect(path: Path | None) -> sqlite3.Connection:
    """Open an index, or with no path a temporary one. Raises DatabaseError if it is not of this version."""
    db = sqlite3.connect(path or "")
    try:
        db.executescript("PRAGMA synchronous = OFF; PRAGMA page_size = 16384; PRAGMA cache_size = -16000")
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version == 0:
            schema = Path(__file__).with_name("schema.sql").read_text()
            db.executescript(f"BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT")
        elif version != VERSION:
            raise sqlite3.DatabaseError(f"it has version {version}")
    except BaseException:
        db.close()
        raise
    return db


def key(shelf: Source) -> bytes:
    return os.fsencode(f"{shelf.agent} {shelf.root}/{shelf.path}")


def refresh(
    db: sqlite3.Connection, shelves: Sequence[Source], warn: Warn, progress: Callable[[int, int], None]
) -> None:
    known = {(row[0], row[1]): row[2:] for row in db.execute("SELECT shelf, name, id, stamp FROM files")}
    changed = []
    for shelf in shelves:
        place = key(shelf)
        for name, info in files(shelf, warn):
            row, stamp = known.pop((place, os.fsencode(name)), (None, None))
            if stamp != _stamp(info) and (owner := readers()[shelf.agent].owner(shelf.source + name)):
                changed.append((shelf, name, row, owner, info.st_size))
    db.executemany(_FORGET, [(row,) for row, _ in known.values()])
    started, done, saved, total = time.monotonic(), 0, 0, sum(size for *_, size in changed)
    for shelf, name, row, owner, size in changed:
        try:
            with opened(shelf, name) as file:
                _update(db, shelf, name, file, row, owner)
        except OSError as error:
            tolerate(error, shelf, name, warn)
        progress(done := done + size, total)
        if done - saved > _COMMIT_EVERY:
            db.commit()
            saved = done
    _add_trigrams(db, seconds=(time.monotonic() - started) / 20)
    db.commit()


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns}"


def _seal(file: BinaryIO, offset: int) -> int:
    """A checksum of both ends of what has been read."""
    length = min(offset, 512)
    return zlib.crc32(os.pread(file.fileno(), length, 0) + os.pread(file.fileno(), length, offset - length))


def _has_grown(known: File, file: BinaryIO, info: os.stat_result) -> bool:
    inode, size, _ = map(int, (known.stamp or "0 0 0").split())
    return inode == info.st_ino and size < info.st_size and known.seal == _seal(file, known.offset)


def _update(
    db: sqlite3.Connection, shelf: Source, name: str, file: BinaryIO, row: int | None, owner: Belongs
) -> None:
    info = os.fstat(file.fileno())
    if row and (is_whole(name) or not _has_grown(IndexRow(db, row, 0).file, file, info)):
        db.execute(_FORGET, (row,))
        row = None
    if row is None:
        values = (key(shelf), os.fsencode(name), text(owner.conversation), owner.subagent)
        row = db.execute(_ADD, values).lastrowid
    entry = IndexRow(db, row, info.st_mtime)
    known = entry.file
    cursor = Cursor(known.offset, json.loads(known.memo), known.skipped)
    try:
        for event in cursor.events(file, name, readers()[shelf.agent], skim=True):
            entry.add(event)
        known.stamp, known.seal = _stamp(info), _seal(file, cursor.offset)
    except OSError:
        db.execute(_FORGET, (row,))  # or its first part would be there twice
        raise
    known.offset, known.memo, known.skipped = cursor.offset, json.dumps(cursor.memo), cursor.skipped
    entry.save()


def _add_trigrams(db: sqlite3.Connection, seconds: float) -> None:
    """Catch up for about this long, and by one step at the least."""
    deadline, length = time.monotonic() + seconds, 0
    last = None
    for last, folded in db.execute("SELECT id, folded FROM said WHERE id > (SELECT said FROM progress)"):
        db.execute("INSERT INTO trigrams (rowid, folded) VALUES (?, ?)", (last, folded))
        if (length := length + len(folded)) > _TRIGRAM_STEP and time.monotonic() > deadline:
            break
    if last is not None:
        db.execute("UPDATE progress SET said = ?", (last,))
