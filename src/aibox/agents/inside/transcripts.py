"""The events that a reader makes of a transcript, and safe accessors for its untrusted JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

from aibox.agents.inside.hooks import agent_modules

if TYPE_CHECKING:
    from sqlite3 import Connection

Json = dict[str, Any]
Role = Literal[
    "user",
    "command",  # typed by the user, and run by the agent's program: `!make` or `/model`
    "assistant",
    "thinking",
    "plan",
    "summary",
    "tool",  # a call that the agent made, as `NAME: SUBJECT`
    "input",  # its other arguments
    "diff",  # what it changes, as a unified diff
    "output",
    "error",
    "denied",  # why a call did not run: the user or a rule refused it
    "image",  # an IMAGE_URL
    "note",  # what happened besides, or what is left out here
]
IMAGE_URL = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,([A-Za-z0-9+/]++={0,2})")


class Tokens(NamedTuple):
    input: int = 0  # neither read from a cache nor written to one
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_hour: int = 0  # the part of `cache_write` that is kept for an hour, and costs more


@dataclass(slots=True)
class Owner:
    """The conversation that a file belongs to. For a subagent's file, the one that started it."""

    conversation: str
    subagent: bool = False


@dataclass(slots=True)
class Cwd:
    """The folder that the agent ran in. The first one counts."""

    folder: str


@dataclass(slots=True)
class Title:
    """The highest rank wins, and the latest among equals."""

    title: str
    rank: int
    conversation: str = ""  # if it is not the file's own


@dataclass(slots=True)
class Text:
    """A message, or a part of one."""

    role: Role
    text: str
    time: float | None
    key: str = ""  # the same on consecutive parts of one message
    aside: str = ""  # names the subagent, if its words are in its parent's file
    call: str = ""  # the id of the call that it came of


@dataclass(slots=True)
class Call:
    """A call of a tool. calls.py turns it into text."""

    name: object
    arguments: object
    time: float | None
    id: str = ""
    aside: str = ""


@dataclass(slots=True)
class Saved:
    """Output that was too long for the transcript, which has only `preview`."""

    name: str  # of the file that has it, in the transcript's source
    preview: Text


@dataclass(slots=True)
class Base:
    """The conversation begins with a part of another transcript, as a fork does."""

    ending: str  # of that file's name
    size: int  # of the part, in bytes


@dataclass(slots=True)
class Cost:
    """What one reply cost. Of several with the same key, in any file of a home, the largest counts."""

    key: str
    model: str
    time: float | None
    tokens: Tokens


Event = Owner | Cwd | Title | Text | Call | Saved | Base | Cost

_SURROGATE = re.compile("[\ud800-\udfff]")
_LAST_TIME = 2**35  # past this, some platforms have no date for it


def text(value: object) -> str:
    """A string that SQLite and UTF-8 can hold, or nothing."""
    if not isinstance(value, str):
        return ""
    return value if value.isascii() and "\0" not in value else _storable(value)


def _storable(words: str) -> str:
    try:
        words.encode()  # ten times as fast as looking for a surrogate
    except UnicodeEncodeError:
        words = _SURROGATE.sub("\ufffd", words)
    return words.replace("\0", "\ufffd")


def fields(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def blocks(value: object) -> list[Json]:
    """The parts of a message, which is a string or a list."""
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return [part for part in value if isinstance(part, dict)] if isinstance(value, list) else []


def prose(value: object) -> str:
    """The text in the parts of a message."""
    return "\n".join(filter(None, (text(part.get("text")) for part in blocks(value))))


def count(value: object) -> int:
    return value if isinstance(value, int) and 0 <= value < 2**40 else 0


def moment(value: object) -> float | None:
    try:
        seconds = datetime.fromisoformat(value).timestamp() if isinstance(value, str) else 0
    except (ValueError, OverflowError):
        return None
    return seconds if 0 < seconds < _LAST_TIME else None


def attachments(content: object, time: float | None, aside: str = "", call: str = "") -> Iterator[Text]:
    """The images among the parts of a message, and a note for each other part that is not text."""
    for part in blocks(content):
        if "text" in part or part.get("type") in ("tool_result", "toolCall", "thinking"):
            continue
        inner = fields(part.get("source") or part.get("inlineData")) or part
        kind = text(inner.get("media_type") or inner.get("mimeType") or part.get("mime") or part.get("type"))
        data = text(inner.get("data"))
        url = f"data:{kind};base64,{data}" if data else text(part.get("image_url") or part.get("url"))
        if url.startswith("data:image/"):
            yield Text("image", url, time, aside=aside, call=call)
        elif kind:
            name = text(part.get("filename") or part.get("displayName") or part.get("tool_name")) or kind
            yield Text(
                "note", f"A part of the message is left out: {name[:200]}", time, aside=aside, call=call
            )


class Reader(Protocol):
    """It is a FileReader or a DatabaseReader."""

    FOLDER: str  # the agent's own folder in a home
    FOLDER_VARIABLE: str  # the variable that moves it
    SOURCES: tuple[str, ...]  # the files and folders in there that hold conversations


class FileReader(Reader, Protocol):
    def owner(self, path: str) -> Owner | None:
        """What a file's path says about its conversation, or None if it is not to be read."""

    def is_bulk(self, line: bytes) -> bool:
        """Whether a line is surely just boilerplate or a tool's output, which the index need not parse."""

    def read(self, record: Json, memo: Json) -> Iterator[Event]:
        """Interpret a line of a `.jsonl` file, or the whole of a `.json` file.

        `memo` is the reader's own, from one record of a file to the next, and is saved as JSON.
        """


class DatabaseReader(Reader, Protocol):
    """Each source is an SQLite file, or a folder of them, with names that end in `.db`."""

    def stamps(self, db: "Connection") -> dict[str, str]:
        """Each conversation, with a text that changes when it does."""

    def events(self, db: "Connection", conversation: str) -> Iterator[Event]: ...


def database_reader(agent: str) -> DatabaseReader | None:
    return cast(DatabaseReader, reader) if hasattr(reader := readers()[agent], "stamps") else None


def file_reader(agent: str) -> FileReader:
    return cast(FileReader, readers()[agent])


@cache
def readers() -> dict[str, Reader]:
    return agent_modules("transcripts")
