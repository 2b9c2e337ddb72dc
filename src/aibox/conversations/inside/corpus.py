"""List, search, read and count the conversations in a set of sources.

The `own_` functions do that for the sandbox that they run in, and the jobs at the end for a whole store.
"""

import fcntl
import json
import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from aibox.agents.inside import status
from aibox.agents.inside.status import LiveAgent, SandboxAgent
from aibox.agents.inside.transcripts import Tokens, readers
from aibox.conversations.inside import index, search, sources
from aibox.conversations.inside.messages import File, read
from aibox.conversations.inside.model import (
    STOPPED,
    UNKNOWN,
    Conversation,
    ConversationUsage,
    Listing,
    Match,
    Message,
    Usage,
    UsageBucket,
    deduplicated,
    is_safe_argument,
)
from aibox.conversations.inside.sources import SANDBOX, Source
from aibox.conversations.inside.transcript import location
from aibox.core.errors import AiboxError, UsageError
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

R = TypeVar("R")

INDEX = f"{layout.CACHE}/conversations"
_MAX_QUERY_CHARS = 1000
_MAX_CANDIDATES = (
    20_000  # with more candidates than this, it is faster to look for the first match of each file
)

_HAS = r"folded LIKE :pattern ESCAPE '\'"
_FIRST_OF_EACH_FILE = f"""
    SELECT id, (SELECT id FROM said WHERE file = files.id AND {_HAS} ORDER BY id LIMIT 1) FROM files
"""
_FIRST_OF_CANDIDATES = f"""
    SELECT file, min(id) FROM said
    WHERE id IN (SELECT rowid FROM trigrams(:trigrams)) AND {_HAS} GROUP BY file
"""
_FIRST_WITHOUT_TRIGRAMS = f"""
    SELECT id, (
        SELECT id FROM said
        WHERE file = files.id AND id > (SELECT said FROM progress) AND {_HAS} ORDER BY id LIMIT 1
    ) FROM files
"""
# A fork repeats its parent's replies. They count for the conversation that ended first.
_USAGE_BY_QUARTER_HOUR = """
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


@dataclass(frozen=True)
class Corpus:
    sources: Sequence[Source]
    index_folder: Path | None  # with None, nothing is written
    progress: Callable[[int, int], None] = lambda done, total: None

    @property
    def origins(self) -> set[str]:
        return {source.origin for source in self.sources}

    def listing(self, query: str | None = None) -> Listing:
        """All conversations, or those in which `query` was said."""

        def ask(db: sqlite3.Connection, warnings: list[str]) -> Listing:
            return Listing(deduplicated([each for each, _, _ in self._conversations(db, query)]), warnings)

        return self._query(ask)

    def messages(self, conversation: str) -> Iterator[Message]:
        """All messages of the copy that `listing` shows."""

        def ask(db: sqlite3.Connection, _: list[str]) -> tuple[File, list[File]]:
            copies = {
                each: (source, name)
                for each, source, name in self._conversations(db)
                if each.id == conversation
            }
            own = copies[Listing(deduplicated(list(copies))).find(conversation)]
            rows = db.execute(
                "SELECT shelf, name FROM files WHERE subagent AND conversation = ?", [conversation]
            )
            subagents = [(self._by_key[key], os.fsdecode(name)) for key, name in rows]
            return own, [file for file in subagents if file[0].home == own[0].home]

        return read(*self._query(ask), self.sources)

    def usage(self) -> Usage:
        def ask(db: sqlite3.Connection, warnings: list[str]) -> Usage:
            owners = dict(db.execute("SELECT id, conversation FROM files"))
            folders = dict(db.execute("SELECT conversation, folder FROM files ORDER BY subagent DESC"))
            found = []
            for source in self.sources:
                used: dict[str, list[UsageBucket]] = {}
                rows = db.execute(_USAGE_BY_QUARTER_HOUR, (index.source_key(source),))
                for file, model, start, replies, *tokens in rows:
                    bucket = UsageBucket(model or "unknown", start, replies, Tokens(*tokens))
                    used.setdefault(owners[file], []).append(bucket)
                for name, buckets in used.items():
                    project = source.project or folders[name] or None
                    found.append(ConversationUsage(name, source.agent, project, source.origin, buckets))
            return Usage(found, warnings)

        return self._query(ask)

    @cached_property
    def _by_key(self) -> dict[bytes, Source]:
        return {index.source_key(source): source for source in self.sources}

    def _conversations(
        self, db: sqlite3.Connection, query: str | None = None
    ) -> Iterator[tuple[Conversation, Source, str]]:
        # What one home says about a conversation must not show on another's, so everything is keyed by home.
        homes = {source_key: source.home for source_key, source in self._by_key.items()}
        titles = {
            (homes[source_key], named or own): title
            for source_key, named, own, title in db.execute(
                "SELECT shelf, titles.conversation, files.conversation, title"
                " FROM titles JOIN files ON id = file WHERE NOT subagent ORDER BY rank"
            )
        }
        matches = {}
        if query is not None:
            first = _first_matches(db, query)
            for file, source_key, name in db.execute(
                "SELECT id, shelf, conversation FROM files ORDER BY subagent DESC"
            ):
                if file in first:
                    matches[homes[source_key], name] = first[file]
        for source_key, path, name, folder, updated, messages, prompt, reply in db.execute(
            "SELECT shelf, name, conversation, folder, updated, messages, first_prompt, last_reply"
            " FROM files WHERE messages AND NOT subagent AND conversation != ''"
        ):
            source, key = self._by_key[source_key], (homes[source_key], name)
            title = titles.get(key) or prompt or "Untitled"
            match = matches.get(key) or (search.excerpt("title", title, query) if query else None)
            if query is None or match:
                known = source.project is not None or folder in source.projects
                found = Conversation(
                    id=name,
                    agent=source.agent,
                    project=source.project or folder or None,
                    workspace=source.workspace,
                    origin=source.origin,
                    title=title,
                    updated=updated,
                    messages=messages,
                    last_reply=reply,
                    resumable=known and is_safe_argument(name),
                    match=match,
                    state=STOPPED if source.origin == SANDBOX else UNKNOWN,
                )
                yield found, source, os.fsdecode(path)

    def _query(self, ask: Callable[[sqlite3.Connection, list[str]], R]) -> R:
        """Update the index and run `ask` on it. A damaged or outdated index is rebuilt."""
        path = self.index_folder and self.index_folder / "index.sqlite"
        with ExitStack() as stack:
            if self.index_folder:
                self.index_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context((self.index_folder / "lock").open("w")), fcntl.LOCK_EX)
            try:
                return self._refresh_and_query(path, ask)
            except sqlite3.DatabaseError:
                for ending in ("", "-journal") if path else ():
                    Path(f"{path}{ending}").unlink(missing_ok=True)
            try:
                return self._refresh_and_query(path, ask)
            except sqlite3.DatabaseError as error:
                raise AiboxError(
                    f"cannot keep the index of conversations: {error}",
                    "Nothing was lost. The index needs room on the disk, and SQLite 3.35 or later.",
                ) from error

    def _refresh_and_query(self, path: Path | None, ask: Callable[[sqlite3.Connection, list[str]], R]) -> R:
        warnings: list[str] = []
        with closing(index.connect(path)) as db:
            index.refresh(db, self.sources, warnings.append, self.progress)
            for source_key, name in db.execute("SELECT shelf, name FROM files WHERE skipped"):
                file = location(self._by_key[source_key], os.fsdecode(name))
                warnings.append(f"skipped a line over 64 MB in {file}")
            return ask(db, warnings)


def valid_query(query: str) -> str:
    if not query.strip():
        raise UsageError("there is nothing to search for", "Give a word, or a part of one.")
    if len(query) > _MAX_QUERY_CHARS:
        raise UsageError(
            f"the text to search for has over {_MAX_QUERY_CHARS} characters", "Give a part of it."
        )
    return query


def _first_matches(db: sqlite3.Connection, query: str) -> dict[int, Match]:
    """The first match in each file that has one."""
    needle = search.needle(query)
    grams = sorted({needle[at : at + 3] for at in range(len(needle) - 2)})
    values = {
        "pattern": "%" + re.sub(r"[%_\\]", r"\\\g<0>", needle) + "%",
        "trigrams": " ".join('"' + gram.replace('"', '""') + '"' for gram in grams),
    }
    candidates = f"SELECT count(*) FROM (SELECT 1 FROM trigrams(:trigrams) LIMIT {_MAX_CANDIDATES})"
    selective = grams and db.execute(candidates, values).fetchone()[0] < _MAX_CANDIDATES
    statements = [_FIRST_WITHOUT_TRIGRAMS, _FIRST_OF_CANDIDATES] if selective else [_FIRST_OF_EACH_FILE]
    first = {file: row for statement in statements for file, row in db.execute(statement, values) if row}
    found = {}
    for file, row in first.items():
        role, content = db.execute(
            "SELECT role, coalesce(text, folded) FROM said WHERE id = ?", (row,)
        ).fetchone()
        if match := search.excerpt(role, content, query):
            found[file] = match
    return found


def phone_link(live: LiveAgent) -> str | None:
    """Built from the session id that claude.ai assigned, which is not the transcript's."""
    name = re.fullmatch(r"(?:session_|cse_)?([\w-]{1,200})", live.remote or "", re.ASCII)
    return f"https://claude.ai/code/session_{name[1]}" if name else None


