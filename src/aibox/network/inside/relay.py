"""Pass model requests to their provider, with the real key in place of the sandbox's placeholder.

Squid cannot show a request's body, which capture needs. The relay goes out through Squid like all else.
"""

import json
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from socket import IPPROTO_TCP, TCP_NODELAY
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import unquote, urlsplit

import h11

from aibox.network.inside.messages import PROXY_PORT, RELAY_PORT, Route, in_words

MAX_BODY_BYTES = 100 * 10**6
_BLOCK = 1 << 16
# Not TRACE, whose reply repeats the request's headers.
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_PER_HOP = {
    *("connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"),
    *("transfer-encoding", "content-length", "host", "expect"),
}
_trust = cache(ssl.create_default_context)  # loaded on first use, since it takes megabytes


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tap: Callable[[Route, str, bytes], None], port: int = RELAY_PORT) -> None:
        """`tap` sees the path and the body of each request that is posted."""
        super().__init__(("", port), _Handler)
        self.routes: dict[str, Route] = {}
        self.tap = tap

    def handle_error(self, *_: object) -> None:
        """A peer has hung up. No traceback goes to the log, where it could quote a header."""


def addressed(route: Route, headers: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Where a request goes, and with which headers. Their names are in lower case."""
    headers = {name: value for name, value in headers.items() if name not in _PER_HOP}
    for marker, upstream in route.detours.items():
        if marker in headers:
            return upstream, headers
    # A request with a login of its own keeps it.
    bare = not any(key.header in headers for key in route.keys)
    real = {key.header: key.value for key in route.keys if bare or headers.get(key.header) == key.placeholder}
    return route.upstream, headers | real


class _Refusal(Exception):
    """A status, and what to tell the agent."""


class _Handler(BaseRequestHandler):
    """One connection of an agent's."""

    server: Relay

    def handle(self) -> None:
        self.request.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        self._http = h11.Connection(h11.SERVER)
        try:
            while isinstance(request := self._receive(), h11.Request):
                self._relay(request)
                if self._http.our_state is not h11.DONE:
                    return
                self._http.start_next_cycle()
        except h11.RemoteProtocolError as error:
            self._refuse(error.error_status_hint, "the request is not valid HTTP")
        except _Refusal as refusal:
            self._refuse(*refusal.args)

    def _relay(self, request: h11.Request) -> None:
        method = request.method.decode()
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if method not in _METHODS:
            raise _Refusal(501, f"the gateway carries no {method} request")
        route, path = self._route(request.target.decode())
        if "upgrade" in headers:
            raise _Refusal(426, "the gateway carries no WebSocket")  # at which agents use plain requests
        body = self._body(int(headers.get("content-length", 0)))
        if method == "POST":
            self.server.tap(route, path, body)
        upstream, headers = addressed(route, headers)
        connection, prefix = _connection(upstream)
        with closing(connection):
            self._pass_on(_ask(connection, upstream, method, prefix + path, body, headers))

    def _route(self, target: str) -> tuple[Route, str]:
        token = urlsplit(target).path.removeprefix("/").partition("/")[0]
        if not (route := self.server.routes.get(token)):
            raise _Refusal(403, "the gateway has restarted, and lost this key. Run aibox again on the host")
        path = target.partition(token)[2]
        if ".." in unquote(urlsplit(path).path).replace("\\", "/").replace(";", "/").split("/"):
            raise _Refusal(400, "that path leads out of the base URL")
        return route, path

    def _body(self, announced: int) -> bytes:
        body = bytearray()
        while max(announced, len(body)) <= MAX_BODY_BYTES:
            if self._http.they_are_waiting_for_100_continue:
                self._send(h11.InformationalResponse(status_code=100, headers=[]))
            if not isinstance(event := self._receive(), h11.Data):
                return bytes(body)
            body += event.data
        raise _Refusal(413, f"the request is over {MAX_BODY_BYTES // 10**6} MB")

    def _pass_on(self, reply: HTTPResponse) -> None:
        """Each piece goes on as it comes. A reply that is cut short raises, so the agent sees that too."""
        headers = [(name, value) for name, value in reply.getheaders() if name.lower() not in _PER_HOP]
        headers += [] if reply.length is None else [("Content-Length", str(reply.length))]
        fields = [(name.encode(), value.encode("latin-1").strip()) for name, value in headers]
        self._send(
            h11.Response(status_code=reply.status, reason=reply.reason.encode("latin-1"), headers=fields)
        )
        while piece := reply.read1(_BLOCK):
            self._send(h11.Data(piece))
        self._send(h11.EndOfMessage())

    def _refuse(self, status: int, why: str) -> None:
        """In the form that both providers use, so that the agent shows it."""
        body = json.dumps({"type": "error", "error": {"type": "api_error", "message": f"aibox: {why}"}})
        headers = {
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "Connection": "close",
        }
        self._send(h11.Response(status_code=status, headers=list(headers.items())))
        with suppress(h11.LocalProtocolError):  # the reply to HEAD has no body
            self._send(h11.Data(body.encode()))

    def _receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.request.recv(_BLOCK))
        return event

    def _send(self, event: h11.Event) -> None:
        self.request.sendall(self._http.send(event))


def _ask(
    connection: HTTPConnection, upstream: str, method: str, target: str, body: bytes, headers: dict[str, str]
) -> HTTPResponse:
    host = urlsplit(upstream).netloc
    try:
        connection.request(method, target or "/", body or None, headers | {"host": host})
        reply = connection.getresponse()
    except (OSError, HTTPException) as error:
        status = 403 if "Tunnel connection failed: 403" in str(error) else 502
        raise _Refusal(status, f"cannot reach {host}: {error}. See `aibox net log`") from None
    if failure := reply.getheader("x-squid-error"):  # its page may quote the request, key and all
        why = in_words(failure.split()[0])
        raise _Refusal(reply.status, f"cannot reach {host}: {why}. See `aibox net log`")
    return reply


def _connection(upstream: str) -> tuple[HTTPConnection, str]:
    """A connection through Squid, and what stands before the path in a request on it."""
    url = urlsplit(upstream)
    if url.scheme == "http":
        return HTTPConnection("127.0.0.1", PROXY_PORT), upstream
    connection = HTTPSConnection("127.0.0.1", PROXY_PORT, context=_trust())
    connection.set_tunnel(url.hostname or "", url.port or 443)
    return connection, url.path
