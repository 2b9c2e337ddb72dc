"""The conversations on some shelves: list, search, read and count them."""

import fcntl
import json
import os
import re
import sqlite3
import time
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO, TypeVar

from aibox.agents.inside import status
from aibox.agents.inside.status import Live, Placed
from aibox.agents.inside.transcripts import Reader, Said, readers, text
from aibox.conversations.inside import index, model, sources
from aibox.conversations.inside.index import fold
from aibox.conversations.inside.model import (
    STOPPED,
    UNKNOWN,
    Conversation,
    Listing,
    Match,
    Message,
    Spending,
    is_argument,
    once,
)
from aibox.conversations.inside.sources import SANDBOX, Source
from aibox.core.errors import AiboxError, UsageError
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

R = TypeVar("R")

LONGEST_STEP = 4000  # of a tool call or its output, this much is shown

LONGEST_QUERY = 1000
_BEFORE, _AFTER = 60, 140
_FEW = 20_000  # with more candidates than this, it is faster to look for the first match of each file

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

INDEX = f"{layout.CACHE}/conversations"


@dataclass(frozen=True)
class Library:
    shelves: Sequence[Source]
    folder: Path | None  # for the index. With none, nothing is written
    progress: Callable[[int, int], None] = lambda done, total: None

    @property
    def origins(self) -> set[str]:
        return {shelf.origin for shelf in self.shelves}

    def listing(self, query: str | None = None) -> Listing:
        """All conversations, or those in which `query` was said."""

        def ask(db: sqlite3.Connection, warnings: list[str]) -> Listing:
            return Listing(once([each for each, _, _ in self._found(db, query)]), warnings)

        return self._answer(ask)

    def messages(self, conversation: str) -> Iterator[Message]:
        """The whole of a conversation, from the copy that `listing` shows. A refusal comes at once."""

        def ask(db: sqlite3.Connection, _: list[str]) -> tuple[Source, str]:
            copies = {each: (shelf, name) for each, shelf, name in self._found(db) if each.id == conversation}
            return copies[Listing(once(list(copies))).find(conversation)]

        shelf, name = self._answer(ask)
        return _messages(index.opened(shelf, name), name, readers()[shelf.agent])

    def spending(self) -> model.Spending:
        def ask(db: sqlite3.Connection, warnings: list[str]) -> model.Spending:
            owners = dict(db.execute("SELECT id, conversation FROM files"))
            folders = dict(db.execute("SELECT conversation, folder FROM files ORDER BY subagent DESC"))
            accounts = []
            for shelf in self.shelves:
                used: dict[str, list[model.Tally]] = {}
                for file, tally in model.tallies(db, index.key(shelf)):
                    used.setdefault(owners[file], []).append(tally)
                accounts += [
                    model.Account(
                        name, shelf.agent, shelf.project or folders[name] or None, shelf.origin, its
                    )
                    for name, its in used.items()
                ]
            return model.Spending(accounts, warnings)

        return self._answer(ask)

    def _found(
        self, db: sqlite3.Connection, query: str | None = None
    ) -> Iterator[tuple[Conversation, Source, str]]:
        shelves = {index.key(shelf): shelf for shelf in self.shelves}
        # What one home says about a conversation must not show on another's, so all is keyed by home.
        homes = {
            place: (shelf.agent, shelf.origin, shelf.project, shelf.workspace)
            for place, shelf in shelves.items()
        }
        titles = {
            (homes[place], named or own): title
            for place, named, own, title in db.execute(
                "SELECT shelf, titles.conversation, files.conversation, title"
                " FROM titles JOIN files ON id = file WHERE NOT subagent ORDER BY rank"
            )
        }
        matches = {}
        if query is not None:
            first = first_matches(db, query)
            for file, place, name in db.execute(
                "SELECT id, shelf, conversation FROM files ORDER BY subagent DESC"
            ):
                if file in first:
                    matches[homes[place], name] = first[file]
        for place, path, name, folder, updated, messages, prompt, reply in db.execute(
            "SELECT shelf, name, conversation, folder, updated, messages, first_prompt, last_reply"
            " FROM files WHERE messages AND NOT subagent AND conversation != ''"
        ):
            shelf, key = shelves[place], (homes[place], name)
            title = titles.get(key) or prompt or "Untitled"
            match = matches.get(key) or (in_context("title", title, query) if query else None)
            if query is None or match:
                known = shelf.project is not None or folder in shelf.projects
                found = Conversation(
                    id=name,
                    agent=shelf.agent,
                    project=shelf.project or folder or None,
                    workspace=shelf.workspace,
                    origin=shelf.origin,
                    title=title,
                    updated=updated,
                    messages=messages,
                    last_reply=reply,
                    resumable=known and is_argument(name),
                    match=match,
                    state=STOPPED if shelf.origin == SANDBOX else UNKNOWN,
                )
                yield found, shelf, os.fsdecode(path)

    def _answer(self, ask: Callable[[sqlite3.Connection, list[str]], R]) -> R:
        """Bring the index up to date and ask it. A damaged or outdated one is made again."""
        path = self.folder and self.folder / "index.sqlite"
        with ExitStack() as stack:
            if self.folder:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context((self.folder / "lock").open("w")), fcntl.LOCK_EX)
            try:
                return self._ask(path, ask)
            except sqlite3.DatabaseError:
                for ending in ("", "-journal") if path else ():
                    Path(f"{path}{ending}").unlink(missing_ok=True)
            try:
                return self._ask(path, ask)
            except sqlite3.DatabaseError as error:
                raise AiboxError(
                    f"cannot keep the index of conversations: {error}",
                    "Nothing was lost. The index needs room on the disk, and SQLite 3.35 or later.",
                ) from error

    def _ask(self, path: Path | None, ask: Callable[[sqlite3.Connection, list[str]], R]) -> R:
        warnings: list[str] = []
        shelves = {index.key(shelf): shelf for shelf in self.shelves}
        with closing(index.connect(path)) as db:
            index.refresh(db, self.shelves, warnings.append, self.progress)
            for place, name in db.execute("SELECT shelf, name FROM files WHERE skipped"):
                file = index.where(shelves[place], os.fsdecode(name))
                warnings.append(f"skipped a line over 64 MB in {file}")
            return ask(db, warnings)


