"""Tokens, from each reply to the totals that people read."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date

from aibox.agents.inside.transcripts import Tokens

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
