"""The relay: passes each request of the proxy to the port that its host name begins with.

Dev servers often listen on the loopback alone, which no other container can reach. The proxy opens a new
connection for each request, so only the first head is read, and all else is copied as it comes. Every
sandbox runs a relay from start to stop, hence the low-level modules: they halve its memory.
"""

import resource
import time
from _socket import IPPROTO_TCP, SHUT_RDWR, SO_REUSEADDR, SOL_SOCKET, TCP_NODELAY, socket
from _thread import allocate_lock, start_new_thread

from aibox.guest.ports import DOMAIN, RELAY_PORT, sockets

_BLOCK = 1 << 18
_LONGEST_HEAD = 1 << 21  # the proxy refuses longer ones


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
            start_new_thread(serve, (socket(fileno=listener._accept()[0]),))  # type: ignore[attr-defined]
        except (OSError, RuntimeError):  # out of files or threads, for now
            time.sleep(0.1)


def serve(client: socket) -> None:
    try:
        head = _read_head(client)
        port, base = addressee(head)
        if server := sockets.connect(port):
            _join(client, server, head)
        elif base:
            from aibox.guest.ports import page

            page.answer(client, port, base)
    except OSError:
        pass  # one side hung up
    finally:
        client.close()


def addressee(head: bytes) -> tuple[int, str]:
    """The port that a request is for, or 0, and the sandbox's URL base as the browser wrote it."""
    lines = head.partition(b"\r\n\r\n")[0].lower().split(b"\r\n")
    host = next((line[5:].strip() for line in lines if line.startswith(b"host:")), b"").decode("latin-1")
    name, domain, proxy_port = host.rpartition(f".{DOMAIN}")
    *front, label = name.split(".")
    port = int(front[-1]) if front and front[-1].isdecimal() and len(front[-1]) <= 5 else 0
    return port, label + domain + proxy_port if domain else ""


def _read_head(client: socket) -> bytes:
    head = b""
    while b"\r\n\r\n" not in head:
        if len(head) > _LONGEST_HEAD or not (more := client.recv(1 << 14)):
            raise ConnectionAbortedError
        head += more
    return head


def _join(client: socket, server: socket, head: bytes) -> None:
    """Copy both ways until either side is done, which over HTTP means that both are."""
    uploaded = allocate_lock()

    def upload() -> None:
        try:
            server.sendall(head)
            _copy(client, server)
            _hang_up(server)
        except OSError:
            # A server that refuses a body stops reading it, and its reply must still get through.
            if not _connected(client):
                _hang_up(server)
        finally:
            uploaded.release()

    uploaded.acquire()
    start_new_thread(upload, ())
    try:
        _copy(server, client)
    finally:
        _hang_up(client)
        _hang_up(server)
        with uploaded:
            server.close()


def _copy(source: socket, sink: socket) -> None:
    while data := source.recv(_BLOCK):
        sink.sendall(data)


def _connected(connection: socket) -> bool:
    try:
        return bool(connection.getpeername())
    except OSError:
        return False


def _hang_up(connection: socket) -> None:
    try:
        connection.shutdown(SHUT_RDWR)
    except OSError:
        return
