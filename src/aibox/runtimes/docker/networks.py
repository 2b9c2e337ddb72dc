"""Each sandbox's own small network, and the one that the shared sidecar listens on.

A bridge hands broadcasts to the host, even if it has no address. So where the host is the user's machine, a
closed network is a macvlan, whose frames only ever leave by its parent. That parent is a bridge of its own,
since not every kernel has dummy links.
"""

import hashlib
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import IPv4Network

from aibox.core.errors import AiboxError
from aibox.core.inside import ALIAS_DOMAIN, SUBNET_PREFIX
from aibox.core.names import Sandbox
from aibox.core.plan import NETS, Net
from aibox.host.network import routed
from aibox.runtimes.docker.container import Container, is_rootless
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError

# Docker's own pools end after 30 networks, so subnets are chosen here.
POOLS = ("10.207.0.0/16", "172.30.0.0/16", "192.168.208.0/20", "198.18.192.0/18")
NONE = "none"  # Docker's own
# With an address on the bridge, the host's own ports would be in reach, even of an internal network.
_NO_BRIDGE_ADDRESS = {"com.docker.network.bridge.inhibit_ipv4": "true"}
_PARENT = "-parent"  # after the name of its macvlan
_CREATING = threading.Lock()  # a launch asks for its network from two threads


