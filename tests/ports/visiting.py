"""Start servers in sandboxes, and visit them as a browser would."""

import json
import shutil
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from tests.support.machine import docker


def serve(project, *places, options=(), sudo=False):
    """Start server.py, which answers with the project's name. Returns the sandbox's URL base."""
    shutil.copy(Path(__file__).with_name("server.py"), project.path)
    line = f'{"sudo " * sudo}python3 server.py "$@" && printf %s "${{AIBOX_URL_BASE-}}"'
    return project.aibox(*options, "run", "sh", "-c", line, "-", project.path.name, *places).stdout


def address_of(host):
    """Every name under .localhost is the loopback, though not to every resolver."""
    return "127.0.0.1", int(host.partition(":")[2] or 80)


def get(host, path="/"):
    with closing(HTTPConnection(*address_of(host), timeout=60)) as connection:
        connection.request("GET", path, headers={"Host": host})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def answers_as(name, host):
    return get(host) == (200, f"{name} {host}")


def begin(host, request, *headers, at=None):
    """Send a request's head, and return the open connection."""
    connection = socket.create_connection(at or address_of(host), timeout=60)
    connection.sendall("\r\n".join([f"{request} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode())
    return connection


def read_to(connection, end):
    data = b""
    while end not in data:
        more = connection.recv(65536)
        assert more, f"the connection closed after {data!r}"
        data += more
    return data


def websocket(host, at=None):
    connection = begin(host, "GET /", "Connection: Upgrade", "Upgrade: websocket", at=at)
    assert b" 101 " in read_to(connection, b"\r\n\r\n")
    return connection


def echoes(connection):
    connection.sendall(b"still there?")
    return read_to(connection, b"?") == b"still there?"


def addresses(container):
    """A container's address on each of its networks."""
    networks = json.loads(docker("inspect", "--format={{json .NetworkSettings.Networks}}", container))
    return {name: network["IPAddress"] for name, network in networks.items()}


def networks(machine):
    return docker("network", "ls", "--format={{.Name}}", f"--filter=name=^{machine.namespace}-").split()
