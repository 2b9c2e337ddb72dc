"""A sandbox's end of the way to the gateway. Every sandbox runs it from start to stop, so it imports little.

It copies connections from an address of the loopback to the gateway's socket, points the hosts that have a
secret at that address, and has the sandbox trust the gateway's authority. aibox-enter tells it what a run
needs, as one line of ROUTES: a checksum, the hosts, and the user's own files of authorities, between tabs.
"""

import os
import sys
import time
from select import POLLIN, poll
from socket import AF_UNIX, IPPROTO_TCP, SO_REUSEADDR, SOL_SOCKET, TCP_NODELAY, inet_aton, socket
from threading import Thread

from aibox.core import inside
from aibox.core.pump import Flow, pump
from aibox.core.sockets import allow_most_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

ROUTES = "AIBOX_ROUTES"
ADDRESS, PROXY_PORT, TLS_PORT = inside.GATEWAY_ADDRESS, inside.GATEWAY_PORT, 443
SOCKET, AUTHORITIES = "socket", "authority.pem"  # in the sandbox's slice
ADDED = f"{inside.RUN}/authorities.pem"  # for Node, which adds them to its own
BUNDLE = f"{inside.RUN}/ca-bundle.pem"  # for the rest: those, and the system's
SHARED = b"\0"  # opens a connection that came by this machine's loopback, and so maybe from another sandbox
RESTART_TIMEOUT_S = 30  # a connection waits so long for the gateway to come back

_REQUESTS = f"{inside.RUN}/relay"  # a FIFO
_DONE = "routes."  # in RUN, before the checksum: the line is in force
_SYSTEM_SOURCE = "/usr/local/share/ca-certificates/aibox-gateway.crt"  # update-ca-certificates reads it


class Relay:
    def __init__(self, only_port: int | None) -> None:
        """With `only_port`, the loopback is not the sandbox's own, and programs come by proxy variables."""
        self._only_port = only_port
        self.listeners: dict[socket, Callable[[socket], None]] = {}  # each with what serves its clients
        self._ports: set[int] = set()
        self._own_files: list[str] = []

    def serve(self) -> None:
        """It has one thread while it is idle, by which `status` tells that nothing runs in a sandbox."""
        for name in os.listdir(inside.RUN):  # of a relay that has died
            if name.startswith(_DONE):
                self._apply(os.fsdecode(_read(f"{inside.RUN}/{name}")))
        if not os.path.exists(_REQUESTS):
            os.mkfifo(_REQUESTS)
            os.chmod(_REQUESTS, 0o666)
        requests, unread = os.open(_REQUESTS, os.O_RDWR), b""  # for writing too, so that it never ends
        while True:
            ready = poll()
            for source in (requests, *map(socket.fileno, self.listeners)):
                ready.register(source, POLLIN)
            numbers = [number for number, _ in ready.poll()]
            for listener, serve in self.listeners.items():
                if listener.fileno() in numbers:
                    _accept(listener, serve)
            if requests in numbers:
                *lines, unread = (unread + os.read(requests, 1 << 16)).split(b"\n")
                for line in lines:
                    self._take(line)

    def _take(self, line: bytes) -> None:
        checksum = os.fsdecode(line).partition("\t")[0]
        if checksum.isalnum() and not os.path.exists(done := f"{inside.RUN}/{_DONE}{checksum}"):
            self._apply(os.fsdecode(line))
            _replace(done, line)

    def _apply(self, line: str) -> None:
        _, hosts, *files = f"{line.rstrip()}\t".split("\t")
        self._own_files += files
        self._listen(self._only_port or PROXY_PORT)
        self._trust()
        if hosts and not self._only_port and self._listen(TLS_PORT):
            entries = (f"{ADDRESS} {host}\n".encode() for host in hosts.split())
            _append("/etc/hosts", b"".join(entry for entry in entries if entry not in _read("/etc/hosts")))

    def _trust(self) -> None:
        added = b"\n".join(map(_read, (f"{inside.GATEWAY}/{AUTHORITIES}", *self._own_files)))
        _replace(ADDED, added + _read(os.environ.get("NODE_EXTRA_CA_CERTS", "")))
        system = next(filter(os.path.exists, (os.environ.get("SSL_CERT_FILE", ""), *inside.CA_BUNDLES)), "")
        # Where it can be, the system's list is the bundle: wget and apt read no other, and users add to it.
        if system == inside.CA_BUNDLES[0] and (added in _read(system) or _append(system, added)):
            _link(_SYSTEM_SOURCE, f"{inside.GATEWAY}/{AUTHORITIES}")
            _link(BUNDLE, system)
        else:
            _replace(BUNDLE, _read(system) + b"\n" + added)

    def _listen(self, port: int) -> bool:
        if port not in self._ports:
            listener = socket()
            listener.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
            listener.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)  # its connections inherit this
            try:
                listener.bind((ADDRESS.encode(), port))
                listener.listen(1024)
            except OSError:
                return False  # a server of the user's has it, which must not get the gateway's requests
            self._ports.add(port)
            self.listeners[listener] = lambda client: _carry(client, bool(self._only_port))
        return True


