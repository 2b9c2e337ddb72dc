"""Serve the page for all projects, on this machine's loopback."""

import errno
import logging
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from waitress.server import create_server

from aibox.app.conversations.catalog import Catalog
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.guest.page.gate import Gate
from aibox.guest.page.site import Site
from aibox.host import network
from aibox.web.desk import HostDesk

_LAST_WORDS = 0.3  # seconds for the answer to the Close button to leave


@dataclass(frozen=True)
class Page:
    address: str
    closed: threading.Event

    def open(self) -> None:
        # In a thread, since `webbrowser` waits for some browsers to exit.
        threading.Thread(target=webbrowser.open, args=[self.address], daemon=True).start()

    def wait(self) -> None:
        with suppress(KeyboardInterrupt):  # the usual way to end it
            self.closed.wait()


@contextmanager
def serving(context: Context, catalog: Catalog, port: int) -> Iterator[Page]:
    """The server's threads end with the process."""
    with _listening(port) as listener:
        port = listener.getsockname()[1]
        gate = Gate([name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost")])
        closed = threading.Event()
        site = Site(
            HostDesk(context, catalog), gate, lambda: threading.Timer(_LAST_WORDS, closed.set).start()
        )
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(site, sockets=[listener], threads=8, max_request_body_size=4096)
        threading.Thread(target=server.run, daemon=True).start()
        yield Page(gate.address(f"http://127.0.0.1:{port}"), closed)


def _listening(port: int) -> socket.socket:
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
