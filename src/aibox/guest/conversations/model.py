"""Conversations as plain data, which can cross from a job to the host, and be merged with more."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from time import gmtime, strftime

from aibox.agents.inside.transcripts import Json, Role
from aibox.core.errors import Refused
from aibox.guest.conversations.shelves import HOST

STOPPED = "stopped"
UNKNOWN = "unknown"  # outside a sandbox, where aibox does not look at programs


@dataclass(frozen=True, slots=True)
class Match:
    """Where a search found its text."""

    role: str
    before: str
    text: str
    after: str


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    agent: str
    project: str | None
    workspace: str | None
    origin: str
    title: str
    updated: float
    messages: int
    last_reply: str
    resumable: bool
    match: Match | None = None
    state: str = STOPPED  # or, while it is live, "working" or "waiting"
    program: str | None = None  # the detached program that has it open
    link: str | None = None  # to it on the phone
    machine: str | None = None  # its Docker context, when several are listed

    @property
    def live(self) -> bool:
        return self.state not in (STOPPED, UNKNOWN)

    def public(self) -> Json:
        """As `--json` and the page have it."""
        found = {name: getattr(self, name) for name in self.__slots__}
        found["updated"] = iso(self.updated)
        found["match"] = self.match and {name: getattr(self.match, name) for name in Match.__slots__}
        return found


@dataclass(frozen=True)
class Listing:
    conversations: list[Conversation] = field(default_factory=list)  # the latest first
    warnings: list[str] = field(default_factory=list)

    def find(self, name: str) -> Conversation:
        """The conversation with this id, or the only one whose id starts so."""
        found = [each for each in self.conversations if each.id == name]
        found = found or [each for each in self.conversations if name and each.id.startswith(name)]
        if not found:
            raise Refused(
                f"no conversation has the id {name!r}", "`sessions list` shows the ids.", kind="missing"
            )
        if len(found) > 1:
            raise Refused(
                f"{len(found)} conversations have an id that starts with {name!r}", "Give more of it."
            )
        return found[0]


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    text: str
    time: float | None


def merged(listings: Iterable[Listing]) -> Listing:
    """One list, in which a conversation that was found twice stands once."""
    listings = list(listings)
    return Listing(
        once([each for listing in listings for each in listing.conversations]),
        [warning for listing in listings for warning in listing.warnings],
    )


def once(conversations: Sequence[Conversation]) -> list[Conversation]:
    """Of the copies of each, keep the one to go on with: live, resumable, latest, longest, the original."""
    ranked = sorted(
        conversations, key=lambda c: (c.live, c.resumable, c.updated, c.messages, c.origin == HOST)
    )
    return sorted({each.id: each for each in ranked}.values(), key=lambda each: (-each.updated, each.id))


def as_json(rest: Json, items: Iterable[Json], key: str = "sessions") -> Iterator[str]:
    """`rest` with a list under `key`, a line at a time: twenty thousand are too many to hold as JSON too."""
    yield json.dumps({name: value for name, value in rest.items() if name != key} | {key: []}).removesuffix(
        "]}"
    )
    for number, item in enumerate(items):
        yield f"{',' if number else ''}\n{json.dumps(item)}"
    yield "]}\n"


def is_argument(name: str) -> bool:
    """Whether an id is safe on a command line: a sandbox names its own files, even `--yolo.jsonl`."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", name) is not None


def iso(time: float) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(time))
