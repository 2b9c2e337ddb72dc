"""Pass model requests to their provider, with the real key in place of the sandbox's placeholder.

Squid cannot show a request's body, which capture needs. The relay goes out through Squid like all else.
"""

import json
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from aibox.network.inside.messages import PROXY_PORT, RELAY_PORT, Route, in_words

LARGEST = 100 * 10**6
_PER_HOP = {
    *("connection", "keep-alive", "proxy-connection", "proxy-authorization", "te", "trailer", "upgrade"),
    *("transfer-encoding", "content-length", "host", "expect"),
}
_trust = cache(ssl.create_default_context)  # loaded on first use, since it takes megabytes


class Relay(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tap: Callable[[Route, str, bytes], None], port: int = RELAY_PORT) -> None:
        """`tap` sees the path and the body of each request that is posted."""
        super().__init__(("", port), _Handler)
        self.routes: dict[str, Route] = {}
        self.tap = tap

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # HTTPServer's own would wait for a DNS lookup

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


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _relay(self) -> None:
        try:
            route, path = self._route()
            body = b"".join(self._body())
            if self.command == "POST":
                self.server.tap(route, path, body)
            upstream, headers = addressed(route, {name.lower(): text for name, text in self.headers.items()})
            connection, prefix = _connection(upstream)
            with closing(connection):
                self._pass_on(self._ask(connection, upstream, prefix + path, body, headers))
        except _Refusal as refusal:
            self._refuse(*refusal.args)

    # Not TRACE, whose reply repeats the request's headers.
    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _relay

    def _route(self) -> tuple[Route, str]:
        token = urlsplit(self.path).path.removeprefix("/").partition("/")[0]
        if not (route := self.server.routes.get(token)):
            raise _Refusal(403, "the gateway has restarted, and lost this key. Run aibox again on the host")
        path = self.path.partition(token)[2]
        if ".." in unquote(urlsplit(path).path).replace("\\", "/").replace(";", "/").split("/"):
            raise _Refusal(400, "that path leads out of the base URL")
        if "upgrade" in self.headers:
            raise _Refusal(426, "the gateway carries no WebSocket")  # at which agents use plain requests
        return route, path

    def _body(self) -> Iterator[bytes]:
        chunked, total = "chunked" in self.headers.get("transfer-encoding", "").lower(), 0
        while True:
            try:
                stated = self.rfile.readline(80).partition(b";")[0] if chunked else None
                size = int(self.headers.get("content-length", 0)) if stated is None else int(stated, 16)
            except ValueError:
                size = -1
            if size < 0:
                raise _Refusal(400, "the request's length cannot be read")
            if (total := total + size) > LARGEST:
                raise _Refusal(413, f"the request is over {LARGEST // 10**6} MB")
            if len(data := self.rfile.read(size)) < size:
                raise ConnectionResetError
            yield data
            if chunked:
                self.rfile.readline(80)
            if not (chunked and size):
                return

    def _ask(
        self, connection: HTTPConnection, upstream: str, target: str, body: bytes, headers: dict[str, str]
    ) -> HTTPResponse:
        host = urlsplit(upstream).netloc
        try:
            connection.request(self.command, target or "/", body or None, headers | {"host": host})
            reply = connection.getresponse()
        except (OSError, HTTPException) as error:
            status = 403 if "Tunnel connection failed: 403" in str(error) else 502
            raise _Refusal(status, f"cannot reach {host}: {error}. See `aibox net log`") from None
        if failure := reply.getheader("x-squid-error"):  # its page may quote the request, key and all
            raise _Refusal(
                reply.status, f"cannot reach {host}: {in_words(failure.split()[0])}. See `aibox net log`"
            )
        return reply

    def _pass_on(self, reply: HTTPResponse) -> None:
        """Each piece goes on as it comes."""
        self.send_response_only(reply.status, reply.reason)
        for name, value in reply.getheaders():
            if name.lower() not in _PER_HOP:
                self.send_header(name, value)
        unsized = reply.length is None
        self.send_header(
            *("Transfer-Encoding", "chunked") if unsized else ("Content-Length", str(reply.length))
        )
        self.end_headers()
        while piece := reply.read1(1 << 16):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece) if unsized else piece)
        if unsized:
            self.wfile.write(b"0\r\n\r\n")
        elif reply.length:  # cut short, which the agent must see too
            self.close_connection = True

    def _refuse(self, status: int, why: str) -> None:
        """In the form that both providers use, so that the agent shows it."""
        body = json.dumps({"type": "error", "error": {"type": "api_error", "message": f"aibox: {why}"}})
        with suppress(OSError):
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        """Squid keeps the log."""


def _connection(upstream: str) -> tuple[HTTPConnection, str]:
    """A connection through Squid, and what stands before the path in a request on it."""
    url = urlsplit(upstream)
    if url.scheme == "http":
        return HTTPConnection("127.0.0.1", PROXY_PORT), upstream
    connection = HTTPSConnection("127.0.0.1", PROXY_PORT, context=_trust())
    connection.set_tunnel(url.hostname or "", url.port or 443)
    return connection, url.path
