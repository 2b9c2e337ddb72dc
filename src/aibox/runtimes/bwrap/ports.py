"""Publish each TCP port that a sandbox listens on at this machine's localhost, for as long as it listens."""

import errno
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from aibox.core.inside import GATEWAY_ADDRESS, OWN_BACKLOG
from aibox.core.pump import Flow, pump
from aibox.core.sockets import LOOPBACK, listen_on_loopback
from aibox.runtimes.bwrap.netns import Sockets

MOST_PORTS = 200

# sock_diag(7). Reading /proc/net/tcp walks every connection of the machine, which is too slow to repeat.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_DUMP_REQUEST, _TCP_LISTEN = 4, 20, 0x301, 10
_HEADER, _REQUEST = struct.Struct("IHH8x"), struct.Struct("BB2xI48x")
_REPLY = struct.Struct("4x2s2x16s36xI")  # the port, the address and the backlog


class Publisher:
    """A port keeps its number on the host, unless that is taken."""

    def __init__(self, inside: Sockets) -> None:
        self._inside, self._published = inside, dict[int, _Forward]()
        self._diag = inside.make(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
        self._listening: dict[int, list[tuple[int, str]]] = {}

    def update(self) -> dict[int, int]:
        """Returns the host's port for each of the sandbox's."""
        listening: dict[int, list[tuple[int, str]]] = {}
        for family, address, port in self._listeners():
            listening.setdefault(port, []).append((family, address))
        self._listening = listening
        for port in self._published.keys() - listening.keys():
            self._published.pop(port).close()
        for port in sorted(listening.keys() - self._published.keys())[: MOST_PORTS - len(self._published)]:
            self._publish(port)
        return {port: forward.port for port, forward in self._published.items()}

    def _publish(self, port: int) -> None:
        # Never a system port, which root could take.
        for candidate in (*range(port + 10000 * (port < 1024), 65536, 10000), 0):
            with suppress(OSError):
                self._published[port] = _Forward(candidate, partial(self._dial, port))
                return

    def _dial(self, port: int) -> socket.socket:
        for family, address in self._listening.get(port, ()):
            if (server := self._inside.make(family)).connect_ex((address, port)) == 0:
                return server
            server.close()
        raise ConnectionRefusedError(port)

    def _listeners(self) -> Iterator[tuple[int, str, int]]:
        for family, loopback in LOOPBACK.items():
            header = _HEADER.pack(_HEADER.size + _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_DUMP_REQUEST)
            self._diag.send(header + _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN))
            for port, packed, backlog in self._replies():
                address = socket.inet_ntop(family, packed[:4] if family == socket.AF_INET else packed)
                if backlog != OWN_BACKLOG and address != GATEWAY_ADDRESS:  # these lead out of the sandbox
                    yield family, address if any(packed) else loopback, int.from_bytes(port)

    def _replies(self) -> Iterator[tuple[bytes, bytes, int]]:
        while data := self._diag.recv(1 << 16):
            while data:
                length, kind, _ = _HEADER.unpack_from(data)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or a kernel without IPv6
                    return
                yield _REPLY.unpack_from(data, _HEADER.size)
                data = data[length:]


class _Forward:
    """Listens on a port of localhost, and joins each client to what `connect` returns."""

    def __init__(self, port: int, connect: Callable[[], socket.socket]) -> None:
        self._connect, self._listeners = connect, listen_on_loopback(port, socket.SOMAXCONN)
        self.port: int = self._listeners[0].getsockname()[1]
        for listener in self._listeners:
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def close(self) -> None:
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)  # which ends `accept`

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            while True:
                try:
                    threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()
                except OSError as error:
                    if error.errno == errno.EINVAL:
                        return
                    time.sleep(0.1)  # out of files

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, self._connect() as server:
            for side in (client, server):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            pump(Flow(client, server), Flow(server, client))
