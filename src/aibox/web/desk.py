"""What the page for all projects reads and does."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aibox.app.context import Context
from aibox.app.conversations.catalog import Catalog
from aibox.app.conversations.prices import priced
from aibox.core.errors import AiboxError
from aibox.guest.conversations import jobs, resuming
from aibox.guest.conversations.model import Conversation, Listing, Message
from aibox.guest.conversations.usage import Row, by_day
from aibox.guest.errors import Refused
from aibox.guest.page.desk import Action, Outcome, Place
from aibox.host.windows import open_window


@contextmanager
def _shown() -> Iterator[None]:
    """The page knows only the guest's kind of error."""
    try:
        yield
    except AiboxError as error:
        raise Refused(error.message, error.hint) from error


class HostDesk:
    project = None
    starts: Sequence[Action] = ("terminal",)

    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        given = {"--runtime": context.options.runtime, "--context": context.options.context}
        self.options = [word for name, value in given.items() if value for word in (name, value)]

    @_shown()
    def listing(self, query: str | None) -> Listing:
        return self._catalog.listing(query)

    @_shown()
    def messages(self, conversation: Conversation) -> list[Message]:
        return self._catalog.messages(conversation)

    @_shown()
    def usage(self) -> list[Row]:
        return priced(by_day(self._catalog.spending().accounts))

    @_shown()
    def places(self) -> list[Place]:
        store = self._context.runtime.store
        return [Place(*sandbox) for sandbox in store.call(jobs.sandboxes)] if store.exists() else []

    def actions(self, conversation: Conversation) -> list[Action]:
        return ["terminal"] if conversation.resumable else []

    @_shown()
    def act(self, action: Action, conversation: Conversation) -> Outcome:
        return self._in_terminal(resuming.arguments(conversation))

    @_shown()
    def start(self, action: Action, place: Place) -> Outcome:
        return self._in_terminal(resuming.sandbox_options(place.project, place.workspace))

    def _in_terminal(self, arguments: list[str]) -> Outcome:
        # -P, or a folder named aibox in the current one, which a sandbox may have written, would be run.
        open_window([sys.executable, "-P", "-m", "aibox", *self.options, *arguments])
        return Outcome("Opened a terminal")
