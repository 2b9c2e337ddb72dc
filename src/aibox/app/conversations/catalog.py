"""The conversations in a runtime's store and on this machine, as one list."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Protocol, TypeVar

from pydantic import TypeAdapter

from aibox.context import Context
from aibox.core.errors import UsageError
from aibox.core.ui import Step
from aibox.guest.conversations import claude_shelves, jobs, shelves
from aibox.guest.conversations.library import Library
from aibox.guest.conversations.model import Conversation, Listing, Message, merged
from aibox.guest.conversations.usage import Spending
from aibox.runtimes.protocol import Runtime
from aibox.store.client import Reach, Store, Wiring

R = TypeVar("R")


class Source(Protocol):
    @property
    def origins(self) -> Collection[str]: ...

    def listing(self, query: str | None) -> Listing: ...

    def messages(self, conversation: str) -> Iterable[Message]: ...

    def spending(self) -> Spending: ...


@dataclass(frozen=True)
class Stored:
    """The conversations of a runtime's sandboxes. Looking for them never makes a store."""

    runtime: Runtime
    step: Step | None = None
    origins: Collection[str] = (shelves.SANDBOX, shelves.OLD_LAYOUT)

    def listing(self, query: str | None) -> Listing:
        if not self.runtime.store.exists():
            return Listing()
        return self.runtime.store.stream(Wiring(step=self.step), jobs.listing, query)

    def messages(self, conversation: str) -> Iterable[Message]:
        return _fetch_messages(self.runtime.store, Wiring(), conversation)

    def spending(self) -> Spending:
        if not self.runtime.store.exists():
            return Spending()
        return self.runtime.store.stream(Wiring(step=self.step), jobs.spending)


@dataclass(frozen=True)
class OldVolume:
    """A volume of the bash tool's first version. It is mounted read-only, so it is read in full each time."""

    store: Store
    name: str

    @property
    def origins(self) -> Collection[str]:
        return [self.name]

    def listing(self, query: str | None) -> Listing:
        return self.store.stream(self._wiring, jobs.listing, query, self.name)

    def messages(self, conversation: str) -> Iterable[Message]:
        return _fetch_messages(self.store, self._wiring, conversation, self.name)

    def spending(self) -> Spending:
        return self.store.stream(self._wiring, jobs.spending, self.name)

    @property
    def _wiring(self) -> Wiring:
        return Wiring(reach=Reach(volume=self.name))


@dataclass(frozen=True)
class Catalog:
    """Of two equal copies of a conversation, the one from the earlier source counts."""

    sources: Sequence[Source]

    @classmethod
    def of(cls, context: Context, claude_dirs: Sequence[Path] = (), step: Step | None = None) -> "Catalog":
        host = on_host(context, claude_dirs)
        return cls([*in_runtime(context.runtime, step), host])

    def listing(self, query: str | None = None) -> Listing:
        return merged(self._ask(lambda source: source.listing(query)))

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        source = next(source for source in self.sources if conversation.origin in source.origins)
        return source.messages(conversation.id) if conversation.messages else []

    def spending(self) -> Spending:
        answers = self._ask(lambda source: source.spending())
        return Spending(
            [account for answer in answers for account in answer.accounts],
            [warning for answer in answers for warning in answer.warnings],
        )

    def _ask(self, question: Callable[[Source], R]) -> list[R]:
        *others, last = self.sources
        with ThreadPoolExecutor() as threads:
            answers = threads.map(question, others)
            own = question(last)  # the host's, in this thread, where Ctrl-C reaches it
            return [*answers, own]


def _fetch_messages(
    store: Store, wiring: Wiring, conversation: str, volume: str | None = None
) -> Iterator[Message]:
    """Through a file, so that a failure comes before any message, and no slow reader holds the store."""
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile())
        saving = replace(wiring, drain=lambda stream: shutil.copyfileobj(stream, file))
        store.stream(saving, jobs.messages, conversation, volume)
        on_failure.pop_all()
    return _read_messages(file)


def _read_messages(file: IO[bytes]) -> Iterator[Message]:
    with file:
        file.seek(0)
        yield from map(TypeAdapter(Message).validate_json, file)


def in_runtime(runtime: Runtime, step: Step | None = None) -> list[Source]:
    store = runtime.store
    return [Stored(runtime, step), *(OldVolume(store, name) for name in store.older.volumes())]


def on_host(context: Context, claude_dirs: Sequence[Path]) -> Library:
    """The user's own conversations. Their index stays on this machine, wherever the store is."""
    configured = [Path(os.path.expanduser(folder)) for folder in context.settings.claude_dirs]
    folders = [Path(os.path.abspath(folder)) for folder in (*claude_dirs, *configured)]
    for number, folder in enumerate(folders):
        if not claude_shelves.is_claude_dir(folder):
            problem = f"{folder} is not a Claude folder"
            if number < len(claude_dirs):
                raise UsageError(problem, "Give --claude-dir one like ~/.claude, with `projects` in it.")
            context.ui.warn(f"{problem}, though claude_dirs names it")  # on a disk that is unplugged, say
    named = [shelf for folder in folders for shelf in claude_shelves.of_claude_dir(folder)]
    found = shelves.of_host(Path.home(), os.environ, named)
    return Library(found, context.folders.cache / "conversations")
