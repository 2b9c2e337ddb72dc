"""Enforce a Firewall with nftables, and hear what it refuses.

Routes cannot do this: the kernel takes any address to be on the link, for a socket that is bound to a device.
"""

import socket
import struct
import subprocess
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from ipaddress import ip_address

from aibox.core.firewall import Firewall, Opening

_LOG_GROUP = 1
_RATE = "limit rate 20/second burst 50 packets"
# From linux/netfilter/nfnetlink_log.h.
_NETLINK_NETFILTER, _CONFIGURE, _PAYLOAD = 12, 0x401, 9
_BIND, _MODE, _BATCH = 1, 2, 5


def resolve(name: str) -> list[str]:
    try:
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)})
    except OSError:
        return []


def rules(firewall: Firewall, openings: Iterable[Opening], *, log: bool = True) -> str:
    """The body of a chain for the packets that leave a sandbox. With `log`, `refusals` hears of them."""
    refused = [_matching(opening) for opening in firewall.denied()]
    lines = [f"{match} reject with icmpx admin-prohibited" for match in refused]
    lines += [f"{_matching(opening)} accept" for opening in openings]
    for family, version in (("ip", 4), ("ip6", 6)):
        closed = (
            f"{family} daddr {{ {', '.join(str(it) for it in firewall.closed() if it.version == version)} }}"
        )
        if log:
            lines.append(f"{closed} meta l4proto {{ tcp, udp }} {_RATE} log group {_LOG_GROUP}")
        # A reset is never held back, as ICMP is after a few. So no program waits for a timeout.
        lines += [
            f"{closed} meta l4proto tcp reject with tcp reset",
            f"{closed} reject with icmpx admin-prohibited",
        ]
    return "".join(f"{line}\n" for line in [*lines, "accept"])


def _matching(opening: Opening) -> str:
    network, port = opening
    addresses = f"{'ip' if network.version == 4 else 'ip6'} daddr {network}"
    return f"{addresses} meta l4proto {{ tcp, udp }} th dport {port}" if port else addresses


def table(chains: str) -> str:
    """The script that replaces all of aibox's rules with these chains."""
    return f"table inet aibox\ndelete table inet aibox\ntable inet aibox {{\n{chains}\n}}\n"


def own_chain(hook: str, rules: str) -> str:
    """For a sandbox's own network: a chain that drops all but the loopback and what `rules` accept."""
    head = f"type filter hook {hook} priority filter; policy drop"
    return f"chain {hook} {{\n{head}\n{'oif' if hook == 'output' else 'iif'} lo accept\n{rules}\n}}\n"


def load(script: str, nft: str = "nft") -> str:
    """All of it takes effect at once, or else none. Returns the error, if there is one."""
    done = subprocess.run([nft, "--file=-"], input=script, capture_output=True, text=True)
    return done.stderr.strip() or "nft failed" if done.returncode else ""


def listen(make: Callable[[int, int, int], socket.socket] = socket.socket) -> socket.socket | None:
    """A socket for `refusals`, which never blocks. It takes NET_ADMIN in the rules' network namespace."""
    try:
        log = make(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    except OSError:
        return None
    log.setblocking(False)
    # The first 64 bytes of each packet, at once.
    settings = {_BIND: b"\1", _MODE: struct.pack("!IBx", 64, 2), _BATCH: struct.pack("!I", 1)}
    body = struct.pack("!BBH", socket.AF_UNSPEC, 0, _LOG_GROUP) + b"".join(
        struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in settings.items()
    )
    log.send(struct.pack("IHHII", 16 + len(body), _CONFIGURE, 1, 0, 0) + body)
    return log


def refusals(log: socket.socket) -> Iterator[tuple[str, str, int]]:
    """The source, destination and port of each packet that was refused since the last call."""
    with suppress(OSError):  # there are no more, or some were lost
        while message := log.recv(4096):
            at = 20  # after the headers of netlink and of netfilter
            while at + 4 <= len(message) and message[4:6] == struct.pack("H", _CONFIGURE - 1):
                size, kind = struct.unpack_from("HH", message, at)
                if kind == _PAYLOAD:
                    yield _ends(message[at + 4 : at + size])
                    break
                at += max(4, size + -size % 4)


def _ends(packet: bytes) -> tuple[str, str, int]:
    start, size, header = (12, 4, (packet[0] & 15) * 4) if packet[0] >> 4 == 4 else (8, 16, 40)
    source, destination = (str(ip_address(packet[at : at + size])) for at in (start, start + size))
    return source, destination, int.from_bytes(packet[header + 2 : header + 4])
