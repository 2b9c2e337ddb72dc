"""Join stdin and stdout to a port: one connection of `aibox ports forward`.

usage: aibox-guest ports.tunnel PORT
"""

import os
from socket import SHUT_WR, socket
from threading import Thread

from aibox.ports.inside import sockets

CLOSED = 3  # the exit code if nothing listens
_BLOCK = 1 << 18


def main(args: list[str]) -> int:
    if not (server := sockets.connect(int(args[0]))):
        return CLOSED
    Thread(target=_send, args=(server,), daemon=True).start()
    try:
        while data := server.recv(_BLOCK):
            while data:
                data = data[os.write(1, data) :]
    except OSError:
        pass  # one side hung up
    return 0


def _send(server: socket) -> None:
    try:
        while data := os.read(0, _BLOCK):
            server.sendall(data)
        server.shutdown(SHUT_WR)  # the client may still be waiting for the answer
    except OSError:
        return
