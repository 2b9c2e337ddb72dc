"""Requests to a cluster's API server. On the warm path, so the client library is used only to sign in.

kubeconfig.py leaves what it finds out in a folder, and that folder's path is how a cluster is named here.
"""

import json
import os
import socket
import ssl
import time
from binascii import b2a_base64
from contextlib import suppress

from aibox.core import debug
from aibox.core.errors import AiboxError
from aibox.runtimes.http import Http

TYPE_CHECKING = False  # `typing` is too slow to import
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

ACCESS, CLIENT = "access.json", "client.pem"
PROTOCOL = "v5.channel.k8s.io"  # from Kubernetes 1.30. The first that can close stdin
GROUPS = {"deployments": "apps", "networkpolicies": "networking.k8s.io"}
CONNECT_TIMEOUT_S, REPLY_TIMEOUT_S = 10, 60
_REUSE_S = 3  # a connection that was idle for longer may have been dropped, and no request can be repeated
_UNRESERVED = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._/"

_known: "dict[tuple[int, str], Api]" = {}  # by process too: a forked child must not use its parent's sockets


class Unreachable(AiboxError):
    """The API server gave no reply."""


class Api:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._idle: list[tuple[float, Http]] = []
        self._load()

    @staticmethod
    def at(folder: str) -> "Api":
        key = os.getpid(), folder
        return _known.get(key) or _known.setdefault(key, Api(folder))

    def route(self, kind: str, name: str = "") -> str:
        group = f"apis/{GROUPS[kind]}/v1" if kind in GROUPS else "api/v1"
        return f"/{group}/namespaces/{self.access['namespace']}/{kind}" + (f"/{name}" if name else "")

    def ask(self, method: str, route: str, body: object = None) -> "tuple[int, Any]":
        """The status of the reply, and its JSON object. A text comes as `message`."""
        data = b"" if body is None else json.dumps(body).encode()
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = f"Content-Type: application/{kind}\r\nContent-Length: {len(data)}\r\n"
        status, reply, connection = self._send(method, route, headers, data)
        self._idle.append((time.monotonic(), connection))
        return status, reply

    def log(self, pod: str, container: str) -> str:
        """Its last lines, of both streams."""
        route = f"{self.route('pods', pod)}/log?container={container}&tailLines=20"
        return str(self.ask("GET", route)[1].get("message")).strip()

    def watch(self, route: str) -> "Iterator[Any]":
        """The events of a watch, as they come. They end with the connection, however that ends."""
        status, reply, connection = self._send("GET", route, "", b"")
        with connection.socket, suppress(OSError, ValueError):
            if status != 200:
                yield {"type": "ERROR", "object": reply | {"code": status}}
            unread = b""
            while status == 200 and (data := connection.chunk()):
                *lines, unread = (unread + data).split(b"\n")
                yield from map(json.loads, lines)

    def upgrade(self, route: str) -> "tuple[Http | None, str]":
        """A WebSocket, or else why there is none."""
        key = b2a_base64(os.urandom(16), newline=False).decode()
        headers = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        headers += f"Sec-WebSocket-Key: {key}\r\nSec-WebSocket-Protocol: {PROTOCOL}\r\n"
        status, reply, connection = self._send("GET", route, headers, b"")
        if status == 101:
            return connection, ""
        connection.socket.close()
        return None, str(reply.get("message") or f"status {status}")

    def _load(self) -> None:
        try:
            with open(f"{self.folder}/{ACCESS}", "rb") as file:
                self.access: dict[str, Any] = json.load(file)
            self._tls = tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            if not self.access["verify"]:
                tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            elif self.access["authority"]:
                tls.load_verify_locations(cadata=self.access["authority"])
            else:
                tls.load_default_certs()
            if self.access["has_certificate"]:
                tls.load_cert_chain(f"{self.folder}/{CLIENT}", password="")
        except (OSError, ValueError) as error:
            raise Unreachable(
                f"cannot use the cluster's certificates: {error}", "Check those that your kubeconfig names."
            ) from error

    def _send(self, method: str, route: str, headers: str, data: bytes) -> "tuple[int, Any, Http]":
        sent = self._exchange(method, route, headers, data)
        if sent[0] == 401:  # tokens expire, some within minutes
            from aibox.runtimes.kubernetes import kubeconfig

            sent[2].socket.close()
            kubeconfig.renew(self.folder, self.access)
            self._idle = []
            self._load()
            sent = self._exchange(method, route, headers, data)
        return sent

    def _exchange(self, method: str, route: str, headers: str, data: bytes) -> "tuple[int, Any, Http]":
        access = self.access
        head = f"{method} {access['path']}{route} HTTP/1.1\r\nHost: {access['netloc']}\r\n{headers}"
        head += f"Authorization: {access['authorization']}\r\n" if access["authorization"] else ""
        try:
            with debug.Timed(f"cluster: {method} {route.partition('?')[0]}") as call:
                connection = self._reused() or self._connect()
                status, replied = connection.exchange(f"{head}User-Agent: aibox\r\n\r\n".encode() + data)
                call.result = status
                if status == 101 or (status == 200 and "?watch=" in route):
                    return status, {}, connection
                text = connection.body(replied).decode(errors="replace")
            is_json = b"json" in replied.get(b"content-type", b"")
            return status, json.loads(text) if is_json else {"message": text}, connection
        except (OSError, ValueError, IndexError) as error:
            raise Unreachable(
                f"cannot reach the cluster at {access['server']}: {error}",
                f"Check your network, and the context {access['context']} of your kubeconfig.",
            ) from error

    def _reused(self) -> Http | None:
        try:
            while (newest := self._idle.pop())[0] < time.monotonic() - _REUSE_S:
                newest[1].socket.close()
        except IndexError:
            return None
        return newest[1]

    def _connect(self) -> Http:
        access, proxy = self.access, self.access["proxy"]
        host, port = proxy[:2] if proxy else (access["host"], access["port"])
        plain = socket.create_connection((host.encode(), port), CONNECT_TIMEOUT_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy:
            name = f"[{access['host']}]" if ":" in access["host"] else access["host"]
            place = f"{name}:{access['port']}"
            status, _ = Http(plain).exchange(
                f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{proxy[2]}\r\n".encode()
            )
            if status != 200:
                raise ConnectionRefusedError(f"the proxy answers {status}")
        if access["server"].startswith("https"):
            plain = self._tls.wrap_socket(plain, server_hostname=access["server_name"].encode())
        plain.settimeout(REPLY_TIMEOUT_S)
        return Http(plain)


def quoted(text: str) -> str:
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in os.fsencode(text))


def is_up(pod: "dict[str, Any]") -> bool:
    """All its containers run, its node answers, and nobody has deleted it."""
    conditions = pod.get("status", {}).get("conditions", ())
    ready = any(one["type"] == "Ready" and one["status"] == "True" for one in conditions)
    return ready and not pod["metadata"].get("deletionTimestamp")
