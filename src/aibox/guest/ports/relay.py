"""The relay: passes each request of the proxy to the port that its host name begins with.

Dev servers often listen on the loopback alone, which no other container can reach. Every sandbox runs a
relay from start to stop, so it imports little.
"""

import os
import resource
import time
from socket import (
    IPPROTO_TCP,
    MSG_PEEK,
    MSG_WAITALL,
    SHUT_RDWR,
    SO_REUSEADDR,
    SOL_SOCKET,
    TCP_NODELAY,
    inet_aton,
    socket,
)
from threading import Thread

from aibox.guest.ports import RELAY_PORT, SUBNET_PREFIX, page, sockets
from aibox.guest.ports.requests import BLOCK, Request


def main(args: list[str]) -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    listener = socket()
    listener.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
    listener.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)  # its connections inherit this
    listener.bind((b"", RELAY_PORT))
    listener.listen(1024)
    while True:
        try:
            client, (peer, _) = listener.accept()
            if are_neighbours(peer, client.getsockname()[0]):
                Thread(target=serve, args=(client,), daemon=True).start()
            else:
                client.close()
        except (OSError, RuntimeError):  # out of files or threads, for now
            time.sleep(0.1)


def are_neighbours(one: str, other: str) -> bool:
    """Whether two addresses are on one sandbox's network. OrbStack lets those of others through."""
    return (int.from_bytes(inet_aton(one)) ^ int.from_bytes(inet_aton(other))) >> (32 - SUBNET_PREFIX) == 0


def serve(client: socket) -> None:
    """The proxy uses one connection for any of the sandbox's ports, one request at a time."""
    link = None
    try:
        with open(client.fileno(), "rb", closefd=False) as stream:
            while True:
                request = Request(stream)
                if link and (link.port != request.port or request.upgrades):
                    link.close()
                    link = None
                if not link:
                    if not (server := sockets.connect(request.port)):
                        page.answer(client, request.port, request.base)
                        return
                    link = Link(request.port, server, client)
                if not request.upgrades:
                    link.open()
                    request.send(link.server)
                elif link.switch(request):
                    while data := stream.read1(BLOCK):
                        link.server.sendall(data)
                    return
    except (OSError, ValueError, RuntimeError):
        pass  # one side hung up, the caller is not the proxy, or there is no thread to be had
    finally:
        if link:
            link.close()
        client.close()


class Link:
    """A connection to a server. A thread copies back all that it sends, and passes on its hanging up."""

    def __init__(self, port: int, server: socket, client: socket) -> None:
        self.port, self.server, self._client = port, server, client
        self._copier = Thread(target=self._copy_back, daemon=True)
        self._opened = self._closing = False

    def open(self) -> None:
        if not self._opened:
            self._copier.start()
            self._opened = True

    def switch(self, request: Request) -> bool:
        """Ask for another protocol, such as WebSocket. Returns whether the server agrees."""
        request.send(self.server)
        agrees = self.server.recv(len("HTTP/1.1 101"), MSG_PEEK | MSG_WAITALL).endswith(b" 101")
        self.open()
        return agrees

    def close(self) -> None:
        """What the server has already sent still gets through: why it refused an upload, say."""
        self._closing = True
        _hang_up(self.server)
        if self._opened:
            self._copier.join()
        self.server.close()

    def _copy_back(self) -> None:
        try:
            while data := self.server.recv(BLOCK):
                self._client.sendall(data)
                if len(data) == BLOCK:
                    _splice(self.server.fileno(), self._client.fileno())
        except OSError:
            pass
        finally:
            if not self._closing:
                _hang_up(self._client)


def _splice(source: int, sink: int) -> None:
    """Let the kernel move the rest of a long stream, which it does without copying."""
    outlet, inlet = os.pipe()
    try:
        while waiting := os.splice(source, inlet, 1 << 20):
            while waiting:
                waiting -= os.splice(outlet, sink, waiting)
    finally:
        os.close(outlet)
        os.close(inlet)


def _hang_up(connection: socket) -> None:
    try:
        connection.shutdown(SHUT_RDWR)
    except OSError:
        return
