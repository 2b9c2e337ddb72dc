"""Each sandbox's own small network."""

import ipaddress
from collections.abc import Iterator
from ipaddress import IPv4Network

from docker.types import IPAMConfig, IPAMPool

from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.plan import Net
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.engine import Engine, EngineError

# Docker's own pools end after 30 networks, so subnets are chosen here.
POOLS = ("10.207.0.0/16", "172.30.0.0/16", "192.168.208.0/20")
NONE = "none"  # Docker's own


class Networks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def name(self, sandbox: Sandbox, net: Net) -> str:
        return NONE if net == "none" else f"{self._engine.namespace}-net-{sandbox.id}-{net}"

    def ensure(self, sandbox: Sandbox, net: Net) -> str:
        name = self.name(sandbox, net)
        if name == NONE or self._engine.get(f"/networks/{name}"):
            return name
        for subnet in self._free_subnets():
            try:
                self._engine.api.create_network(
                    name,
                    ipam=IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))]),
                    labels=self._engine.labels("network") | {"aibox.sandbox": sandbox.id},
                )
                return name
            except EngineError as error:
                if "overlap" not in error.reason:  # else a twin has just taken it
                    raise
        raise AiboxError("there is no free subnet for the sandbox", "Remove some with `aibox rm`.")

    def rewire(self, container: Container, net: Net) -> None:
        """Move a container to the network of another kind."""
        wanted = self.ensure(container.sandbox, net)
        for name in container.networks:
            self._engine.api.disconnect_container_from_network(container.id, name, force=True)
        self._engine.api.connect_container_to_network(container.id, wanted)

    def remove(self, sandbox: Sandbox) -> None:
        filters = self._engine.filters("network")
        filters["label"].append(f"aibox.sandbox={sandbox.id}")
        for network in self._engine.api.networks(filters=filters):
            self._engine.api.remove_network(network["Id"])

    def _free_subnets(self) -> Iterator[IPv4Network]:
        configs = (
            config for network in self._engine.api.networks() for config in network["IPAM"]["Config"] or []
        )
        taken = [ipaddress.ip_network(config["Subnet"], strict=False) for config in configs]
        for pool in POOLS:
            for subnet in IPv4Network(pool).subnets(new_prefix=28):
                if not any(other.version == 4 and subnet.overlaps(other) for other in taken):
                    yield subnet
