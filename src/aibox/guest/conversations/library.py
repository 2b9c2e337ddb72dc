"""The conversations on some shelves: list, search, read and count them."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeVar

from aibox.agents.inside.transcripts import Reader, Said, readers
from aibox.core.errors import Refused
from aibox.guest.conversations import index, scan, search, usage
from aibox.guest.conversations.model import (
    STOPPED,
    UNKNOWN,
    Conversation,
    Listing,
    Message,
    is_argument,
    once,
)
from aibox.guest.conversations.shelves import SANDBOX, Shelf

R = TypeVar("R")

LONGEST_STEP = 4000  # of a tool call or its output, this much is shown


@dataclass(frozen=True)
class Library:
    shelves: Sequence[Shelf]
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

        def ask(db: sqlite3.Connection, _: list[str]) -> tuple[Shelf, str]:
            copies = {each: (shelf, name) for each, shelf, name in self._found(db) if each.id == conversation}
            return copies[Listing(once(list(copies))).find(conversation)]

        shelf, name = self._answer(ask)
        return _messages(scan.opened(shelf, name), name, readers()[shelf.agent])

    def spending(self) -> usage.Spending:
        def ask(db: sqlite3.Connection, warnings: list[str]) -> usage.Spending:
            owners = dict(db.execute("SELECT id, conversation FROM files"))
            folders = dict(db.execute("SELECT conversation, folder FROM files ORDER BY subagent DESC"))
            accounts = []
            for shelf in self.shelves:
                used: dict[str, list[usage.Tally]] = {}
                for file, tally in usage.tallies(db, index.key(shelf)):
                    used.setdefault(owners[file], []).append(tally)
                accounts += [
                    usage.Account(
                        name, shelf.agent, shelf.project or folders[name] or None, shelf.origin, its
                    )
                    for name, its in used.items()
                ]
            return usage.Spending(accounts, warnings)

        return self._answer(ask)

    def _found(
        self, db: sqlite3.Connection, query: str | None = None
    ) -> Iterator[tuple[Conversation, Shelf, str]]:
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
            first = search.first_matches(db, query)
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
            match = matches.get(key) or (search.in_context("title", title, query) if query else None)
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
                raise Refused(
                    f"cannot keep the index of conversations: {error}",
                    "Nothing was lost. The index needs room on the disk, and SQLite 3.35 or later.",
                ) from error

    def _ask(self, path: Path | None, ask: Callable[[sqlite3.Connection, list[str]], R]) -> R:
        warnings: list[str] = []
        shelves = {index.key(shelf): shelf for shelf in self.shelves}
        with closing(index.connect(path)) as db:
            index.refresh(db, self.shelves, warnings.append, self.progress)
            for place, name in db.execute("SELECT shelf, name FROM files WHERE skipped"):
                file = scan.where(shelves[place], os.fsdecode(name))
                warnings.append(f"skipped a line over 64 MB in {file}")
            return ask(db, warnings)


def _messages(file: BinaryIO, name: str, reader: Reader) -> Iterator[Message]:
    with file:
        for said in scan.Cursor().events(file, name, reader, skim=False):
            if isinstance(said, Said) and not said.aside and said.text.strip():
                words, rest = said.text, len(said.text) - LONGEST_STEP
                if said.role in ("tool", "output") and rest > 0:
                    words = f"{words[:LONGEST_STEP]}\n[and {rest} more characters]"
                yield Message(said.role, words, said.time)
