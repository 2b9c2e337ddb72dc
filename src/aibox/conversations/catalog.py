"""The conversations in a runtime's store and on this machine, as one list."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Protocol, TypeVar

from genai_prices import Usage, calc_price
from pydantic import TypeAdapter

from aibox.context import Context
from aibox.conversations.inside import library, sources
from aibox.conversations.inside.library import Library
from aibox.conversations.inside.model import Conversation, Listing, Message, Row, Spending, merged
from aibox.core.errors import UsageError
from aibox.core.ui import Step
from aibox.runtimes.protocol import Runtime
from aibox.sandboxes.survey import Machines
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
    origins: Collection[str] = (sources.SANDBOX, sources.OLD_LAYOUT)

    def listing(self, query: str | None) -> Listing:
        if not self.runtime.store.exists():
            return Listing()
        return self.runtime.store.stream(Wiring(step=self.step), library.listing, query)

    def messages(self, conversation: str) -> Iterable[Message]:
        return _fetch_messages(self.runtime.store, Wiring(), conversation)

    def spending(self) -> Spending:
        if not self.runtime.store.exists():
            return Spending()
        return self.runtime.store.stream(Wiring(step=self.step), library.spending)


@dataclass(frozen=True)
class OldVolume:
    """A volume of the bash tool's first version. It is mounted read-only, so it is read in full each time."""

    store: Store
    name: str

    @property
    def origins(self) -> Collection[str]:
        return [self.name]

    def listing(self, query: str | None) -> Listing:
        return self.store.stream(self._wiring, library.listing, query, self.name)

    def messages(self, conversation: str) -> Iterable[Message]:
        return _fetch_messages(self.store, self._wiring, conversation, self.name)

    def spending(self) -> Spending:
        return self.store.stream(self._wiring, library.spending, self.name)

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
        store.stream(saving, library.messages, conversation, volume)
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
        if not sources.is_claude_dir(folder):
            problem = f"{folder} is not a Claude folder"
            if number < len(claude_dirs):
                raise UsageError(problem, "Give --claude-dir one like ~/.claude, with `projects` in it.")
            context.ui.warn(f"{problem}, though claude_dirs names it")  # on a disk that is unplugged, say
    named = [shelf for folder in folders for shelf in sources.of_claude_dir(folder)]
    found = sources.of_host(Path.home(), os.environ, named)
    return Library(found, context.folders.cache / "conversations")


def catalog_of(
    context: Context, claude_dirs: Sequence[Path], all_contexts: bool, step: Step | None = None
) -> Catalog:
    if not all_contexts:
        return Catalog.of(context, claude_dirs, step)
    return Everywhere([on_host(context, claude_dirs)], Machines(context))


@dataclass(frozen=True)
class Everywhere(Catalog):
    """Its own sources are the host's, which belong to no context."""

    machines: Machines

    def listing(self, query: str | None = None) -> Listing:
        answers = self.machines.ask(lambda there: _stored(there).listing(query))
        marked = [
            Listing([replace(each, machine=name) for each in answer.conversations], answer.warnings)
            for name, answer in answers.items()
        ]
        return merged([*marked, super().listing(query), Listing(warnings=self.machines.warnings)])

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        if conversation.machine is None:
            return super().messages(conversation)
        return _stored(self.machines.contexts[conversation.machine]).messages(conversation)

    def spending(self) -> Spending:
        answers, own = self.machines.ask(lambda there: _stored(there).spending()), super().spending()
        marked = [replace(each, machine=name) for name, answer in answers.items() for each in answer.accounts]
        warnings = [warning for answer in (*answers.values(), own) for warning in answer.warnings]
        return Spending([*marked, *own.accounts], [*warnings, *self.machines.warnings])


def _stored(context: Context) -> Catalog:
    return Catalog(in_runtime(context.runtime))


def priced(rows: Iterable[Row]) -> list[Row]:
    return [replace(row, cost_usd=_cost(row)) for row in rows]


def _cost(row: Row) -> float | None:
    """Some prices rise with the size of one request, so it is the average reply that is priced."""
    totals = {
        "input_tokens": row.input_tokens + row.cache_read_tokens + row.cache_write_tokens,
        "output_tokens": row.output_tokens,
        "cache_read_tokens": row.cache_read_tokens,
        "cache_write_tokens": row.cache_write_tokens,
        "cache_write_1h_tokens": row.cache_write_1h_tokens,
    }
    average = Usage(**{name: total / row.replies for name, total in totals.items() if total})
    day = datetime.fromisoformat(row.day).replace(hour=12, tzinfo=UTC)
    try:
        price = calc_price(average, row.model, genai_request_timestamp=day).total_price
    except (LookupError, ValueError):  # a model that it does not know, or counts that do not add up
        return None
    return round(float(price) * row.replies, 6)
