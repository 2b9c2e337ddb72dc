"""`--all-contexts`: the conversations of every machine, each marked with its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aibox.app.conversations.catalog import Catalog, in_runtime, on_host
from aibox.context import Context
from aibox.core.ui import Step
from aibox.guest.conversations.model import Conversation, Listing, Message, merged
from aibox.guest.conversations.usage import Spending
from aibox.sandboxes.survey import Machines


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
