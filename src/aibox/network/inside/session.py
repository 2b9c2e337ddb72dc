"""Serve one connection of a sandbox. It opens with a request to a proxy, or with TLS for port 443."""

import hmac
import pkgutil
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from socket import MSG_PEEK, socket
from urllib.parse import urlsplit

import h11

from aibox.core.host_rules import Rule
from aibox.core.pump import Flow, pump
from aibox.network.inside import courier, placeholders, tls, upstream
from aibox.network.inside.exchange import Body, Handler, Headers, Peer, Reply, Request, Send, speaks_first
from aibox.network.inside.messages import UNTAGGED, Hook, LogEntry, Refusal
from aibox.network.inside.placeholders import Scrubber
from aibox.network.inside.relay import SHARED
from aibox.network.inside.tenant import Tenant

Place = tuple[str, int, bool]  # a host, a port, and whether it has TLS

OWN_PATHS = "/.aibox/"  # of the requests that aibox makes to a hook
_FOR_THE_GATEWAY = ("proxy-authorization", "proxy-connection", "expect")


class Session:
    def __init__(self, tenant: Tenant, authority: tls.Authority, connection: socket) -> None:
        self._tenant, self._authority = tenant, authority
        self._client, self._upstream = Peer(connection, h11.SERVER), upstream.Upstream()
        self._tag, self._password, self._shared = UNTAGGED, "", False

    def serve(self) -> None:
        connection = self._client.socket
        with self._tenant.holding(connection), closing(self._upstream), suppress(OSError, h11.ProtocolError):
            try:
                if connection.recv(1, MSG_PEEK) == SHARED:
                    self._shared = bool(connection.recv(1))
                if connection.recv(1, MSG_PEEK) != tls.HANDSHAKE:
                    self._requests(None)
                elif name := tls.server_name(connection):
                    self._direct(_canonical(name, 443))
            except Refusal as refusal:
                if self._client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                    self._answer(_explained(refusal))
            finally:
                self._client.socket.close()

    def _admit(self, host: str, port: int, secure: bool) -> None:
        """Other hosts need no password, since browsers take none from proxy variables."""
        if self._shared and self._tenant.opens(host, port, secure, self._tag):
            password = self._tenant.grant.password
            if not (password and hmac.compare_digest(self._password.encode(), password.encode())):
                raise Refusal(407, "that host takes the password in this sandbox's proxy variables")

    def _looks_into(self, host: str, port: int, secure: bool) -> bool:
        """A gRPC client gets no secret, and can use a login of its own."""
        opens = self._tenant.opens(host, port, secure, self._tag)
        return opens and not (secure and tls.wants_only_http2(self._client.socket))

    def _direct(self, host: str) -> None:
        self._admit(host, 443, True)
        if self._looks_into(host, 443, True):
            self._open((host, 443, True))
            return
        with self._logged("CONNECT", host, 443), upstream.tunnel(self._tenant.grant, host, 443) as server:
            self._join(server)

    def _connect(self, target: str) -> None:
        host, port, _ = _place(f"//{target}")
        self._admit(host, port, True)
        with self._logged("CONNECT", host, port), ExitStack() as owned:
            server = owned.enter_context(upstream.tunnel(self._tenant.grant, host, port))
            for _ in self._client.body():
                pass
            self._client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
            client, early = self._client.socket, self._client.http.trailing_data[0]
            secure = not early and speaks_first(client, server) and client.recv(1, MSG_PEEK) == tls.HANDSHAKE
            if early or not self._looks_into(host, port, secure) or speaks_first(server, client):
                self._join(server, early)
                return
            owned.pop_all()
        self._open((host, port, secure), server)

    def _open(self, place: Place, server: socket | None = None) -> None:
        host, _, secure = place
        self._upstream.prepare(self._tenant.grant, *place, server)
        connection = self._client.socket
        if secure:
            connection = self._authority.serving(host).wrap_socket(connection, server_side=True)
        self._client = Peer(connection, h11.SERVER)
        self._requests(place)

    def _requests(self, place: Place | None) -> None:
        """With no `place`, each request names its own."""
        while True:
            try:
                head = self._client.receive()
            except h11.RemoteProtocolError as error:
                raise Refusal(error.error_status_hint, "the request is not valid HTTP/1.1") from None
            if not isinstance(head, h11.Request):
                return
            headers, target = Headers.of(head), head.target.decode("latin-1")
            if not place:
                self._tag, self._password = _proxy_login(headers.get("proxy-authorization"))
            if head.method == b"CONNECT" and not place:
                self._connect(target)
                return
            (host, port, secure), target = (place, target) if place else self._addressed(target)
            if not target.startswith("/") and "://" in target and _place(target)[0] == host:
                target = self._addressed(target)[1]  # npm sends whole URLs through a tunnel too
            if not target.startswith("/"):  # another host's URL would outrank the Host header
                raise Refusal(400, "the request's target is not a path")
            self._admit(host, port, secure)
            tenant, method, body = self._tenant, head.method.decode(), Body(self._client.body())
            with nullcontext() if target.startswith(OWN_PATHS) else self._logged(method, host, port):
                self._exchange(
                    Request(tenant.store, tenant.sandbox, method, host, port, secure, target, headers, body)
                )
            if not self._client.recycle():
                return

    def _addressed(self, target: str) -> tuple[Place, str]:
        """From `http://HOST/PATH`, or from a changed base URL: `/TAG[:PASSWORD]/http/HOST/PATH`."""
        match target.split("/", 3):
            case ["", login, "http" | "https" as scheme, rest]:
                self._tag, _, self._password = login.partition(":")
                target = f"{scheme}://{rest}"
            case [scheme, "", *_] if scheme.lower() in ("http:", "https:"):
                pass
            case _:
                raise Refusal(400, "this is aibox's gateway, and the request names no host")
        place = _place(target)
        path = target.partition("://")[2].removeprefix(urlsplit(target).netloc)
        return place, path if path.startswith("/") else f"/{path}"

    def _exchange(self, request: Request) -> None:
        tenant, place = self._tenant, (request.host, request.port, request.secure)
        request.headers.remove(*_FOR_THE_GATEWAY)
        request.headers.set("Host", request.authority)  # or a server that many sites share could route by it
        request.secrets = tenant.secrets_for(*place)
        hooks = tenant.hooks_for(*place, own=request.target.startswith(OWN_PATHS))
        hidden = upstream.proxy_logins(tenant.grant)
        guarded, for_model = bool(request.secrets or hooks), request.path.endswith(tenant.grant.model_paths)

        def send(request: Request) -> Reply:
            if request.target.startswith(OWN_PATHS):  # which no log shows
                raise Refusal(404, "the gateway has nothing at that path")
            headers, logins = placeholders.swap(request.headers, request.secrets)
            hidden.update(request.secrets | logins)
            if not guarded:
                return self._upstream.send(tenant.grant, request, headers)
            # An echo can only be found in a reply that is not compressed.
            headers.set("Accept-Encoding", "identity")
            headers.remove("sec-websocket-extensions")
            if headers.get("upgrade").lower() != "websocket":
                headers.remove("upgrade", "http2-settings")
            if request.receipt:
                return courier.send(tenant.grant, request, headers)
            reply = upstream.uncompressed(self._upstream.send(tenant.grant, request, headers))
            if for_model:
                tenant.note_answer(request.host, reply.status)
            return reply

        if for_model and (tap := tenant.tap_for(request.host, request.port, self._tag)):
            if request.headers.get("upgrade"):  # at this status agents use plain requests
                raise Refusal(426, "`--capture` takes no model requests over a WebSocket")
            if request.method == "POST":
                tap.take(request.path, request.body.read())
        chain: Send = send
        for hook in reversed(hooks):
            chain = partial(_hooked, hook, chain)
        with tenant.unbroken() if hooks and not for_model else nullcontext():
            reply = chain(request)
        scrubber = Scrubber(hidden | request.secrets)
        server = self._upstream.peer
        # An MCP server's stream may be silent for good, and would outlast its client.
        if server and request.method == "GET" and "text/event-stream" in reply.headers.get("content-type"):
            server.listener = self._client.socket
        self._answer(scrubber.scrub(reply), request.method)
        if server:
            server.listener = None
        if reply.status == 101 and server:
            early = self._client.http.trailing_data[0]
            self._join(server.socket, early, server.http.trailing_data[0], scrubber)
        elif (
            self._client.http.their_state is h11.SEND_BODY
            and not self._client.http.they_are_waiting_for_100_continue
        ):
            for _ in request.body:  # a hook answered without it
                pass

    def _answer(self, reply: Reply, method: str = "") -> None:
        headers, reason = reply.headers.framing(reply.body), reply.reason.encode("latin-1")
        if reply.status == 101:
            self._client.send(h11.InformationalResponse(status_code=101, headers=headers, reason=reason))
            return
        self._client.send(h11.Response(status_code=reply.status, headers=headers, reason=reason))
        self._client.send_body(piece for piece in reply.body if method != "HEAD")

    def _join(
        self, server: socket, sent: bytes = b"", received: bytes = b"", scrubber: Scrubber | None = None
    ) -> None:
        """`sent` and `received` have been read already."""
        client = self._client
        out, back = Flow(client.socket, server, sent), Flow(server, client.socket, received, scrubber)
        pump(out, back, not_ready=tls.NOT_READY)
        client.read_bytes += out.moved
        client.written_bytes += back.moved

    @contextmanager
    def _logged(self, method: str, host: str, port: int) -> Iterator[None]:
        logged = LogEntry(time.time(), method[:16], host, port, None, 0, 0)
        try:
            yield
        except Refusal as refusal:
            logged = replace(logged, refused=refusal.refused, address=refusal.address, error=refusal.error)
            raise
        finally:
            client = self._client
            self._tenant.record(
                replace(logged, sent_bytes=client.read_bytes, received_bytes=client.written_bytes)
            )
            client.read_bytes = client.written_bytes = 0


