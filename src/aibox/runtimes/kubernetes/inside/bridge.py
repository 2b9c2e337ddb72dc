"""Carry each sandbox's Unix socket over the pod network, to the one of the same name beside the gateway.

The gateway knows a sandbox by its socket. So a pod proves whose it is, with a key that it has put in its own
slice of the store: the far end sends a random challenge, and the pod answers with its id and a signature.
"""

import hmac
import os
import re
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.core.pump import Flow, pump, receive_exactly
from aibox.store import layout

PORT, TRIAL_PORTS = 7300, (7301, 7302)  # see policy.py for those
STORE = "/store"  # at the far end
SLICE = "/.aibox/gateway-slice"  # in a sandbox's pod, where inside.GATEWAY has the near end
SOCKET, _AUTHORITIES, _KEY = "socket", "authority.pem", "bridge-key"
MARK = 0xA1B0  # on the near end's packets. Setting it takes a capability that no sandbox has

_CHALLENGE_BYTES, _ID_BYTES, _SIGNATURE_BYTES = 16, 64, 32
_MOST_CONNECTIONS = 1000  # of one sandbox. More wait
_HANDSHAKE_TIMEOUT_S = 3
_RESTART_TIMEOUT_S = 120  # a connection waits so long for the cluster to replace the gateway's pod
_ACCEPTED = b"+"


def start_near_end(sandbox: str, address: str, *, marked: bool) -> None:
    key = os.urandom(32)
    if address:
        Path(SLICE, _KEY).write_bytes(key)
        Path(inside.GATEWAY, _AUTHORITIES).symlink_to(f"{SLICE}/{_AUTHORITIES}")

    def dial() -> socket.socket:
        far = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        if marked:
            far.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, MARK)
        far.settimeout(_HANDSHAKE_TIMEOUT_S)
        return far

    def carry(client: socket.socket) -> None:
        deadline = time.monotonic() + _RESTART_TIMEOUT_S
        while address and time.monotonic() < deadline:
            with suppress(OSError), dial() as far:
                far.connect((address, PORT))
                signature = hmac.digest(key, receive_exactly(far, _CHALLENGE_BYTES), "sha256")
                far.sendall(sandbox.encode().ljust(_ID_BYTES) + signature)
                receive_exactly(far, len(_ACCEPTED))
                deadline = 0  # from here on, nothing can be sent again
                _join(far, client)
            time.sleep(0.2 if deadline else 0)

    listener, part = socket.socket(socket.AF_UNIX), Path(inside.GATEWAY, "part")
    listener.bind(str(part))
    part.chmod(0o666)
    listener.listen(1024)
    part.rename(part.with_name(SOCKET))
    threading.Thread(target=_serve, args=(listener, carry, _MOST_CONNECTIONS), daemon=True).start()


def main(_: list[str]) -> int:
    """`pod.bridge` is the far end."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for port in TRIAL_PORTS:
        threading.Thread(target=_serve, args=(_listen(port), socket.socket.close, 10), daemon=True).start()
    _serve(_listen(PORT), _admit, 10 * _MOST_CONNECTIONS)
    return 0


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=1024, dualstack_ipv6=both)


def _admit(client: socket.socket) -> None:
    client.settimeout(_HANDSHAKE_TIMEOUT_S)
    client.sendall(challenge := os.urandom(_CHALLENGE_BYTES))
    sandbox, signature = (
        receive_exactly(client, _ID_BYTES).rstrip(),
        receive_exactly(client, _SIGNATURE_BYTES),
    )
    if not re.fullmatch(rb"[a-z0-9-]+", sandbox):
        return
    folder = Path(STORE, layout.gateway_slice(sandbox.decode()))
    key = (folder / _KEY).read_bytes()  # empty for a moment, as a pod starts
    if key and hmac.compare_digest(signature, hmac.digest(key, challenge, "sha256")):
        with socket.socket(socket.AF_UNIX) as gateway:
            gateway.connect(str(folder / SOCKET))
            client.sendall(_ACCEPTED)
            _join(client, gateway)


def _serve(listener: socket.socket, handle: Callable[[socket.socket], None], most: int) -> None:
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    room = threading.Semaphore(most)

    def run(client: socket.socket) -> None:
        with client, suppress(OSError):
            handle(client)
        room.release()

    while room.acquire():
        try:
            threading.Thread(target=run, args=(listener.accept()[0],), daemon=True).start()
        except (OSError, RuntimeError):  # out of files or threads, for now
            room.release()
            time.sleep(0.1)


def _join(remote: socket.socket, local: socket.socket) -> None:
    remote.settimeout(None)
    remote.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # a lost node closes no connection
    for option, value in ((socket.TCP_NODELAY, 1), (socket.TCP_KEEPIDLE, 15), (socket.TCP_KEEPINTVL, 3)):
        remote.setsockopt(socket.IPPROTO_TCP, option, value)
    pump(Flow(remote, local), Flow(local, remote))
