import socket
import threading
from http.client import HTTPConnection, IncompleteRead

import pytest

from aibox.network.inside import relay
from aibox.network.inside.messages import Key, Route
from aibox.network.inside.relay import addressed

KEYS = (Key("x-api-key", "stand-in", "real"), Key("authorization", "Bearer stand-in", "Bearer real too"))
ROUTE = Route("token", "https://api.test", KEYS, {"account": "https://subscribers.test"})


def test_the_key_takes_the_place_of_the_placeholder_in_its_own_header_alone():
    headers = {"x-api-key": "stand-in", "user-agent": "stand-in", "host": "other.test"}
    assert addressed(ROUTE, headers) == ("https://api.test", {"x-api-key": "real", "user-agent": "stand-in"})


def test_a_request_with_no_login_gets_the_key_and_one_with_its_own_does_not():
    assert addressed(ROUTE, {})[1]["x-api-key"] == "real"
    assert addressed(ROUTE, {"authorization": "Bearer mine"})[1] == {"authorization": "Bearer mine"}


def test_no_key_takes_a_detour():
    headers = {"account": "1", "x-api-key": "stand-in"}
    assert addressed(ROUTE, headers) == ("https://subscribers.test", headers)


@pytest.fixture
def relayed(monkeypatch):
    """A connection to a relay, the socket that stands in for Squid, and the bodies that were tapped."""
    tapped = []
    with (
        socket.create_server(("127.0.0.1", 0)) as squid,
        relay.Relay(lambda *it: tapped.append(it[2]), 0) as server,
    ):
        squid.settimeout(30)
        monkeypatch.setattr(relay, "PROXY_PORT", squid.getsockname()[1])
        server.routes["token"] = Route("token", "http://api.test", KEYS)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        agent = HTTPConnection("127.0.0.1", server.server_address[1], timeout=30)
        yield agent, squid, tapped
        agent.close()
        server.shutdown()


def heard(squid, ending):
    upstream, _ = squid.accept()
    with upstream.makefile("rb") as stream:
        request = b""
        while not request.endswith(ending):
            byte = stream.read(1)
            assert byte, request
            request += byte
    return upstream, request


def test_one_connection_carries_a_chunked_request_with_a_trailer_and_then_a_streamed_reply(relayed):
    agent, squid, tapped = relayed
    chunks = b"2;note=1\r\nbo\r\n2\r\ndy\r\n0\r\nChecksum: 1\r\n\r\n"
    agent.request("POST", "/token/one", chunks, {"Transfer-Encoding": "chunked"})
    upstream, request = heard(squid, b"\r\n\r\nbody")
    with upstream:
        upstream.sendall(b"HTTP/1.1 201 Made\r\nContent-Length: 2\r\nName: caf\xe9 \r\n\r\nok")
    reply = agent.getresponse()
    assert (reply.status, reply.getheader("name"), reply.read()) == (201, "caf\xe9", b"ok")
    assert request.startswith(b"POST http://api.test/one ") and b"x-api-key: real\r\n" in request
    assert tapped == [b"body"]

    agent.request("GET", "/token/two")
    with heard(squid, b"\r\n\r\n")[0] as upstream:
        upstream.sendall(b"HTTP/1.1 200 OK\r\n\r\nfirst")
        reply = agent.getresponse()
        assert reply.read(5) == b"first"
        upstream.sendall(b"second")
    assert reply.read() == b"second"


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 9\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
)
def test_a_reply_that_is_cut_short_does_not_look_whole(relayed, rest):
    agent, squid, _ = relayed
    agent.request("GET", "/token/")
    with heard(squid, b"\r\n\r\n")[0] as upstream:
        upstream.sendall(b"HTTP/1.1 200 OK\r\n" + rest)
    with pytest.raises(IncompleteRead):
        agent.getresponse().read()


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Content-Length": "-1"}, b"", 400),
        ({"Transfer-Encoding": "chunked"}, b"zz\r\n", 400),
        ({"Content-Length": "11"}, b"", 413),
        ({"Transfer-Encoding": "chunked"}, b"b\r\nhello world", 413),
        ({"Upgrade": "websocket"}, b"", 426),
    ],
)
def test_a_request_that_cannot_be_relayed_is_told_why(relayed, monkeypatch, headers, body, status):
    agent, _, tapped = relayed
    monkeypatch.setattr(relay, "MAX_BODY_BYTES", 10)
    agent.request("POST", "/token/", body, headers)
    reply = agent.getresponse()
    assert reply.status == status and b"aibox: the " in reply.read() and not tapped
