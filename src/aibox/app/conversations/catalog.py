"""The conversations in a runtime's store and on this machine, as one list."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from aibox.app.context import Context
from aibox.core.errors import UsageError
from aibox.core.ui import Step
from aibox.guest.conversations import jobs, shelves
from aibox.guest.conversations.library import Library
from aibox.guest.conversations.model import Conversation, Listing, Message, merged
from aibox.guest.conversations.usage import Spending
from aibox.runtimes.protocol import Runtime
from aibox.runtimes.store import Wiring

R = TypeVar("R")


class Source(Protocol):
    def listing(self, query: str | None) -> Listing: ...

    def messages(self, conversation: str) -> list[Message]: ...

    def spending(self) -> Spending: ...


@dataclass(frozen=True)
class Stored:
    """The conversations of a runtime's sandboxes. Looking for them never makes a store."""

    runtime: Runtime
    step: Step | None = None

    def listing(self, query: str | None) -> Listing:
        if not self.runtime.store.exists():
            return Listing()
        return self.runtime.store.stream(Wiring(step=self.step), jobs.listing, query)

    def messages(self, conversation: str) -> list[Message]:
        return self.runtime.store.call(jobs.messages, conversation)

    def spending(self) -> Spending:
        if not self.runtime.store.exists():
            return Spending()
        return self.runtime.store.stream(Wiring(step=self.step), jobs.spending)


@dataclass(frozen=True)
class Catalog:
    stored: Source
    host: Source

    @classmethod
    def of(cls, context: Context, claude_dirs: Sequence[Path] = (), step: Step | None = None) -> "Catalog":
        return cls(Stored(context.runtime, step), on_host(context, claude_dirs))

    def listing(self, query: str | None = None) -> Listing:
        return merged(self._ask(lambda source: source.listing(query)))

    def messages(self, conversation: Conversation) -> list[Message]:
        is_stored = conversation.origin in (shelves.SANDBOX, shelves.OLD_LAYOUT)
        return (self.stored if is_stored else self.host).messages(conversation.id)

    def spending(self) -> Spending:
        stored, host = self._ask(lambda source: source.spending())
        return Spending(stored.accounts + host.accounts, stored.warnings + host.warnings)

    def _ask(self, question: Callable[[Source], R]) -> tuple[R, R]:
        with ThreadPoolExecutor(1) as thread:
            stored = thread.submit(question, self.stored)
            host = question(self.host)  # in this thread, where Ctrl-C reaches it
            return stored.result(), host


def on_host(context: Context, claude_dirs: Sequence[Path]) -> Library:
    """The user's own conversations. Their index stays on this machine, wherever the store is."""
    configured = [Path(os.path.expanduser(folder)) for folder in context.settings.claude_dirs]
    folders = [Path(os.path.abspath(folder)) for folder in (*claude_dirs, *configured)]
    for number, folder in enumerate(folders):
        if not any(os.path.isdir(folder / inner) for inner in ("projects", ".claude/projects")):
            problem = f"{folder} is not a Claude folder"
            if number < len(claude_dirs):
                raise UsageError(problem, "Give --claude-dir one like ~/.claude, with `projects` in it.")
            context.ui.warn(f"{problem}, though claude_dirs names it")  # on a disk that is unplugged, say
    found = shelves.of_host(Path.home(), os.environ, folders)
    return Library(found, context.folders.cache / "conversations")
