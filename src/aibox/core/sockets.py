"""What aibox's servers and tunnels share. Every sandbox's relay holds this, so it imports little."""

import errno
import os
import resource
from socket import AF_INET, AF_INET6, SHUT_WR, create_server, socket
from threading import Thread

LOOPBACK = {AF_INET: "127.0.0.1", AF_INET6: "::1"}
_BLOCK = 1 << 18


def listen_on_loopback(port: int, backlog: int) -> list[socket]:
    """On both addresses or on neither, since `localhost` may mean either. With port 0, on a free one."""
    first = create_server((LOOPBACK[AF_INET], port), backlog=backlog)
    try:
        return [
            first,
            create_server((LOOPBACK[AF_INET6], first.getsockname()[1]), family=AF_INET6, backlog=backlog),
        ]
    except OSError as error:
        if error.errno != errno.EADDRINUSE:  # there is no IPv6
            return [first]
        first.close()
        raise


def join_stdio(peer: socket) -> None:
    """Until the peer has no more to say, or either side hangs up."""

    def send() -> None:
        try:
            while data := os.read(0, _BLOCK):
                peer.sendall(data)
            peer.shutdown(SHUT_WR)  # the answer may be yet to come
        except OSError:
            return

    Thread(target=send, daemon=True).start()
    try:
        while data := peer.recv(_BLOCK):
            while data:
                data = data[os.write(1, data) :]
    except OSError:
        return


def allow_most_files() -> None:
    """For a server that has several for each connection."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    except ValueError:  # macOS calls it unlimited, and then refuses that
        return
