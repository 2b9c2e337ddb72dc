"""A conversation arranged for reading: each call with what came of it, and each subagent's work in one place.

The text is kept in a temporary file, since a conversation can be larger than memory.
"""

import os
import tempfile
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from aibox.agents.inside.transcripts import Role
from aibox.conversations.inside import search
from aibox.conversations.inside.model import Message

_RESULTS = ("input", "diff", "output", "error", "denied")  # these belong to a call, even if they name none


class Part(NamedTuple):
    role: Role
    offset: int
    size: int


@dataclass(slots=True)
class Entry:
    role: Role | Literal["subagent"]
    time: float | None
    parts: list[Part] = field(default_factory=list)
    entries: list["Entry"] = field(default_factory=list)  # a subagent's
    stamp: int = 0  # changes with what it holds

    def part(self, role: Role) -> Part | None:
        return next((part for part in self.parts if part.role == role), None)


class Thread:
    def __init__(self, messages: Iterable[Message]) -> None:
        self.entries: list[Entry] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts while any request uses the thread)
        weakref.finalize(self, self._file.close)
        self._size = 0
        self._subagents: dict[str, Entry] = {}
        self._calls: dict[tuple[str, str], Entry] = {}  # by subagent and id. Under no id is the latest
        for message in messages:
            self._add(message)
        self._file.flush()

    def text(self, part: Part, limit: int | None = None) -> str:
        size = min(part.size, limit or part.size)
        return os.pread(self._file.fileno(), size, part.offset).decode(errors="ignore")

    def matches(self, entries: list[Entry], query: str) -> list[int]:
        """The numbers of those that have `query` in them."""
        wanted = search.needle(query)

        def has(entry: Entry) -> bool:
            said = (part for part in entry.parts if part.role in search.SEARCHED)
            found = any(search.has(part.role, self.text(part), wanted) for part in said)
            return found or any(map(has, entry.entries))

        return [number for number, entry in enumerate(entries) if has(entry)] if wanted else []

    def _add(self, message: Message) -> None:
        data = message.text.encode(errors="replace")
        part = Part(message.role, self._size, len(data))
        self._size += self._file.write(data)
        siblings = self.entries
        if message.subagent:
            if message.subagent not in self._subagents:
                self.entries.append(
                    self._subagents.setdefault(message.subagent, Entry("subagent", message.time))
                )
            subagent = self._subagents[message.subagent]
            subagent.stamp = zlib.crc32(data, subagent.stamp)
            siblings = subagent.entries
        entry = self._owner(message, siblings)
        if entry is None:
            siblings.append(entry := Entry(message.role, message.time))
            if message.role in ("tool", "command", "plan"):
                self._calls[message.subagent, message.call] = self._calls[message.subagent, ""] = entry
        if message.role == "diff" and (asked := entry.part("diff")):
            entry.parts[entry.parts.index(asked)] = part  # what was done, in place of what was asked for
        else:
            entry.parts.append(part)
        entry.stamp = zlib.crc32(data, entry.stamp)

    def _owner(self, message: Message, siblings: list[Entry]) -> Entry | None:
        """The entry that a message is a further part of."""
        if message.role in ("tool", "command", "plan"):
            return None
        if message.call or message.role in _RESULTS:
            return self._calls.get((message.subagent, message.call))
        if message.role == "image" and siblings and siblings[-1].role == "user":
            return siblings[-1]
        return None
