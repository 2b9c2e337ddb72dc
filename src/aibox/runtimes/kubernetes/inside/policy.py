"""A pod's part in being held by a NetworkPolicy: it says what to allow, and tries what is in force.

The gateway's pod listens on two trial ports. A policy opens one of them, and each change swaps them. If one
answers and the other does not, the cluster enforces that very policy.
"""

import socket
import time
from collections.abc import Iterable, Iterator
from ipaddress import ip_network

from aibox.core.firewall import Firewall, Opening
from aibox.core.host_rules import Network
from aibox.runtimes.kubernetes.inside.bridge import TRIAL_PORTS

_KUBELET_PORT = 10250
_SILENCE_S = 1.5  # long enough for a lost packet to be sent again
_IN_FORCE_TIMEOUT_S = 20  # the host waits 30 s for an answer


def egress(firewall: Firewall, openings: Iterable[Opening]) -> Iterator[dict[str, object]]:
    """A policy can only allow. So from a range that is open on all ports, a denied address goes on all."""
    allowed: list[tuple[Network, int | None, list[Network]]] = [(*opening, []) for opening in openings]
    allowed += [(ip_network(everywhere), None, firewall.closed()) for everywhere in ("0.0.0.0/0", "::/0")]
    for network, port, closed in allowed:
        denied = (place for place, only in firewall.denied() if not (port and only) or port == only)
        holes = [it for it in (*closed, *denied) if it.version == network.version and it.overlaps(network)]
        if all(hole.prefixlen > network.prefixlen for hole in holes):
            block = {"cidr": str(network), "except": sorted(set(map(str, holes)))}
            ports = [{"protocol": protocol, "port": port} for protocol in ("TCP", "UDP") if port]
            yield {"to": [{"ipBlock": block}], "ports": ports}


def prove(gateway: str, nodes: list[str]) -> str:
    """Wait until a policy that allows nothing else is in force. Returns what is wrong, if none comes."""
    closed = {(gateway, TRIAL_PORTS[1]): "another pod"}
    closed |= {(address, _KUBELET_PORT): "its node" for address in nodes}  # which some clusters exempt
    deadline = time.monotonic() + _IN_FORCE_TIMEOUT_S
    while not (error := await_change(gateway, TRIAL_PORTS[0], deadline)):
        reached = [name for place, name in closed.items() if _answers(place)]
        if not reached and _answers((gateway, TRIAL_PORTS[0])):  # so the silence was not the gateway's own
            return ""
        if reached and time.monotonic() > deadline:
            return f"the cluster ignores its NetworkPolicy: it still reaches {reached[0]}"
        time.sleep(0.2)
    return error


def await_change(gateway: str, port: int, deadline: float = 0) -> str:
    """Wait until the policy that opens this trial port is in force. Returns the error, if there is one."""
    deadline = deadline or time.monotonic() + _IN_FORCE_TIMEOUT_S
    while not _answers((gateway, port)):
        if time.monotonic() > deadline:
            return f"the gateway's port {port}, which its NetworkPolicy allows, does not answer"
        time.sleep(0.05)
    return ""


def _answers(place: tuple[str, int]) -> bool:
    try:
        socket.create_connection(place, _SILENCE_S).close()
    except OSError:
        return False
    return True