def _accept(listener: socket, serve: "Callable[[socket], None]") -> None:
    listener.setblocking(False)
    try:
        Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
    except (OSError, RuntimeError):  # out of files or threads, for now
        time.sleep(0.1)


def _carry(client: socket, shared: bool) -> None:
    deadline = time.monotonic() + RESTART_TIMEOUT_S
    with client, socket(AF_UNIX) as gateway:
        if shared and not _is_ours(client):
            return
        while gateway.connect_ex(f"{inside.GATEWAY}/{SOCKET}"):
            if time.monotonic() > deadline:
                return
            time.sleep(0.05)
        if shared:
            gateway.sendall(SHARED)
        pump(Flow(client, gateway), Flow(gateway, client))


def _listen_for_sudo() -> socket:
    listener = socket(AF_UNIX)
    if os.path.exists(inside.SUDO):
        os.unlink(inside.SUDO)
    listener.bind(inside.SUDO)
    os.chmod(inside.SUDO, 0o666)  # as in sudoers, every user of the sandbox may
    listener.listen()
    return listener


def _serve_sudo(client: socket) -> None:
    with client:
        as_stdin = [(os.POSIX_SPAWN_DUP2, client.fileno(), 0)]
        os.waitpid(os.posix_spawn(inside.GUEST, [inside.GUEST, "sudo.serve"], {}, file_actions=as_stdin), 0)


def _is_ours(client: socket) -> bool:
    """Whether this user made the connection. On the machine's loopback, its other users can too."""
    try:
        ends = [
            f"{int.from_bytes(inet_aton(address), sys.byteorder):08X}:{port:04X}".encode()
            for address, port in (client.getpeername(), client.getsockname())
        ]
    except OSError:
        return False
    # Java, for one, connects from an IPv6 socket, whose addresses end as these do.
    for row in map(bytes.split, (_read("/proc/net/tcp") + _read("/proc/net/tcp6")).splitlines()):
        # One that was closed shows as root's, with no inode.
        if [row[1][-13:], row[2][-13:]] == ends and row[9] != b"0":
            return int(row[7]) == os.getuid()
    return False


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def _append(path: str, data: bytes) -> bool:
    try:
        with open(path, "ab") as file:
            file.write(data)
    except OSError:
        return False
    return True


def _replace(path: str, data: bytes) -> None:
    with open(part := f"{inside.RUN}/relay.part", "wb") as file:
        file.write(data)
    os.chmod(part, 0o644)
    os.replace(part, path)


def _link(path: str, target: str) -> None:
    try:
        os.symlink(target, path)
    except OSError:
        return  # it is there, or the image has no such folder


def main(args: list[str]) -> int:
    """`aibox-guest relay [--no-ports] [--port PORT] [--sudo]`. To spare processes, it serves dev URLs too."""
    allow_most_files()
    relay = Relay(int(args[args.index("--port") + 1]) if "--port" in args else None)
    if "--sudo" in args:
        relay.listeners[_listen_for_sudo()] = _serve_sudo
    if "--no-ports" not in args:
        from aibox.ports.inside import relay as dev_urls

        relay.listeners[dev_urls.listen()] = dev_urls.admit
    relay.serve()
    return 0
