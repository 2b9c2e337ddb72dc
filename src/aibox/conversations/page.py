"""Serve the page for all projects, on this machine's loopback."""

import errno
import logging
import os
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import segno
from waitress.server import create_server

from aibox.context import Context
from aibox.conversations import phone, resume
from aibox.conversations.catalog import Catalog
from aibox.conversations.controls import HostControls
from aibox.conversations.inside import model
from aibox.conversations.inside.model import Conversation, Listing, Message, Place, UsageRow, by_day
from aibox.conversations.inside.phone import is_supported
from aibox.conversations.inside.site import MAX_BODY_BYTES, AccessCheck, Action, Outcome, Site
from aibox.conversations.prices import priced
from aibox.conversations.resume import open_window, places
from aibox.core.errors import AiboxError
from aibox.desktop import browser
from aibox.host import network
from aibox.host.self_command import AIBOX
from aibox.sandboxes import survey

_CLOSE_DELAY_S = 0.3  # lets the response to the Close button go out first


@dataclass(frozen=True)
class Page:
    address: str
    closed: threading.Event

    def open(self) -> None:
        # In a thread, since it waits for some browsers. If there is none, the address has been printed.
        def show() -> None:
            with suppress(AiboxError):
                browser.show(self.address, dict(os.environ))

        threading.Thread(target=show, daemon=True).start()

    def wait(self) -> None:
        with suppress(KeyboardInterrupt):  # the usual way to end it
            self.closed.wait()


@contextmanager
def serving(context: Context, catalog: Catalog, port: int) -> Iterator[Page]:
    """The server's threads end with the process."""
    with _listen(port) as listener:
        port = listener.getsockname()[1]
        access = AccessCheck(
            [name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")]
        )
        closed = threading.Event()
        site = Site(
            HostBackend(context, catalog),
            access,
            lambda: threading.Timer(_CLOSE_DELAY_S, closed.set).start(),
            HostControls(context, catalog),
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(site, sockets=[listener], threads=16, max_request_body_size=MAX_BODY_BYTES)
        threading.Thread(target=server.run, daemon=True).start()
        yield Page(access.address(f"http://127.0.0.1:{port}"), closed)


def _listen(port: int) -> socket.socket:
    try:
        if port and network.is_served(port):
            raise OSError(errno.EADDRINUSE, "")
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        busy = error.errno == errno.EADDRINUSE
        raise AiboxError(
            f"port {port} is in use" if busy else f"cannot listen on port {port}: {error.strerror}",
            "Pick another with `--port N`, or a free one with `--port 0`."
            + (" If it is an earlier `aibox sessions`, its address still works." if busy else ""),
        ) from error


class HostBackend:
    project = None
    starts: Sequence[Action] = ("terminal", "phone")

    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        self.options = context.runtime_options

    def listing(self, query: str | None) -> Listing:
        return self._catalog.listing(query)

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        return self._catalog.messages(conversation)

    def usage(self) -> list[UsageRow]:
        return priced(by_day(self._catalog.usage().conversations), self._context.settings.prices)

    def places(self) -> list[Place]:
        return places(self._context)

    def actions(self, conversation: Conversation) -> list[Action]:
        offered: dict[Action, bool] = {
            "terminal": conversation.resumable,
            "phone": is_supported(conversation),
            "stop": conversation.live,
        }
        return [action for action, possible in offered.items() if possible]

    def act(self, action: Action, conversation: Conversation) -> Outcome:
        if action == "terminal":
            return _in_a_window(resume.arguments(self._context, conversation))
        there = survey.on_machine(self._context, conversation.machine)
        if action == "phone":
            return _on_phone(phone.resume(there, conversation, lambda _: None))  # the page has asked
        phone.stop(there, conversation)
        return Outcome("Stopped", conversation.id)

    def start(self, action: Action, place: Place) -> Outcome:
        if action == "phone":
            return _on_phone(phone.start_new(self._context, place.project, place.workspace))
        return _in_a_window([*self.options, *model.sandbox_options(place.project, place.workspace)])


def _in_a_window(arguments: list[str]) -> Outcome:
    open_window([*AIBOX, *arguments])
    return Outcome("Opened a terminal")


def _on_phone(link: str) -> Outcome:
    return Outcome(
        "Scan this with your phone", link=link, qr=[list(row) for row in segno.make_qr(link).matrix_iter()]
    )
