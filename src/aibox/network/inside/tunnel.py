"""`aibox-guest tunnel HOST PORT` joins stdin and stdout to a host, through the gateway. It is for ssh."""

import os
import socket
from http.client import HTTPConnection, HTTPResponse

from aibox.core.errors import AiboxError
from aibox.core.sockets import join_stdio
from aibox.network.inside.relay import ADDRESS, PROXY_PORT


class Reply(HTTPResponse):
    """Unbuffered, or it would swallow the greeting that follows the gateway's answer."""

    def __init__(self, sock: socket.socket, method: str | None = None) -> None:
        super().__init__(sock, method=method)
        self.fp = sock.makefile("rb", buffering=0)  # type: ignore[assignment]


def main(args: list[str]) -> int:
    host, port = args
    connection = HTTPConnection(os.environ.get("AIBOX_GATEWAY", f"{ADDRESS}:{PROXY_PORT}").rpartition("/")[2])
    connection.response_class = Reply
    connection.set_tunnel(host, int(port))
    try:
        connection.connect()
    except OSError as error:
        raise AiboxError(
            f"cannot reach {host}:{port} through aibox's gateway: {error}",
            f"If it was refused, run this on the host: aibox net allow {host}:{port}",
        ) from error
    join_stdio(connection.sock)
    return 0
