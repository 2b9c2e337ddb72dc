"""Keep the index up to date with the transcripts, reading only what was appended."""

import json
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from aibox.agents.inside.transcripts import Belongs, readers, text
from aibox.guest.conversations import scan
from aibox.guest.conversations.entry import Entry, File
from aibox.guest.conversations.shelves import Shelf

VERSION = 1
_COMMIT_EVERY = 50_000_000  # bytes read, so that a kill does not waste a long first pass
_TRIGRAM_STEP = 50_000  # characters

_ADD = "INSERT INTO files (shelf, name, conversation, subagent) VALUES (?, ?, ?, ?)"
_FORGET = "DELETE FROM files WHERE id = ?"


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
    db.executemany(_FORGET, [(row,) for row, _ in known.values()])
    started, done, saved, total = time.monotonic(), 0, 0, sum(size for *_, size in changed)
    for shelf, name, row, owner, size in changed:
        try:
            with scan.opened(shelf, name) as file:
                _update(db, shelf, name, file, row, owner)
        except OSError as error:
            scan.tolerate(error, shelf, name, warn)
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
    db: sqlite3.Connection, shelf: Shelf, name: str, file: BinaryIO, row: int | None, owner: Belongs
) -> None:
    info = os.fstat(file.fileno())
    if row and (scan.is_whole(name) or not _has_grown(Entry(db, row, 0).file, file, info)):
        db.execute(_FORGET, (row,))
        row = None
    if row is None:
        values = (key(shelf), os.fsencode(name), text(owner.conversation), owner.subagent)
        row = db.execute(_ADD, values).lastrowid
    entry = Entry(db, row, info.st_mtime)
    known = entry.file
    cursor = scan.Cursor(known.offset, json.loads(known.memo), known.skipped)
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
