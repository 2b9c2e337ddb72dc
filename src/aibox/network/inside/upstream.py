"""The gateway's way out: connect, directly or through the company's proxy, and send requests."""

import socket
import ssl
import threading
import zlib
from base64 import b64encode
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from aibox.core.pump import Flow, pump
from aibox.network.inside import policy, tls
from aibox.network.inside.exchange import Body, Headers, Peer, Reply, Request
from aibox.network.inside.messages import FAILURES, PROXY_PORTS, Grant, Refusal

CONNECT_TIMEOUT_S = 30
_ATTEMPT_TIMEOUT_S = 4  # for an address that has others after it
_BLOCK = 1 << 16


class Upstream:
    """The connection that serves one of a sandbox's, kept for as long as its requests go to one place."""

    def __init__(self) -> None:
        self.peer: Peer | None = None
        self._place: object = None
        self._early: Future[socket.socket] | None = None
        self._early_place: object = None

    def prepare(self, grant: Grant, host: str, port: int, secure: bool, opened: socket.socket | None) -> None:
        """Connect for the first request, during the sandbox's own handshake. `opened` is a tunnel there."""

        def connect() -> socket.socket:
            connection = opened or tunnel(grant, host, port, secure)
            return _secured(grant, connection, host) if secure else connection

        thread = ThreadPoolExecutor(1)
        self._early, self._early_place = thread.submit(connect), (grant, host, port, secure)
        thread.shutdown(wait=False)

    def send(self, grant: Grant, request: Request, headers: Headers) -> Reply:
        target, headers = request.target, Headers(headers.fields)
        place = grant, request.host, request.port, request.secure
        proxy = _proxy(grant, request.host, request.port, request.secure)
        forwarded = proxy if proxy and not request.secure and proxy.scheme.startswith("http") else None
        if forwarded:  # many proxies open tunnels to port 443 alone
            target = f"http://{request.authority}{target}"
            headers.fields += _login(forwarded)
        # One that has something to read between requests has hung up.
        if not (self.peer and place == self._place and self.peer.recycle() and _is_quiet(self.peer.socket)):
            early = None
            if self._early and place == self._early_place and not forwarded:
                coming, self._early = self._early, None
                early = coming.result()
            self.close()
            self.peer, self._place = Peer(_open(grant, request, forwarded, early), h11.CLIENT), place
        peer = self.peer
        peer.socket.settimeout(request.timeout)
        try:
            peer.send(
                h11.Request(method=request.method, target=target, headers=headers.framing(request.body))
            )
            with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):  # its reply may say why
                peer.send_body(request.body)
            while isinstance(head := peer.receive(), h11.InformationalResponse) and head.status_code != 101:
                pass
        except (OSError, h11.RemoteProtocolError):
            head = None
        if not isinstance(head, h11.Response | h11.InformationalResponse):
            raise failure(request.host, "ERR_READ_ERROR")
        body = Body(iter(()) if head.status_code == 101 else peer.body())
        return Reply(head.status_code, Headers.of(head), body, head.reason.decode("latin-1"))

    def close(self) -> None:
        if self.peer:
            self.peer.socket.close()
        if self._early:
            self._early.add_done_callback(lambda done: None if done.exception() else done.result().close())
        self.peer = self._early = None


def tunnel(grant: Grant, host: str, port: int, secure: bool = True) -> socket.socket:
    """A connection to a host, if the policy allows it. Raises Refusal."""
    addresses = policy.permitted(grant.policy, host, port, secure)
    if not (proxy := _proxy(grant, host, port, secure)):
        return _dial(host, addresses, port)
    if proxy.scheme.startswith("socks"):
        return _through_socks(grant, proxy, host, port)
    connection = _to_proxy(grant, proxy)
    try:
        connection.settimeout(CONNECT_TIMEOUT_S)
        _ask_proxy(proxy, connection, host, port)
        connection.settimeout(None)
    except (OSError, h11.ProtocolError):
        connection.close()
        raise failure(host, "ERR_CANNOT_FORWARD") from None
    return connection


def proxy_logins(grant: Grant) -> dict[str, str]:
    """As a proxy's error page would quote them."""
    proxies = (urlsplit(url) for name, url in grant.policy.proxies.items() if name != "no_proxy")
    logins = {value.removeprefix("Basic ") for proxy in proxies for _, value in _login(proxy)}
    return {f"aibox-proxy-{number}": login for number, login in enumerate(logins)}


def uncompressed(reply: Reply) -> Reply:
    """Some servers compress though they were asked not to, which would hide a secret that they echo."""
    encoding = reply.headers.get("content-encoding").lower()
    if encoding in ("", "identity"):
        return reply
    if encoding not in ("gzip", "x-gzip", "deflate"):
        raise Refusal(502, "the reply is compressed in a way that the gateway cannot check for secrets")
    reply.headers.remove("content-encoding", "content-length")
    return Reply(reply.status, reply.headers, Body(_inflated(reply.body)), reply.reason)


