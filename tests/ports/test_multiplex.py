"""The stream that carries imported ports, between two ends in this process."""

import io
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import pytest

from aibox.ports.inside.multiplex import DATA, HEADER, OPEN, Multiplexer


@pytest.fixture
def connect():
    """Call it with a port, to get a client and its server. Port 2 refuses."""
    listener, (up, down), servers = socket.create_server(("127.0.0.1", 0)), socket.socketpair(), {}

    def pair():
        near = socket.create_connection(listener.getsockname(), timeout=60)
        return near, listener.accept()[0]

    def open_connection(port):
        (client, accepted), (server, servers[port]) = pair(), pair()
        sandbox.open(accepted, port)
        return client, server

    sandbox, host = Multiplexer(up.makefile("wb")), Multiplexer(down.makefile("wb"))
    Thread(target=sandbox.serve, args=(up.makefile("rb"), lambda _: None), daemon=True).start()
    accept = lambda port: servers[port] if port != 2 else None  # noqa: E731
    Thread(target=host.serve, args=(down.makefile("rb"), accept), daemon=True).start()
    yield open_connection
    up.shutdown(socket.SHUT_RDWR)


def test_a_server_that_does_not_read_holds_up_no_other_and_loses_nothing(connect):
    (stuck, slow), (client, server), data = connect(10), connect(11), os.urandom(30 * 10**6)
    with ThreadPoolExecutor() as threads:
        sent = threads.submit(lambda: (stuck.sendall(data), stuck.shutdown(socket.SHUT_WR)))
        client.sendall(b"question")
        client.shutdown(socket.SHUT_WR)
        assert server.makefile("rb").read() == b"question"
        server.sendall(b"answer")
        server.close()
        assert client.makefile("rb").read() == b"answer"
        assert not sent.done() and slow.makefile("rb").read() == data


def test_a_refused_port_and_a_client_that_leaves_end_the_other_side(connect):
    assert connect(2)[0].recv(1) == b""
    client, server = connect(10)
    client.close()
    with pytest.raises(ConnectionError):
        for _ in range(1000):
            server.sendall(bytes(10**6))


def test_a_sandbox_that_ignores_the_window_is_cut_off():
    frames = io.BytesIO(HEADER.pack(OPEN, 0, 10) + (HEADER.pack(DATA, 0, 1) + b".") * 100)
    over = Event()
    Multiplexer(io.BytesIO()).serve(frames, lambda _: over.wait() and None)  # it is still connecting
    over.set()
    assert frames.read()
