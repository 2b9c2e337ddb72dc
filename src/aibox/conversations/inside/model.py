"""Conversations as plain data, which can cross from a job to the host, and be merged with more."""

import json
import re
import shlex
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from time import gmtime, strftime

from aibox.agents.inside.records import AGENTS
from aibox.agents.inside.transcripts import Json, Role, Tokens
from aibox.conversations.inside.sources import HOST
from aibox.core.errors import AiboxError, NotFound

STOPPED = "stopped"
UNKNOWN = "unknown"  # outside a sandbox, where aibox does not look at programs

_Group = tuple[str, str | None, str, str, str]  # the first fields of a Row

# A fork repeats its parent's replies. They stay with the conversation that ended first.
_TALLIES = """
    SELECT file, model, CAST(time / 900 AS INTEGER) * 900 AS quarter, count(*),
        sum(input), sum(output), sum(cache_read), sum(cache_write), sum(cache_write_hour)
    FROM (
        SELECT replies.*, row_number() OVER (
            PARTITION BY key ORDER BY input + output + cache_read + cache_write DESC, updated, conversation
        ) AS copy
        FROM files JOIN replies ON file = id WHERE shelf = ?
    )
    WHERE copy = 1 GROUP BY file, model, quarter
"""

_MARKUP = re.compile(r"[\\`*\[\]<>]")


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
            raise NotFound(f"no conversation has the id {name!r}", "`sessions list` shows the ids.")
        if len(found) > 1:
            raise AiboxError(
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


@dataclass(frozen=True, slots=True)
class Tally:
    """What a conversation used in a quarter of an hour, which lies within one day in every time zone."""

    model: str
    time: int
    replies: int
    tokens: Tokens


@dataclass(frozen=True, slots=True)
class Account:
    """What one copy of a conversation used, with its subagents."""

    conversation: str
    agent: str
    project: str | None
    origin: str
    tallies: list[Tally]
    machine: str | None = None


@dataclass(frozen=True)
class Spending:
    accounts: list[Account] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    day: str
    project: str | None
    agent: str
    model: str
    origin: str
    replies: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    cache_write_1h_tokens: int
    cost_usd: float | None = None
    machine: str | None = field(default=None, kw_only=True)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens


def tallies(db: sqlite3.Connection, shelf: bytes) -> Iterator[tuple[int, Tally]]:
    for file, model, time, replies, *tokens in db.execute(_TALLIES, (shelf,)):
        yield file, Tally(model or "unknown", time, replies, Tokens(*tokens))


def by_day(accounts: Iterable[Account]) -> list[Row]:
    """Totals for each local day. Of the copies of a conversation, the first that used most counts."""
    fullest: dict[str, Account] = {}
    for account in accounts:
        if _size(account) > _size(fullest.setdefault(account.conversation, account)):
            fullest[account.conversation] = account
    totals: dict[tuple[str | None, _Group], Counter[int]] = defaultdict(Counter)
    for account in fullest.values():
        for tally in account.tallies:
            day = date.fromtimestamp(tally.time).isoformat()
            group = (day, account.project, account.agent, tally.model, account.origin)
            totals[account.machine, group].update(dict(enumerate((tally.replies, *tally.tokens))))
    rows = [Row(*group, *total.values(), machine=at) for (at, group), total in totals.items()]
    return sorted(rows, key=lambda row: (row.day, row.project or "", row.agent, row.model, row.origin))


def _size(account: Account) -> int:
    return sum(sum(tally.tokens) for tally in account.tallies)


def sandbox_options(project: str, workspace: str | None) -> list[str]:
    return ["-C", project, *(["--workspace", workspace] if workspace else [])]


def arguments(conversation: Conversation) -> list[str]:
    """aibox's arguments, or none if it can only be read. A detached agent is joined, not started twice."""
    if not conversation.resumable or conversation.project is None:
        return []
    options = sandbox_options(conversation.project, conversation.workspace)
    options += ["--context", conversation.machine] if conversation.machine else []
    if conversation.program:
        return [*options, "attach", conversation.program]
    return [*options, "run", conversation.agent, *AGENTS[conversation.agent].resume, conversation.id]


def shell_line(conversation: Conversation, options: Sequence[str]) -> str | None:
    words = arguments(conversation)
    # fish reads a backslash even within single quotes, so each is put outside them.
    return shlex.join(["aibox", *options, *words]).replace("\\", "'\\\\'") if words else None


def document(conversation: Conversation, messages: Iterable[Message]) -> Iterator[str]:
    """A paragraph at a time, since a conversation can be larger than memory."""
    for number, paragraph in enumerate(_paragraphs(conversation, messages)):
        yield f"\n{paragraph}\n" if number else f"{paragraph}\n"


def _paragraphs(conversation: Conversation, messages: Iterable[Message]) -> Iterator[str]:
    yield f"# {_plain(conversation.title)}"
    facts = {
        "Id": conversation.id,
        "Agent": conversation.agent,
        "Project": conversation.project,
        "Workspace": conversation.workspace,
        "Origin": conversation.origin,
        "Updated": iso(conversation.updated),
    }
    yield "\n".join(f"- {name}: {_plain(value)}" for name, value in facts.items() if value)
    speaker = None
    for message in messages:
        heading = {"user": "User", "summary": "Summary"}.get(message.role, conversation.agent.title())
        if heading != speaker:
            yield f"## {(speaker := heading)}"
        words = message.text.replace("\r\n", "\n").strip("\n")
        yield _fenced(words, message.role) if message.role in ("tool", "output") else _closed(words)


def _plain(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", words.replace("\n", " "))


def _closed(words: str) -> str:
    """A reply that was cut off in a block of code would turn all that follows into code."""
    fences = re.findall("^ {0,3}(`{3,})", words, re.MULTILINE)
    return f"{words}\n{fences[-1]}" if len(fences) % 2 else words


def _fenced(words: str, label: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return f"{fence}{label}\n{words}\n{fence}"