def row_id(live: LiveAgent) -> str:
    """Codex has no conversation until its first prompt."""
    return live.conversation or live.program or f"{live.agent}-{round(live.started * 1000):x}"


def with_live_state(listing: Listing, agents: Iterable[SandboxAgent], *, add_new: bool) -> Listing:
    """Add the state of the running `agents`. With `add_new`, one with no transcript yet gets a row too."""
    rows = {(each.project, each.workspace, each.id): each for each in listing.conversations}
    for placed in agents:
        live = placed.live
        key = (placed.path, placed.workspace, row_id(live))
        # With no conversation, one that works in someone's terminal is about to have one, or to end.
        listed = live.program or (live.agent in readers() and (live.conversation or live.state == "waiting"))
        if add_new and key not in rows and listed and is_safe_argument(row_id(live)):
            rows[key] = _unwritten(placed)
        if row := rows.get(key):
            program = live.program or row.program
            row = replace(row, waiting_for=live.waiting_for, question=live.question, since=live.since)
            rows[key] = replace(row, state=live.state, program=program, link=phone_link(live) or row.link)
    return Listing(deduplicated(list(rows.values())), listing.warnings)


def _unwritten(placed: SandboxAgent) -> Conversation:
    return Conversation(
        id=row_id(placed.live),
        agent=placed.live.agent,
        project=placed.path,
        workspace=placed.workspace,
        origin=SANDBOX,
        title="New conversation",
        updated=min(placed.live.started, time.time()),
        messages=0,
        last_reply="",
        resumable=bool(placed.live.conversation or placed.live.program),
    )


