"""`aibox ports forward`."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from aibox.core.errors import UsageError
from aibox.ports.servers import Route
from tests.ports.visiting import echoes, read_to, serve, websocket
from tests.support.machine import docker, free_port


def test_plain_tcp_goes_in_with_no_network_and_no_restart(machine, shop):
    assert "is not running" in shop.aibox("ports", "forward", "5432", code=1).stderr
    assert shop.json("ports")["ports"] == []
    machine.configure('net = "none"')
    assert serve(shop, "::1:5432") == "" and machine.containers("proxy") == []
    assert shop.json("ports")["ports"] == [{"port": 5432, "url": None, "program": "server.py"}]
    started = docker("inspect", "--format={{.State.StartedAt}}", shop.container)

    port, closed = free_port(), free_port()
    at = ("127.0.0.1", port)
    with shop.start("ports", "forward", f"{port}:5432", closed) as forward:
        try:
            assert f"127.0.0.1:{port} to port 5432 in shop" in forward.stderr.readline()
            assert "is taken" in shop.aibox("ports", "forward", f"{port}:80", code=1).stderr
            with socket.create_connection(("127.0.0.1", closed), timeout=60) as refused:
                assert refused.recv(1) == b""

            # Every byte value, both ways at once, and the end of the answer after the client's own end.
            data = os.urandom(8_000_000)
            with websocket("db", at) as idle, websocket("db", at) as busy, ThreadPoolExecutor() as thread:
                back = thread.submit(busy.makefile("rb").read)
                busy.sendall(data)
                busy.shutdown(socket.SHUT_WR)
                assert back.result() == data and echoes(idle)
            assert docker("inspect", "--format={{.State.StartedAt}}", shop.container) == started

            shop.aibox("stop")
            serve(shop, "127.0.0.1:5432")
            with websocket("db", at) as again:
                again.sendall(b"back")
                assert read_to(again, b"back")
                forward.send_signal(signal.SIGINT)
                assert forward.wait(60) == 0 and again.recv(1) == b""
            assert f"nothing is listening on port {closed} in shop" in forward.stderr.read()
        finally:
            forward.kill()


def test_one_port_means_the_same_on_both_sides():
    assert (Route.parse("1455"), Route.parse("15432:5432")) == (Route(1455, 1455), Route(15432, 5432))


@pytest.mark.parametrize("text", ["", "db", "0", "65536", "0:80", "80:", ":80", "1:2:3", "８０", "123456"])
def test_anything_else_is_wrong_usage(text):
    with pytest.raises(UsageError, match="is not PORT or HOST_PORT:PORT"):
        Route.parse(text)
