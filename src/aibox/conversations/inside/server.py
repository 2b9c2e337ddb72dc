"""The server of a sandbox's own page, and the host's errands about it."""

import json
import os
import socketserver
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from aibox.agents.inside import settings
from aibox.conversations.inside import library, phone
from aibox.conversations.inside.model import Conversation, Listing, Message, Row, by_day
from aibox.conversations.inside.site import Action, Active, Gate, Outcome, Place, Site
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.detached.inside import control, records
from aibox.detached.inside.control import wait

PORT = 45789
TAG = "page"
COMMAND = [inside.GUEST, "page.serve", "run"]
_RECORD = Path(inside.HOME, ".aibox/page.json")  # its port, its secret, and the host name that it expects

PHONE_TAG = "serve"  # on the agents that it starts


def main(args: list[str]) -> int:
    match args:
        case ["run"]:
            _run()
        case ["find"]:
            print(_find())
        case ["await", program]:
            wait(lambda: _RECORD.exists() or not _running(TAG))
            if not _RECORD.exists():
                raise AiboxError("the page's server did not start", control.screen(program).strip())
            print(_RECORD.read_text())
        case ["stop"]:
            _RECORD.unlink(missing_ok=True)
            print(json.dumps([_stop(TAG), _stop(PHONE_TAG)]))
    return 0


def _base() -> str:
    return os.environ.get("AIBOX_URL_BASE", "")


def _find() -> str:
    """The record of the server, or null. One that expects another host name is of no use, and is ended."""
    if _running(TAG) and (record := settings.read(_RECORD)) and record.get("base") == _base():
        return json.dumps(record)
    _stop(TAG)
    _RECORD.unlink(missing_ok=True)
    return "null"


def _running(tag: str) -> list[str]:
    return [program.id for program in records.programs() if program.running and program.tag == tag]


def _stop(tag: str) -> int:
    programs = _running(tag)
    for program in programs:
        control.stop(program)
    return len(programs)


def _run() -> None:
    try:
        server = Server(PORT)
    except OSError:  # sandboxes that share the host's network share its ports
        server = Server(0)
    port = server.server_port
    gate = Gate([f"127.0.0.1:{port}", f"localhost:{port}", *([f"{port}.{_base()}"] if _base() else [])])
    server.set_app(Site(SandboxBackend(), gate))
    write_whole(_RECORD, json.dumps({"port": port, "token": gate.token, "base": _base()}).encode(), 0o600)
    print("This is the page's server. `aibox serve` prints its address.", file=sys.stderr)
    server.serve_forever()


class _Handler(WSGIRequestHandler):
    timeout = 30
    wbufsize = -1

    def log_message(self, format: str, *args: object) -> None:
        """Each address holds the secret, so none is logged."""


class Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True
    request_queue_size = 64  # a browser asks for all the page's files at once

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own looks up this machine's name, which stalls where DNS is cut off.
        socketserver.TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()
        self.setup_environ()


class SandboxBackend:
    options: Sequence[str] = ()
    starts: Sequence[Action] = ("phone",)

    @property
    def project(self) -> str:
        return library.own_project()

    def listing(self, query: str | None) -> Listing:
        return library.own_listing(query)

    def messages(self, conversation: Conversation) -> Iterable[Message]:
        return library.own_messages(conversation)

    def usage(self) -> list[Row]:
        return by_day(library.own_library().spending().accounts)

    def places(self) -> list[Place]:
        return [Place(library.own_project(), library.own_workspace())]

    def actions(self, conversation: Conversation) -> list[Action]:
        return ["stop"] if conversation.live else ["resume"] if phone.suits(conversation) else []

    def act(self, action: Action, conversation: Conversation) -> Outcome:
        if action != "stop":
            return _started(conversation.id)
        phone.stop(conversation.id)
        return Outcome("Stopped", conversation.id)

    def start(self, action: Action, place: Place) -> Outcome:
        return _started(None)


def _started(conversation: str | None) -> Outcome:
    call, started = phone.start(conversation, PHONE_TAG)
    if not started:
        raise Active("that conversation is active")
    if call.obstacle:
        return Outcome(f"Started, but it will not connect. {call.obstacle}", call.id)
    return Outcome("Started. Its row gets a link as soon as it connects.", call.id)