def own_project() -> str:
    return os.environ.get("AIBOX_PROJECT") or os.getcwd()


def own_workspace() -> str | None:
    return os.environ.get("AIBOX_WORKSPACE") or None


def own_corpus() -> Corpus:
    """It has an index of its own, since the store's holds every project's text."""
    found = sources.of_home(Path.home(), "", sources.SANDBOX, own_project(), own_workspace())
    return Corpus(found, Path.home() / ".cache/aibox/conversations")


def own_listing(query: str | None = None) -> Listing:
    found = own_corpus().listing(query)
    agents = [status.SandboxAgent(own_project(), own_workspace(), each) for each in status.read()]
    return with_live_state(found, agents, add_new=query is None)


def own_messages(conversation: Conversation) -> Iterable[Message]:
    return own_corpus().messages(conversation.id) if conversation.messages else []


def listing(job: Job, query: str | None, volume: str | None = None) -> Listing:
    with _store_corpus(job, volume) as corpus:
        found = corpus.listing(query)
        return with_live_state(found, [] if volume else status.everywhere(job.root), add_new=query is None)


def messages(job: Job, conversation: str, volume: str | None = None) -> None:
    """Write each to the job's output, as a line of JSON."""
    with _store_corpus(job, volume) as corpus:
        for message in corpus.messages(conversation):
            job.output.write(
                json.dumps({name: getattr(message, name) for name in Message.__slots__}).encode() + b"\n"
            )


def usage(job: Job, volume: str | None = None) -> Usage:
    with _store_corpus(job, volume) as corpus:
        return corpus.usage()


def sandboxes(job: Job) -> list[tuple[str, str | None]]:
    with opened(job.root, old=True):
        return projects.sandboxes(job.root)


@contextmanager
def _store_corpus(job: Job, volume: str | None) -> Iterator[Corpus]:
    """With `volume`, the job's root is that old volume, and not the store."""
    if volume:
        yield Corpus(sources.of_old_volume(job.root, volume), None)
        return
    with opened(job.root, old=True) as version:
        if version == layout.VERSION:
            yield Corpus(sources.of_store(job.root), job.root / INDEX, job.progress)
        else:  # only a migration writes to an old store
            yield Corpus(sources.of_old_store(job.root), None, job.progress)
