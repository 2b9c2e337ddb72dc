"""Conversations and their token usage as plain data, with their JSON and resume command.

Jobs return these types, and the host merges the answers from several stores.
"""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from time import gmtime, strftime

from aibox.agents.inside.events import WaitingFor
from aibox.agents.inside.transcripts import Json, Role, Tokens
from aibox.conversations.inside.sources import HOST
from aibox.core.agent import builtin_agents
from aibox.core.errors import AiboxError, NotFound

STOPPED = "stopped"
UNKNOWN = "unknown"  # aibox tracks no processes outside sandboxes
LEFT_OUT = "The system prompt, and context that the agent's program adds by itself, are left out."

_Group = tuple[str, str | None, str, str, str]  # the first fields of a UsageRow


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
    messages: int  # prompts and replies
    last_reply: str  # its start
    resumable: bool  # in a sandbox
    match: Match | None = None
    state: str = STOPPED  # or, while it is live, "working" or "waiting"
    program: str | None = None  # the detached program that has it open
    link: str | None = None  # its address on claude.ai
    machine: str | None = None  # its Docker context, when several are listed
    waiting_for: WaitingFor | None = None  # this and the next two as in `LiveAgent`
    question: str | None = None
    since: float | None = None

    @property
    def live(self) -> bool:
        return self.state not in (STOPPED, UNKNOWN)

    def to_json(self) -> Json:
        """Its form in `--json`. The page adds to it."""
        found = {name: getattr(self, name) for name in self.__slots__ if name != "since"}
        found["updated"] = iso_time(self.updated)
        found["match"] = self.match and {name: getattr(self.match, name) for name in Match.__slots__}
        return found


@dataclass(frozen=True)
class Place:
    """A sandbox in which a conversation can start."""

    project: str
    workspace: str | None = None


@dataclass(frozen=True)
class Listing:
    conversations: list[Conversation] = field(default_factory=list)  # the latest first
    warnings: list[str] = field(default_factory=list)

    def find(self, name: str) -> Conversation:
        """The conversation with this id, or the only one whose id has this prefix."""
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
    call: str = ""  # the id of the tool call that it is, or belongs to
    subagent: str = ""  # the same on all that one subagent was told, said and did


@dataclass(frozen=True, slots=True)
class UsageBucket:
    """A quarter of an hour's usage. In every time zone, a quarter lies within one day."""

    model: str
    time: int
    replies: int
    tokens: Tokens


@dataclass(frozen=True, slots=True)
class ConversationUsage:
    """What one copy of a conversation used, with its subagents."""

    conversation: str
    agent: str
    project: str | None
    origin: str
    buckets: list[UsageBucket]
    machine: str | None = None


@dataclass(frozen=True)
class Usage:
    conversations: list[ConversationUsage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class UsageRow:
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


def merged(listings: Iterable[Listing]) -> Listing:
    listings = list(listings)
    return Listing(
        deduplicated([each for listing in listings for each in listing.conversations]),
        [warning for listing in listings for warning in listing.warnings],
    )


def deduplicated(conversations: Sequence[Conversation]) -> list[Conversation]:
    """Keep the best copy of each conversation: live, then resumable, latest, longest, and on the host."""
    ranked = sorted(
        conversations, key=lambda c: (c.live, c.resumable, c.updated, c.messages, c.origin == HOST)
    )
    return sorted({each.id: each for each in ranked}.values(), key=lambda each: (-each.updated, each.id))


def by_day(conversations: Iterable[ConversationUsage]) -> list[UsageRow]:
    """Totals for each local day. Of a conversation's copies, the first with the most tokens counts."""
    largest: dict[str, ConversationUsage] = {}
    for used in conversations:
        if _token_count(used) > _token_count(largest.setdefault(used.conversation, used)):
            largest[used.conversation] = used
    totals: dict[tuple[str | None, _Group], Counter[int]] = defaultdict(Counter)
    for used in largest.values():
        for bucket in used.buckets:
            day = date.fromtimestamp(bucket.time).isoformat()
            group = (day, used.project, used.agent, bucket.model, used.origin)
            totals[used.machine, group].update(dict(enumerate((bucket.replies, *bucket.tokens))))
    rows = [UsageRow(*group, *total.values(), machine=at) for (at, group), total in totals.items()]
    return sorted(rows, key=lambda row: (row.day, row.project or "", row.agent, row.model, row.origin))


def _token_count(used: ConversationUsage) -> int:
    return sum(sum(bucket.tokens) for bucket in used.buckets)


def stream_json(rest: Json, items: Iterable[Json], key: str = "sessions") -> Iterator[str]:
    """The object `rest`, with `items` under `key`. One item at a time, since there can be very many."""
    head: Json = {name: value for name, value in rest.items() if name != key} | {key: []}
    yield json.dumps(head).removesuffix("]}")
    for number, item in enumerate(items):
        yield f"{',' if number else ''}\n{json.dumps(item)}"
    yield "]}\n"


def iso_time(time: float) -> str:
    return strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(time))


def is_safe_argument(name: str) -> bool:
    """Whether an id is safe on a command line: a sandbox names its own files, even `--yolo.jsonl`."""
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}", name) is not None


def sandbox_options(project: str, workspace: str | None) -> list[str]:
    return ["-C", project, *(["--workspace", workspace] if workspace else [])]


def resume_arguments(conversation: Conversation) -> list[str]:
    """aibox's arguments, or none if it cannot be resumed. A detached agent is joined, not started twice."""
    if not conversation.resumable or conversation.project is None:
        return []
    options = sandbox_options(conversation.project, conversation.workspace)
    options += ["--context", conversation.machine] if conversation.machine else []
    if conversation.program:
        return [*options, "attach", conversation.program]
    agent = builtin_agents()[conversation.agent]
    return [*options, "run", agent.name, *agent.resume, conversation.id]


def resume_command(conversation: Conversation, options: Sequence[str]) -> str | None:
    args = resume_arguments(conversation)
    if conversation.origin == HOST and conversation.project and is_safe_argument(conversation.id):
        args = ["sessions", "resume", conversation.id]  # which copies it into its sandbox
    # fish reads a backslash even within single quotes, so each is put outside them.
    return shlex.join(["aibox", *options, *args]).replace("\\", "'\\\\'") if args else None
