"""The conversations in a runtime's store and on this machine as one list."""

import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, TypeVar

from aibox.context import Context
from aibox.conversations.inside import corpus, sources
from aibox.conversations.inside.corpus import Corpus
from aibox.conversations.inside.model import Conversation, Listing, Message, Usage, merged
from aibox.core.errors import UsageError
from aibox.core.ui import Step
from aibox.store.client import Reach, Store, Wiring

if TYPE_CHECKING:
    from aibox.sandboxes.survey import Machines

R = TypeVar("R")


def open_catalog(
    context: Context, claude_dirs: Sequence[Path] = (), all_contexts: bool = False, step: Step | None = None
) -> "Catalog":
    host = _on_host(context, claude_dirs)
    if all_contexts:
        from aibox.sandboxes.survey import Machines

        return _AllContexts([host], Machines(context))
    return Catalog([*_in_store(context, step), host])


class Provider(Protocol):
    @property
    def origins(self) -> Collection[str]: ...

    def listing(self, query: str | None) -> Listing: ...

    def messages(self, conversation: str) -> Iterable[Message]: ...

    def usage(self) -> Usage: ...


@dataclass(frozen=True)
class Catalog:
    """Merges its providers' answers. Of two equal copies of a conversation, the earlier provider's counts."""

    providers: Sequence[Provider]

    def listing(self, query: str | None = None) -> Listing:
        return merged(self._ask_all(lambda provider: provider.listing(query)))

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        provider = next(each for each in self.providers if conversation.origin in each.origins)
        return provider.messages(conversation.id) if conversation.messages else []

    def usage(self) -> Usage:
        answers = self._ask_all(lambda provider: provider.usage())
        return Usage(
            [used for answer in answers for used in answer.conversations],
            [warning for answer in answers for warning in answer.warnings],
        )

    def _ask_all(self, question: Callable[[Provider], R]) -> list[R]:
        *others, last = self.providers
        with ThreadPoolExecutor() as threads:
            answers = threads.map(question, others)
            own = question(last)  # the host's, in this thread, where Ctrl-C reaches it
            return [*answers, own]


@dataclass(frozen=True)
class _AllContexts(Catalog):
    """Adds the store of every Docker context to the host's own conversations."""

    machines: "Machines"

    def listing(self, query: str | None = None) -> Listing:
        answers = self.machines.ask(lambda there: Catalog(_in_store(there)).listing(query))
        marked = [
            Listing([replace(each, machine=name) for each in answer.conversations], answer.warnings)
            for name, answer in answers.items()
        ]
        return merged([*marked, super().listing(query), Listing(warnings=self.machines.warnings)])

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        if conversation.machine is None:
            return super().messages(conversation)
        return Catalog(_in_store(self.machines.contexts[conversation.machine])).messages(conversation)

    def usage(self) -> Usage:
        answers, own = self.machines.ask(lambda there: Catalog(_in_store(there)).usage()), super().usage()
        marked = [
            replace(each, machine=name) for name, answer in answers.items() for each in answer.conversations
        ]
        warnings = [warning for answer in (*answers.values(), own) for warning in answer.warnings]
        return Usage([*marked, *own.conversations], [*warnings, *self.machines.warnings])


@dataclass(frozen=True)
class _Stored:
    """A runtime's store, which a listing never creates. Or one of the first bash aibox's volumes."""

    store: Store
    step: Step | None = None
    volume: str | None = None  # mounted read-only, so it has no index and is read in full each time

    @property
    def origins(self) -> Collection[str]:
        return [self.volume] if self.volume else [sources.SANDBOX, sources.OLD_LAYOUT]

    def listing(self, query: str | None) -> Listing:
        if not (self.volume or self.store.exists()):
            return Listing()
        return self.store.stream(self._wiring, corpus.listing, query, self.volume)

    def messages(self, conversation: str) -> Iterable[Message]:
        """Through a file, so that a failure comes before any message, and no slow reader holds the store."""
        with ExitStack() as on_failure:
            file = on_failure.enter_context(tempfile.TemporaryFile())
            wiring = replace(self._wiring, step=None, drain=lambda stream: shutil.copyfileobj(stream, file))
            self.store.stream(wiring, corpus.messages, conversation, self.volume)
            on_failure.pop_all()
        return _read_messages(file)

    def usage(self) -> Usage:
        if not (self.volume or self.store.exists()):
            return Usage()
        return self.store.stream(self._wiring, corpus.usage, self.volume)

    @property
    def _wiring(self) -> Wiring:
        return Wiring(step=self.step, reach=Reach(volume=self.volume))


def _read_messages(file: IO[bytes]) -> Iterator[Message]:
    import msgspec

    with file:
        file.seek(0)
        yield from map(msgspec.json.Decoder(Message).decode, file)


def _in_store(context: Context, step: Step | None = None) -> list[Provider]:
    store = context.runtime.store
    return [_Stored(store, step), *(_Stored(store, volume=name) for name in store.older.volumes())]


def _on_host(context: Context, claude_dirs: Sequence[Path]) -> Corpus:
    """The user's own conversations. Their index stays on this machine, wherever the store is."""
    configured = [Path(os.path.expanduser(folder)) for folder in context.settings.claude_dirs]
    folders = [Path(os.path.abspath(folder)) for folder in (*claude_dirs, *configured)]
    for number, folder in enumerate(folders):
        if not sources.is_claude_dir(folder):
            problem = f"{folder} is not a Claude folder"
            if number < len(claude_dirs):
                raise UsageError(problem, "Give --claude-dir one like ~/.claude, with `projects` in it.")
            context.ui.warn(f"{problem}, though claude_dirs names it")  # on a disk that is unplugged, say
    named = [source for folder in folders for source in sources.of_claude_dir(folder)]
    found = sources.of_host(Path.home(), os.environ, named)
    return Corpus(found, context.folders.cache / "conversations")
