"""Keep the index up to date with the transcripts, reading only what was appended."""

import json
import os
import sqlite3
import time
import unicodedata
import zlib
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import BinaryIO

from aibox.guest.conversations import scan
from aibox.guest.conversations.events import Belongs, Event, Named, Ran, Said, Spent, text
from aibox.guest.conversations.readers import readers
from aibox.guest.conversations.shelves import Shelf

VERSION = 1
LONGEST_CALL = 1000  # of a tool call, this much is searched
_PREVIEW = 200
_COMMIT_EVERY = 50_000_000  # bytes read, so that a kill does not waste a long first pass
_TRIGRAM_STEP = 50_000  # characters


@dataclass(slots=True)
class _File:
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


_COLUMNS = ", ".join(column.name for column in fields(_File))
_SLOTS = ", ".join("?" for _ in fields(_File))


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


def key(shelf: Shelf) -> bytes:
    return os.fsencode(f"{shelf.agent} {shelf.root}/{shelf.path}")


def fold(words: str) -> str:
    """The form in which texts are compared: one case, and one spelling of each accent."""
    return unicodedata.normalize("NFC", words.casefold())


def refresh(
    db: sqlite3.Connection, shelves: Sequence[Shelf], warn: scan.Warn, progress: Callable[[int, int], None]
) -> None:
    known = {(row[0], row[1]): row[2:] for row in db.execute("SELECT shelf, name, id, stamp FROM files")}
    changed = []
    for shelf in shelves:
        place = key(shelf)
        for name, info in scan.files(shelf, warn):
            row, stamp = known.pop((place, os.fsencode(name)), (None, None))
            if stamp != _stamp(info) and (owner := readers()[shelf.agent].owner(shelf.source + name)):
                changed.append((shelf, name, row, owner, info.st_size))
    db.executemany("DELETE FROM files WHERE id = ?", [(row,) for row, _ in known.values()])
    started, done, saved, total = time.monotonic(), 0, 0, sum(size for *_, size in changed)
    for shelf, name, row, owner, size in changed:
        with scan.tolerating(shelf, name, warn), scan.opened(shelf, name) as file:
            _update(db, shelf, name, file, row, owner)
        progress(done := done + size, total)
        if done - saved > _COMMIT_EVERY:
            db.commit()
            saved = done
    _add_trigrams(db, seconds=(time.monotonic() - started) / 10)
    db.commit()


def _stamp(info: os.stat_result) -> str:
    return f"{info.st_ino} {info.st_size} {info.st_mtime_ns}"


def _seal(file: BinaryIO, offset: int) -> int:
    """A checksum of both ends of what has been read."""
    length = min(offset, 512)
    return zlib.crc32(os.pread(file.fileno(), length, 0) + os.pread(file.fileno(), length, offset - length))


def _load(db: sqlite3.Connection, row: int | None) -> _File:
    return _File(*db.execute(f"SELECT {_COLUMNS} FROM files WHERE id = ?", (row,)).fetchone())


def _has_grown(known: _File, file: BinaryIO, info: os.stat_result) -> bool:
    inode, size, _ = map(int, (known.stamp or "0 0 0").split())
    return inode == info.st_ino and size < info.st_size and known.seal == _seal(file, known.offset)


def _update(
    db: sqlite3.Connection, shelf: Shelf, name: str, file: BinaryIO, row: int | None, owner: Belongs
) -> None:
    info = os.fstat(file.fileno())
    if row is None or scan.is_whole(name) or not _has_grown(_load(db, row), file, info):
        db.execute("DELETE FROM files WHERE id = ?", (row,))
        row = db.execute(
            "INSERT INTO files (shelf, name, conversation, subagent) VALUES (?, ?, ?, ?)",
            (key(shelf), os.fsencode(name), text(owner.conversation), owner.subagent),
        ).lastrowid
    known = _load(db, row)
    cursor = scan.Cursor(known.offset, json.loads(known.memo), known.skipped)
    try:
        for event in cursor.events(file, name, readers()[shelf.agent], skim=True):
            _note(db, row, known, event, info.st_mtime)
    except OSError:
        db.execute("DELETE FROM files WHERE id = ?", (row,))  # or its first part would be there twice
        raise
    known.stamp, known.seal = _stamp(info), _seal(file, cursor.offset)
    known.offset, known.memo, known.skipped = cursor.offset, json.dumps(cursor.memo), cursor.skipped
    db.execute(f"UPDATE files SET ({_COLUMNS}) = ({_SLOTS}) WHERE id = ?", (*astuple(known), row))


def _note(db: sqlite3.Connection, row: int | None, known: _File, event: Event, written: float) -> None:
    if isinstance(event, Said):
        if event.role != "output" and event.text.strip():
            _note_words(db, row, known, event, written)
    elif isinstance(event, Spent):
        if any(event.tokens):
            name = event.key or f"{known.conversation} {os.urandom(8).hex()}"
            db.execute(
                "INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
                " (input, output, cache_read, cache_write, cache_write_hour) = (?5, ?6, ?7, ?8, ?9)"
                " WHERE ?5 + ?6 + ?7 + ?8 > input + output + cache_read + cache_write",
                (row, name, event.model[:_PREVIEW], event.time or written, *event.tokens),
            )
    elif isinstance(event, Named):
        if title := _preview(event.title):
            db.execute(
                "REPLACE INTO titles VALUES (?, ?, ?, ?)", (row, event.conversation, event.rank, title)
            )
    elif isinstance(event, Ran):
        known.folder = known.folder or event.folder[:4096]
    else:
        known.conversation, known.subagent = event.conversation[:_PREVIEW], event.subagent


def _note_words(db: sqlite3.Connection, row: int | None, known: _File, said: Said, written: float) -> None:
    words = said.text[:LONGEST_CALL] if said.role == "tool" else said.text
    plain = words.isascii() or (folded := fold(words)).encode() == words.encode().lower()
    stored = (words, None) if plain else (folded, words)
    db.execute("INSERT INTO said VALUES (NULL, ?, ?, ?, ?)", (row, said.role, *stored))
    if said.role == "summary":
        return
    known.updated = max(known.updated, said.time or 0) or written
    if said.aside or said.role == "tool":
        return
    known.messages += not said.key or said.key != known.last_key
    known.last_key = said.key
    if said.role == "assistant":
        known.last_reply = _preview(words)
    elif not known.first_prompt:
        known.first_prompt = _preview(words)


def _preview(words: str) -> str:
    line = " ".join(words.lstrip()[: _PREVIEW * 2].split())
    return line if len(line) <= _PREVIEW else line[: _PREVIEW - 1] + "…"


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
