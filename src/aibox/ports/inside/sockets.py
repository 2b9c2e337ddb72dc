"""Find and reach the servers of this sandbox. The relay keeps this in memory, so it imports little.

images/proxy/Caddyfile spells out DOMAIN, RELAY_PORT and `inside.ALIAS_DOMAIN` too.
"""

import sys
from socket import AF_INET, AF_INET6, IPPROTO_TCP, TCP_NODELAY, inet_ntop, socket

from aibox.core import processes
from aibox.core.sockets import join_stdio

_LISTEN = "0A"
_OWN = ("127.0.0.11", "127.77.")  # the engine's DNS, and the relay to the gateway

DOMAIN = "aibox.localhost"
CLOSED = 3  # the exit code of `tunnel` if nothing listens
RELAY_PORT = 1  # no dev server wants it: browsers refuse it
PORTS_HEADER = "Aibox-Ports"  # on the relay's own pages: the ports that are open


class Listener:
    def __init__(self, address: str, port: int, uid: int, inode: int) -> None:
        self.address, self.port, self.uid, self.inode = address, port, uid, inode


def listeners() -> list[Listener]:
    """Each listening TCP socket, less those that belong to the sandbox itself."""
    found = []
    for family, table in ((AF_INET, "/proc/net/tcp"), (AF_INET6, "/proc/net/tcp6")):
        try:
            with open(table) as lines:
                rows = [row for row in map(str.split, lines) if row[3] == _LISTEN]
        except FileNotFoundError:  # a kernel without IPv6
            continue
        for row in rows:
            address, _, port = row[1].partition(":")
            found.append(Listener(_address(family, address), int(port, 16), int(row[7]), int(row[9])))
    return [one for one in found if one.port != RELAY_PORT and not one.address.startswith(_OWN)]


def server_ports() -> list[int]:
    """The open ports, less those that an agent keeps for itself, as Codex does."""
    agents = filter(processes.is_an_agents, processes.pids())
    theirs = {file for pid in agents for file in processes.open_files(pid)}
    return sorted({one.port for one in listeners() if f"socket:[{one.inode}]" not in theirs})


def connect(port: int) -> socket | None:
    """Connect to whatever listens on a port, on any local address."""
    if not RELAY_PORT < port < 65536:
        return None
    if server := _dial("127.0.0.1", port) or _dial("::1", port):
        return server
    attempts = (_dial(one.address, port) for one in listeners() if one.port == port)
    return next(filter(None, attempts), None)


def tunnel(args: list[str]) -> int:
    """`aibox-guest ports.tunnel PORT` joins stdin and stdout to a port, for `aibox ports forward`."""
    if not (server := connect(int(args[0]))):
        return CLOSED
    join_stdio(server)
    return 0


def _dial(address: str, port: int) -> socket | None:
    try:
        server = socket(AF_INET6 if ":" in address else AF_INET)
    except OSError:
        return None
    # As bytes, which spares loading the IDNA codec. With nothing listening, a socket can connect to itself.
    if server.connect_ex((address.encode(), port)) or server.getsockname()[1] == port:
        server.close()
        return None
    server.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
    return server


def _address(family: int, digits: str) -> str:
    """The kernel prints an address as 32-bit words in its own byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    return inet_ntop(family, b"".join(word.to_bytes(4, sys.byteorder) for word in words))
