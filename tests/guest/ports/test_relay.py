import socket
import threading

import pytest

from aibox.guest.ports import page, relay


@pytest.mark.parametrize(
    ("host", "port", "base"),
    [
        ("3000.shop.aibox.localhost", 3000, "shop.aibox.localhost"),
        ("App.5173.Shop.aibox.localhost:8080", 5173, "shop.aibox.localhost:8080"),
        ("3000.2048.aibox.localhost", 3000, "2048.aibox.localhost"),
        ("2048.aibox.localhost", 0, "2048.aibox.localhost"),
        ("web.shop.aibox.localhost", 0, "shop.aibox.localhost"),
        ("3000.example.com", 0, ""),
    ],
)
def test_the_host_header_names_the_port(host, port, base):
    head = f"POST / HTTP/1.1\r\nX-Host: 1.a.aibox.localhost\r\nHOST: {host}\r\n\r\nHost: 2.b.aibox.localhost"
    assert relay.addressee(head.encode()) == (port, base)


@pytest.fixture
def client():
    ours, theirs = socket.socketpair()
    serving = threading.Thread(target=relay.serve, args=[theirs], daemon=True)
    serving.start()
    with ours:
        ours.settimeout(30)
        yield ours
    serving.join(30)
    assert not serving.is_alive()


def test_a_head_that_comes_in_pieces_arrives_whole_and_the_answer_returns(client):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"{listener.getsockname()[1]}.shop.aibox.localhost"
        request = f"PUT / HTTP/1.1\r\nCookie: {'x' * 50_000}\r\nHost: {host}\r\n\r\nbody".encode()
        client.sendall(request)
        with listener.accept()[0] as server, server.makefile("rb") as incoming:
            assert incoming.read(len(request)) == request
            server.sendall(b"answer")
    assert client.makefile("rb").read() == b"answer"


def test_an_upload_to_a_closed_port_still_gets_the_page(client):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        client.sendall(f"PUT / HTTP/1.1\r\nHost: {port}.shop.aibox.localhost\r\n\r\n".encode() + bytes(2**21))
        assert f"Nothing is listening on port {port} in shop".encode() in client.makefile("rb").read()


def test_a_host_header_cannot_put_markup_on_the_page():
    assert "<script" not in page.render(80, '"><script>.aibox.localhost', [3000])