def _messages(file: BinaryIO, name: str, reader: Reader) -> Iterator[Message]:
    with file:
        for said in index.Cursor().events(file, name, reader, skim=False):
            if isinstance(said, Said) and not said.aside and said.text.strip():
                words, rest = said.text, len(said.text) - LONGEST_STEP
                if said.role in ("tool", "output") and rest > 0:
                    words = f"{words[:LONGEST_STEP]}\n[and {rest} more characters]"
                yield Message(said.role, words, said.time)


def checked(query: str) -> str:
    if not query.strip():
        raise UsageError("there is nothing to search for", "Give a word, or a part of one.")
    if len(query) > LONGEST_QUERY:
        raise UsageError(f"the text to search for has over {LONGEST_QUERY} characters", "Give a part of it.")
    return query


def first_matches(db: sqlite3.Connection, query: str) -> dict[int, Match]:
    """The first match in each file that has one."""
    needle = fold(text(query))
    grams = sorted({needle[at : at + 3] for at in range(len(needle) - 2)})
    values = {
        "pattern": "%" + re.sub(r"[%_\\]", r"\\\g<0>", needle) + "%",
        "trigrams": " ".join('"' + gram.replace('"', '""') + '"' for gram in grams),
    }
    candidates = f"SELECT count(*) FROM (SELECT 1 FROM trigrams(:trigrams) LIMIT {_FEW})"
    narrow = grams and db.execute(candidates, values).fetchone()[0] < _FEW
    statements = [_FIRST_WITHOUT_TRIGRAMS, _FIRST_OF_CANDIDATES] if narrow else [_FIRST_OF_EACH_FILE]
    first = {file: row for statement in statements for file, row in db.execute(statement, values) if row}
    found = {}
    for file, row in first.items():
        role, words = db.execute(
            "SELECT role, coalesce(text, folded) FROM said WHERE id = ?", (row,)
        ).fetchone()
        if match := in_context(role, words, query):
            found[file] = match
    return found


