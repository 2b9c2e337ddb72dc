"""One transcript's entry in the index, and how each event adds to it."""

import os
import sqlite3
import unicodedata
from dataclasses import dataclass, fields

from aibox.agents.inside.transcripts import Event, Named, Ran, Said, Spent

LONGEST_CALL = 1000  # of a tool call, this much is searched
_PREVIEW = 200
_HELD = 1_000_000  # characters that wait to be written together

_ADD_REPLY = """
    INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET (input, output, cache_read, cache_write, cache_write_hour) = (?5, ?6, ?7, ?8, ?9)
    WHERE ?5 + ?6 + ?7 + ?8 > input + output + cache_read + cache_write
"""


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


class Entry:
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