def _inflated(pieces: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with either header
    for piece in pieces:
        while piece:
            yield inflater.decompress(piece, _BLOCK)
            piece = inflater.unconsumed_tail
    yield inflater.flush()


def _open(
    grant: Grant, request: Request, forwarded: SplitResult | None, early: socket.socket | None
) -> socket.socket:
    if early and _is_quiet(early):
        return early
    if early:
        early.close()
    if forwarded:
        policy.permitted(grant.policy, request.host, request.port, request.secure)
        return _to_proxy(grant, forwarded)
    connection = tunnel(grant, request.host, request.port, request.secure)
    return _secured(grant, connection, request.host) if request.secure else connection


def _secured(grant: Grant, connection: socket.socket, host: str) -> ssl.SSLSocket:
    connection.settimeout(CONNECT_TIMEOUT_S)
    try:
        secured = tls.trusting(grant.certificates).wrap_socket(connection, server_hostname=host)
    except ssl.SSLCertVerificationError:
        raise failure(
            host, "ERR_SECURE_CONNECT_FAIL", "If its authority is yours, add that to `ca_certs`"
        ) from None
    except OSError:
        raise failure(host, "ERR_READ_ERROR") from None
    secured.settimeout(None)
    return secured


def _dial(host: str, addresses: list[str], port: int) -> socket.socket:
    """By address, so that no second look-up can lead elsewhere."""
    for address in addresses:
        with suppress(OSError):
            timeout = CONNECT_TIMEOUT_S if address == addresses[-1] else _ATTEMPT_TIMEOUT_S
            connection = socket.create_connection((address, port), timeout)
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            return connection
    raise failure(host, "ERR_CONNECT_FAIL" if addresses else "ERR_DNS_FAIL")


def _proxy(grant: Grant, host: str, port: int, secure: bool) -> SplitResult | None:
    url = policy.proxy_for(grant.policy, host, port, secure)
    return urlsplit(url) if url else None


def _to_proxy(grant: Grant, proxy: SplitResult) -> socket.socket:
    host, port = proxy.hostname or "", proxy.port or PROXY_PORTS[proxy.scheme]
    connection = _dial(f"the proxy {host}", policy.resolve(grant.policy, host, port), port)
    if proxy.scheme != "https":
        return connection
    # ssl cannot put TLS inside TLS, so the proxy's ends in a thread of its own.
    secured, (near, far) = _secured(grant, connection, host), socket.socketpair()

    def carry() -> None:
        with secured, far:
            pump(Flow(far, secured), Flow(secured, far), not_ready=tls.NOT_READY)

    threading.Thread(target=carry, daemon=True).start()
    return near


def _ask_proxy(proxy: SplitResult, connection: socket.socket, host: str, port: int) -> None:
    place, peer = f"[{host}]:{port}" if ":" in host else f"{host}:{port}", Peer(connection, h11.CLIENT)
    peer.send(h11.Request(method="CONNECT", target=place, headers=[("Host", place), *_login(proxy)]))
    peer.send_body(())
    while (head := peer.http.next_event()) is h11.NEED_DATA:
        peer.http.receive_data(connection.recv(1))  # or it would swallow the greeting that follows
    if not (isinstance(head, h11.Response) and head.status_code // 100 == 2):
        raise ConnectionRefusedError


def _through_socks(grant: Grant, proxy: SplitResult, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError, ProxyType  # few need it
    from python_socks.sync import Proxy

    kind, own_port = (
        ProxyType.SOCKS4 if "4" in proxy.scheme else ProxyType.SOCKS5,
        proxy.port or PROXY_PORTS[proxy.scheme],
    )
    user, password = (unquote(part) if part else None for part in (proxy.username, proxy.password))
    for address in policy.resolve(grant.policy, proxy.hostname or "", own_port):
        with suppress(OSError, ProxyError):
            connection = Proxy(kind, address, own_port, user, password, rdns=True).connect(
                host, port, CONNECT_TIMEOUT_S
            )
            connection.settimeout(None)
            return connection
    raise failure(host, "ERR_CANNOT_FORWARD")


def _login(proxy: SplitResult) -> list[tuple[str, str]]:
    login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    return [("Proxy-Authorization", f"Basic {login}")] if proxy.username else []


def _is_quiet(connection: socket.socket) -> bool:
    """By reading, since TLS has messages of its own."""
    connection.setblocking(False)
    try:
        connection.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    finally:
        connection.setblocking(True)
    return False


def failure(host: str, code: str, advice: str = "See `aibox net log`") -> Refusal:
    return Refusal(502, f"cannot reach {host}: {FAILURES[code]}. {advice}", error=code)