class Networks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # A container's published ports follow its first network by name, so this sorts before the others.
        self.front = f"{engine.namespace}-front"

    def name(self, sandbox: Sandbox, net: Net) -> str:
        return NONE if net == "none" else f"{self._engine.namespace}-net-{sandbox.id}-{net}"

    def kind_of(self, container: Container) -> Net:
        """The widest, if it is on any network but its own."""
        own = (net for net in NETS if container.networks == (self.name(container.sandbox, net),))
        return next(own, "open")

    def ensure(self, sandbox: Sandbox, net: Net) -> str:
        name = self.name(sandbox, net)
        with _CREATING:
            if name != NONE:
                self._ensure(name, sandbox, net)
        return name

    def require_internal(self, name: str) -> None:
        network = self._engine.get(f"/networks/{name}")
        if not (network and network["Internal"]):
            raise AiboxError(
                f"the network {name} is not internal, so the allowlist would not hold",
                "Nothing was run. After `aibox rm`, the next run makes it anew.",
            )

    def routed_subnet(self, name: str) -> str:
        network = self._engine.get(f"/networks/{name}")
        if not network or network["EnableIPv6"] or not _has_no_host_address(network):
            raise AiboxError(
                f"the network {name} has a way round the router, so private networks would be open",
                "Nothing was run. After `aibox rm`, the next run makes it anew.",
            )
        return str(_subnets(network)[0])

    def ensure_front(self) -> IPv4Network:
        """Make the network of the containers that all sandboxes share."""
        with _CREATING:
            if found := self._engine.get(f"/networks/{self.front}"):
                return _subnets(found)[0]
            return self._create(self.front, {"Labels": self._engine.labels("front")})

    def rewire(self, container: Container, net: Net) -> None:
        """Move a container to the network of another kind."""
        wanted = self.ensure(container.sandbox, net)
        for name in container.networks:
            self._disconnect(container.id, name)
        aliases = None if wanted == NONE else [f"{container.labels.get('aibox.host')}.{ALIAS_DOMAIN}"]
        self.connect(container.id, wanted, aliases)

    def connect(self, container: str, name: str, aliases: list[str] | None = None, mac: str = "") -> None:
        request = {"Container": container, "EndpointConfig": {"Aliases": aliases, "MacAddress": mac}}
        self._engine.post(f"/networks/{name}/connect", request)

    def power(self, container: Container, name: str) -> None:
        """A macvlan is down until a container is on its parent. That must not be the sandbox."""
        parent = name + _PARENT
        if parent not in container.networks and self._engine.get(f"/networks/{parent}"):
            self.connect(container.id, parent)

    def vacate(self, sandbox: Sandbox) -> None:
        """Take the sidecars off its networks, which is most of what removing those costs."""
        own = sandbox.container(self._engine.namespace)
        with ThreadPoolExecutor() as threads:  # what fails here, `delete` does
            for name in self.listed(sandbox):
                joined = (self._engine.get(f"/networks/{name}") or {}).get("Containers") or {}
                for container in (key for key, about in joined.items() if about["Name"] != own):
                    threads.submit(self._disconnect, container, name)

    def remove(self, sandbox: Sandbox) -> None:
        for name in self.listed(sandbox):
            self.delete(name)

    def listed(self, sandbox: Sandbox | None = None) -> list[str]:
        """The networks of one sandbox, or of all."""
        labels = self._engine.labels("network") | ({"aibox.sandbox": sandbox.id} if sandbox else {})
        return sorted(network["Name"] for network in self._engine.networks(labels))  # parents last

    def delete(self, name: str) -> None:
        """Remove a network, after disconnecting the sidecars that are still on it."""
        for tries_left in (2, 1, 0):
            if not (network := self._engine.get(f"/networks/{name}")):
                return
            for container in network["Containers"] or ():
                with suppress(EngineError):  # it has just left
                    self._disconnect(container, name)
            try:
                self._engine.delete(f"/networks/{name}")
                return
            except EngineError:  # another launch may have put the shared sidecar back on it
                if not tries_left:
                    raise

    def _disconnect(self, container: str, name: str) -> None:
        self._engine.post(f"/networks/{name}/disconnect", {"Container": container, "Force": True})

    def _ensure(self, name: str, sandbox: Sandbox, net: Net) -> None:
        found = self._engine.get(f"/networks/{name}")
        request: Json = {"Labels": self._engine.labels("network") | {"aibox.sandbox": sandbox.id}}
        if net != "open":
            request |= {"Options": _NO_BRIDGE_ADDRESS, "EnableIPv6": False, "Internal": net == "allowlist"}
        if net != "open" and self._shares_the_hosts_network():
            link = f"br-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
            if not self._engine.get(f"/networks/{name}{_PARENT}"):
                options = _NO_BRIDGE_ADDRESS | {"com.docker.network.bridge.name": link}
                self._create(name + _PARENT, request | {"Options": options, "Internal": True})
            request |= {"Driver": "macvlan", "Options": {"parent": link}}
            if found and found["Driver"] != "macvlan" and not self._runs(sandbox):  # of an earlier aibox
                self.delete(name)
                found = None
        if not found:
            self._create(name, request)

    def _shares_the_hosts_network(self) -> bool:
        """Or else the engine's bridges are in a virtual machine, or in a namespace of its own."""
        local_vm = bool(self._engine.endpoint.socket) and sys.platform != "linux"
        info = self._engine.info
        return not (local_vm or info.get("OperatingSystem") == "Docker Desktop" or is_rootless(self._engine))

    def _runs(self, sandbox: Sandbox) -> bool:
        found = Container.find(self._engine, sandbox.container(self._engine.namespace))
        return bool(found and found.running)

    def _create(self, name: str, request: Json) -> IPv4Network:
        taken = [subnet for network in self._engine.networks() for subnet in _subnets(network)]
        for subnet in free_subnets(taken, routed()):
            try:
                config = {"Subnet": str(subnet), "Gateway": str(subnet[1])}
                addresses = {"Driver": "default", "Config": [config]}
                self._engine.post("/networks/create", request | {"Name": name, "IPAM": addresses})
                return subnet
            except EngineError as error:
                if "overlap" not in error.reason:  # else a concurrent run has just taken it
                    raise
        raise AiboxError("there is no free subnet for the sandbox", "Remove some with `aibox rm`.")


def free_subnets(taken: Sequence[IPv4Network], routed: Sequence[IPv4Network]) -> Iterator[IPv4Network]:
    """Those that the host has no route to. Only if its routes cover every pool is one of them shadowed."""
    for avoided in ([*taken, *routed], taken):
        for pool in map(IPv4Network, POOLS):
            near = [other for other in avoided if other.overlaps(pool)]
            for subnet in pool.subnets(new_prefix=SUBNET_PREFIX):
                if not any(map(subnet.overlaps, near)):
                    yield subnet


def _has_no_host_address(network: Json) -> bool:
    return bool(network["Driver"] == "macvlan" or _NO_BRIDGE_ADDRESS.items() <= network["Options"].items())


def _subnets(network: Json) -> list[IPv4Network]:
    subnets = (config.get("Subnet", "") for config in network["IPAM"]["Config"] or [])
    return [IPv4Network(subnet, strict=False) for subnet in subnets if "." in subnet and ":" not in subnet]