def in_context(role: str, words: str, query: str) -> Match | None:
    needle, folded = fold(text(query)), fold(words)
    if (start := folded.find(needle)) < 0:
        return None
    end = start + len(needle)
    if not words.isascii() and words.lower() != folded:
        # Folding moved things, as it does when ß becomes ss.
        places = range(len(words) + 1)
        start = bisect_right(places, start, key=lambda at: len(fold(words[:at]))) - 1
        end = max(
            bisect_left(places, end, key=lambda at: len(fold(words[:at]))),
            bisect_right(places, end, key=lambda at: len(fold(words[:at]))) - 1,
        )
    before = ("…" if start > _BEFORE else "") + words[max(start - _BEFORE, 0) : start]
    after = words[end : end + _AFTER] + ("…" if len(words) > end + _AFTER else "")
    return Match(role, *(re.sub(r"\s+", " ", part) for part in (before, words[start:end], after)))


def link(live: Live) -> str | None:
    """Only from the id that claude.ai gave out. The conversation's own id leads nowhere."""
    name = re.fullmatch(r"(?:session_|cse_)?([\w-]{1,200})", live.remote or "", re.ASCII)
    return f"https://claude.ai/code/session_{name[1]}" if name else None


def laid_over(listing: Listing, agents: Iterable[Placed], *, add_new: bool) -> Listing:
    """With `add_new`, an agent that has written nothing yet gets a row too."""
    rows = {(each.project, each.workspace, each.id): each for each in listing.conversations}
    for placed in agents:
        live = placed.live
        key = (placed.path, placed.workspace, live.conversation)
        if add_new and key not in rows and live.agent in readers() and is_argument(live.conversation):
            rows[key] = _new(placed)
        if row := rows.get(key):
            program = live.program or row.program
            rows[key] = replace(row, state=live.state, program=program, link=link(live) or row.link)
    return Listing(once(list(rows.values())), listing.warnings)


def _new(placed: Placed) -> Conversation:
    return Conversation(
        id=placed.live.conversation,
        agent=placed.live.agent,
        project=placed.path,
        workspace=placed.workspace,
        origin=SANDBOX,
        title="New conversation",
        updated=min(placed.live.started, time.time()),
        messages=0,
        last_reply="",
        resumable=True,
    )


def own_project() -> str:
    return os.environ.get("AIBOX_PROJECT") or os.getcwd()


def own_workspace() -> str | None:
    return os.environ.get("AIBOX_WORKSPACE") or None


def own_library() -> Library:
    """With an index of its own, since the store's has every project's words."""
    found = sources.of_home(Path.home(), "", sources.SANDBOX, own_project(), own_workspace())
    return Library(found, Path.home() / ".cache/aibox/conversations")


def own_listing(query: str | None = None) -> Listing:
    found = own_library().listing(query)
    agents = [status.Placed(own_project(), own_workspace(), each) for each in status.read()]
    return laid_over(found, agents, add_new=query is None)


def own_messages(conversation: Conversation) -> Iterable[Message]:
    return own_library().messages(conversation.id) if conversation.messages else []


def listing(job: Job, query: str | None, volume: str | None = None) -> Listing:
    with _library(job, volume) as library:
        found = library.listing(query)
        return laid_over(found, [] if volume else status.everywhere(job.root), add_new=query is None)


def messages(job: Job, conversation: str, volume: str | None = None) -> None:
    """Write each to the job's output, as a line of JSON."""
    with _library(job, volume) as library:
        for message in library.messages(conversation):
            job.output.write(json.dumps(asdict(message)).encode() + b"\n")


def spending(job: Job, volume: str | None = None) -> Spending:
    with _library(job, volume) as library:
        return library.spending()


def sandboxes(job: Job) -> list[tuple[str, str | None]]:
    with opened(job.root, old=True):
        return projects.sandboxes(job.root)


@contextmanager
def _library(job: Job, volume: str | None) -> Iterator[Library]:
    """With `volume`, the job's root is that old volume, and not the store."""
    if volume:
        yield Library(sources.of_old_volume(job.root, volume), None)
        return
    with opened(job.root, old=True) as version:
        if version == layout.VERSION:
            yield Library(sources.of_store(job.root), job.root / INDEX, job.progress)
        else:  # the bash tool may still be using it, so it is neither migrated nor written to
            yield Library(sources.of_old_store(job.root), None, job.progress)
