"""What the page for all projects reads and does."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import segno

from aibox.app.conversations import phone, terminal
from aibox.app.conversations.catalog import Catalog
from aibox.app.conversations.prices import priced
from aibox.context import Context
from aibox.core.errors import AiboxError, Refused
from aibox.guest.conversations import jobs, resuming
from aibox.guest.conversations.model import Conversation, Listing, Message
from aibox.guest.conversations.phone import suits
from aibox.guest.conversations.usage import Row, by_day
from aibox.guest.page.desk import Action, Outcome, Place
from aibox.host.self_command import AIBOX
from aibox.host.windows import open_window
from aibox.sandboxes import survey


@contextmanager
def _shown() -> Iterator[None]:
    """The page knows only the guest's kind of error."""
    try:
        yield
    except AiboxError as error:
        raise Refused(error.message, error.hint) from error


class HostDesk:
    project = None
    starts: Sequence[Action] = ("terminal", "phone")

    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self.options = terminal.chosen_engine(context)

    @_shown()
    def listing(self, query: str | None) -> Listing:
        return self._catalog.listing(query)

    @_shown()
    def messages(self, conversation: Conversation) -> Iterable[Message]:
        return self._catalog.messages(conversation)

    @_shown()
    def usage(self) -> list[Row]:
        return priced(by_day(self._catalog.spending().accounts))

    @_shown()
    def places(self) -> list[Place]:
        store = self._context.runtime.store
        sandboxes = store.call(jobs.sandboxes) if store.exists() else []
        return [Place(project, workspace) for project, workspace in sandboxes if os.path.isdir(project)]

    def actions(self, conversation: Conversation) -> list[Action]:
        offered: dict[Action, bool] = {
            "terminal": conversation.resumable,
            "phone": suits(conversation),
            "stop": conversation.live,
        }
        return [action for action, possible in offered.items() if possible]

    @_shown()
    def act(self, action: Action, conversation: Conversation) -> Outcome:
        if action == "terminal":
            return _in_a_window(terminal.arguments(self._context, conversation))
        there = survey.on(self._context, conversation.machine)
        if action == "phone":
            return _on_phone(phone.resume(there, conversation, lambda _: None))  # the page has asked
        phone.stop(there, conversation)
        return Outcome("Stopped", conversation.id)

    @_shown()
    def start(self, action: Action, place: Place) -> Outcome:
        if action == "phone":
            return _on_phone(phone.begin(self._context, place.project, place.workspace))
        return _in_a_window([*self.options, *resuming.sandbox_options(place.project, place.workspace)])


def _in_a_window(arguments: list[str]) -> Outcome:
    open_window([*AIBOX, *arguments])
    return Outcome("Opened a terminal")


def _on_phone(link: str) -> Outcome:
    return Outcome(
        "Scan this with your phone", link=link, qr=[list(row) for row in segno.make_qr(link).matrix_iter()]
    )
