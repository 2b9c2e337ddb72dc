"""The real gateway on plain folders, with no sandbox and no engine."""

import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import asdict
from http.client import HTTPConnection
from socket import AF_UNIX, socket

from aibox.core import processes
from aibox.network.inside import control, relay
from aibox.store import layout
from tests.support.waiting import until


class Gateway:
    def __init__(self, store):
        self.store, self._key = store, os.urandom(32).hex()
        self.start()

    def start(self):
        argv = [sys.executable, "-m", "aibox.toolbox", "gateway.server", self.store]
        env = os.environ | {control.KEY_VARIABLE: self._key}
        self.process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL)
        control.connect(self.store).close()

    def crash(self):
        """Kill the program, and wait for its courier."""
        processes.family(self.process.pid)[1].signal(signal.SIGKILL)
        assert self.process.wait(60)

    def kill(self):
        """With its courier."""
        family = processes.family(self.process.pid)
        for process in family:
            process.signal(signal.SIGKILL)
        self.process.wait()
        until(lambda: all(_has_ended(process.pid) for process in family))

    def ask(self, sandbox, **question):
        with control.connect(self.store) as connection:
            connection.sendall(json.dumps({"sandbox": sandbox, **question}).encode() + b"\n")
            return json.loads(connection.makefile().readline())

    def grant(self, sandbox, grant, alone=True):
        """Returns that sandbox's way in."""
        self.ask(sandbox, grant=asdict(grant), alone=alone)
        return Way(self.store / layout.gateway_slice(sandbox))

    def log(self, sandbox):
        file = self.store / layout.gateway_records(sandbox) / layout.GATEWAY_LOGS[-1]
        return [*map(json.loads, file.read_text().splitlines())] if file.exists() else []


def _has_ended(pid):
    """With all its threads. An orphan stays a zombie until init reaps it, which can take seconds."""
    try:
        return processes.Process(pid).is_zombie and len(os.listdir(f"/proc/{pid}/task")) == 1
    except OSError:
        return True


class Way:
    """What a sandbox has of the gateway."""

    def __init__(self, folder):
        self.folder = folder

    def socket(self):
        connection = socket(AF_UNIX)
        connection.settimeout(60)
        with control.shortened(self.folder / relay.SOCKET) as address:
            connection.connect(address)
        return connection

    def proxy(self):
        """An HTTP connection to the gateway itself, for requests with whole URLs."""
        connection = HTTPConnection("gateway")
        connection.sock = self.socket()
        return connection

    def tunnel(self, host, port):
        """The status of the answer to CONNECT, and the socket."""
        connection, head = self.socket(), b""
        connection.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        return int(head.split()[1]), connection

    def https(self, host, port=None):
        """With a port it goes by CONNECT, and with none as /etc/hosts leads it."""
        trust = ssl.create_default_context(cafile=self.folder / relay.AUTHORITIES)
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        connection = HTTPConnection(host, port or 443)
        plain = self.tunnel(host, port)[1] if port else self.socket()
        connection.sock = trust.wrap_socket(plain, server_hostname=host)
        return connection


@contextmanager
def running(store):
    gateway = Gateway(store)
    try:
        yield gateway
    finally:
        gateway.kill()
