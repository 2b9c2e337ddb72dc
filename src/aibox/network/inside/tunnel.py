"""`aibox-guest tunnel HOST PORT` joins stdin and stdout to a host, through the gateway. It is for ssh."""

import os
import socket
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection, HTTPResponse

from aibox.core.errors import AiboxError
from aibox.network.inside.messages import NAME, PROXY_PORT


class Reply(HTTPResponse):
    """Unbuffered, or it would swallow the greeting that follows the gateway's answer."""

    def __init__(self, sock: socket.socket, method: str | None = None) -> None:
        super().__init__(sock, method=method)
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]


def main(args: list[str]) -> int:
    host, port = args
    connection = HTTPConnection(NAME, PROXY_PORT)
    connection.response_class = Reply
    connection.set_tunnel(host, int(port))
    try:
        connection.connect()
    except OSError as error:
        raise AiboxError(
            f"cannot reach {host}:{port} through aibox's gateway: {error}",
            f"If it was refused, run this on the host: aibox net allow {host}:{port}",
        ) from error
    threading.Thread(target=_send, args=(connection.sock,), daemon=True).start()
    with suppress(OSError):
        while data := connection.sock.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return 0


def _send(peer: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            peer.sendall(data)
        peer.shutdown(socket.SHUT_WR)
