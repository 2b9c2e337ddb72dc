"""The gateway's main program, which does as the host says. Keys live in its memory, and nowhere else."""

import json
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer
from typing import Any
from urllib.parse import urlsplit

from aibox.network.inside.messages import CONTROL, PROXY_PORT, RELAY_PORT, Key, LogEntry, Policy, Route
from aibox.network.inside.relay import Relay
from aibox.network.inside.squid import Squid

Json = dict[str, Any]

MOST_REMEMBERED = 1000  # of the places that were refused


class Gateway(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self) -> None:
        self.taps: dict[Caller, list[str]] = {}  # each with the tokens of the routes that it captures
        self._count = 0  # of refusals
        # The latest refusal of each host and port, with its number in that count.
        self._refused: dict[tuple[str, int], tuple[int, LogEntry]] = {}
        self._printing = threading.Lock()
        self.squid, self.relay = Squid(self._record), Relay(self._tap)
        self.changing = threading.Lock()
        self._lent: set[str] = set()
        super().__init__(CONTROL, Caller)

    def set_up(self, policy: Json, lent: list[str], routes: list[Json]) -> None:
        """Routes and lent hosts add to those of earlier runs, whose programs may still be using them."""
        for fields in routes:
            route = replace(Route(**fields), keys=tuple(Key(**key) for key in fields["keys"]))
            if _is_here(route.upstream):
                raise ValueError(f"the base URL {route.upstream} is the gateway itself")
            self.relay.routes[route.token] = route
        self._lent |= {*lent}
        self._apply(Policy(**policy), {*policy["allow"], *self._lent}, {*policy["deny"]})

    def amend(self, allow: list[str], deny: list[str]) -> None:
        now = self.squid.policy
        self._apply(now, {*now.allow, *allow} - {*deny}, {*now.deny, *deny} - {*allow})

    def answer_questions(self) -> None:
        """Say what was refused after the count that a question names. Stdin is used as it needs no exec."""
        for line in sys.stdin:
            tag, _, since = line.strip().partition(" ")
            self.squid.catch_up()
            with self._printing:
                known = self._refused.values() if since.isdigit() else ()
                refused = [vars(logged) for number, logged in known if number > int(since)]
                print(tag, json.dumps({"count": self._count, "refused": refused}), flush=True)

    def _apply(self, policy: Policy, allow: set[str], deny: set[str]) -> None:
        self.squid.apply(replace(policy, allow=tuple(sorted(allow)), deny=tuple(sorted(deny))))

    def _record(self, logged: LogEntry) -> None:
        with self._printing:
            print(json.dumps(vars(logged)), flush=True)
            if logged.refused:
                self._count += 1
                self._refused.pop(place := (logged.host, logged.port), None)
                self._refused[place] = self._count, logged
                if len(self._refused) > MOST_REMEMBERED:
                    del self._refused[next(iter(self._refused))]

    def _tap(self, route: Route, path: str, body: bytes) -> None:
        for caller, tokens in list(self.taps.items()):
            if route.token in tokens:
                caller.tell(body, posted=route.token, path=path, size=len(body))


class Caller(StreamRequestHandler):
    """One request of the host's. A tap lasts until the host closes its side."""

    server: Gateway

    def handle(self) -> None:
        self._telling, gateway = threading.RLock(), self.server
        request = json.loads(self.rfile.readline())
        if "tap" in request:
            with self._telling:  # so that no request is told before this
                gateway.taps[self] = request["tap"]
                self.tell(done=True)
            with suppress(OSError):
                self.rfile.read()
            del gateway.taps[self]
            return
        try:
            with gateway.changing:
                if "set_up" in request:
                    gateway.set_up(**request["set_up"])
                else:
                    gateway.amend(**request["amend"])
            self.tell(done=True)
        except ValueError as error:
            self.tell(error=str(error))

    def tell(self, attachment: bytes = b"", **message: object) -> None:
        with self._telling, suppress(OSError, ValueError):  # the host has gone
            self.wfile.write(f"{json.dumps(message)}\n".encode() + attachment)


def _is_here(upstream: str) -> bool:
    """Only an address of this container can be bound."""
    url = urlsplit(upstream)
    if url.port not in (PROXY_PORT, RELAY_PORT):
        return False
    with socket.socket() as probe, suppress(OSError):
        probe.bind((url.hostname, 0))
        return True
    return False


def main(_: list[str]) -> int:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    gateway = Gateway()
    for server in (gateway, gateway.relay):
        threading.Thread(target=server.serve_forever, args=(3600,), daemon=True).start()
    threading.Thread(target=gateway.answer_questions, daemon=True).start()
    stopping.wait()
    gateway.squid.stop()
    return 0