def _explained(refusal: Refusal) -> Reply:
    """In the form that the providers use, so that an agent shows it."""
    reply = Reply.of(
        refusal.status, {"type": "error", "error": {"type": "api_error", "message": f"aibox: {refusal}"}}
    )
    reply.headers.set("Connection", "close")
    if refusal.status == 407:  # git sends its password only when it is asked
        reply.headers.set("Proxy-Authenticate", 'Basic realm="aibox"')
    return reply


def _hooked(hook: Hook, send: Send, request: Request) -> Reply:
    handler: Handler = pkgutil.resolve_name(hook.function)
    return handler(request, send, hook.options)


def _place(url: str) -> Place:
    try:
        parts = urlsplit(url)
        secure = parts.scheme != "http"
        port = parts.port or (443 if secure else 80)
    except ValueError:
        raise Refusal(400, "the request names no valid host") from None
    return _canonical(parts.hostname or "", port), port, secure


def _canonical(host: str, port: int) -> str:
    """One spelling, for the rules, the log and the connection alike."""
    try:
        return str(Rule(Rule.of(host, port).host))
    except ValueError:
        raise Refusal(403, "the gateway refused this request: it names no valid host") from None


def _proxy_login(authorization: str) -> tuple[str, str]:
    """A run that is captured has its tag as the proxy's user name."""
    with suppress(ValueError):
        tag, _, password = b64decode(authorization.partition(" ")[2]).decode().partition(":")
        return tag, password
    return UNTAGGED, ""
