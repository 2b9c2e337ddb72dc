"""The router: one container that is the default route of every sandbox under `net = "internet"`.

Such a sandbox's network does not lead to the host, so the router is its only way out, and its rules are out
of the reach of sudo. Rules in the sandbox's own namespace would be gone for a moment at each start. With no
router the network is shut. One that is started again has the rules that it had.
"""

import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from aibox.config.folders import Folders
from aibox.core import firewall
from aibox.core.errors import AiboxError
from aibox.core.plan import Plan
from aibox.runtimes.docker import images, toolbox
from aibox.runtimes.docker.container import Container, any_sandbox_runs
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.networks import Networks
from aibox.runtimes.docker.sidecar_client import SidecarClient
from aibox.runtimes.docker.toolbox import Toolbox

ROLE = "router"
BUILD_LOCK = "routed-build"  # held while a build is behind the router
_PLACE = 14  # of its address on the front network
_MAC = "02:00:00:00:00:01"  # the same for the next router, which running sandboxes then find at once


class Router:
    def __init__(self, engine: Engine, builder: Images, tools: Toolbox, folders: Folders) -> None:
        self._engine, self._builder, self._toolbox, self._folders = engine, builder, tools, folders
        self._networks, self._name = Networks(engine), f"{engine.namespace}-{ROLE}"

    def find(self) -> SidecarClient | None:
        found = Container.find(self._engine, self._name, ROLE)
        return self._client(found) if found and found.status == "running" else None

    @contextmanager
    def preparing(self, plan: Plan) -> Iterator[None]:
        """Do the slow work while the block starts the sandbox. `route` reports failures."""
        with ThreadPoolExecutor(1) as thread:
            if plan.net == "internet":
                thread.submit(self._prepare, plan)
            yield

    def route(self, plan: Plan) -> None:
        """Be the sandbox's default route. Nothing passes until the router is given its Firewall."""
        network = self._networks.name(plan.sandbox, "internet")
        question = {"sandbox": plan.sandbox.id, "subnet": self._networks.routed_subnet(network)}
        client = self._client(self._join(plan))
        if (answer := client.ask(json.dumps(question).encode())) != b'""':
            raise AiboxError(
                "cannot close private networks on this Docker engine",
                "Nothing was run. That takes nftables in its kernel. To go without: --net open",
                log=(answer or b"\n".join(client.log(stderr=True))).decode(errors="replace"),
            )

    def remove(self) -> None:
        """Unless a sandbox or a build is running."""
        if (no_build := self._folders.lock(BUILD_LOCK)).acquire(wait=False):
            with no_build, self._folders.lock(ROLE):
                if not any_sandbox_runs(self._engine):
                    self._engine.discard(self._name)

    def _prepare(self, plan: Plan) -> None:
        # A first launch may yet be refused, and must then leave no router. No image is built from here.
        wanted = self.find() or Container.find(self._engine, plan.sandbox.container(self._engine.namespace))
        if wanted and self._builder.current(images.base(plan.image.node_version)):
            self._join(plan)

    def _join(self, plan: Plan) -> Container:
        """It stays on the network of a sandbox that stops, so that starting that again costs nothing here."""
        network = self._networks.ensure(plan.sandbox, "internet")
        with self._folders.lock(ROLE):
            found = self._revived()
            usable = found and found.status == "running" and self._networks.front in found.networks
            # A new one would cut every open connection.
            outdated = found and found.labels["aibox.toolbox"] != self._toolbox.ensure()
            if not (found and usable) or (outdated and not any_sandbox_runs(self._engine)):
                found = self._create(plan, network)
            self._networks.power(found, network)
            if network not in found.networks:
                self._networks.connect(found.id, network, mac=_MAC)
            return found

    def _revived(self) -> Container | None:
        """A new one would not have the rules of the sandboxes that are running."""
        found = Container.find(self._engine, self._name, ROLE)
        if found and found.status == "exited" and any_sandbox_runs(self._engine):
            with suppress(EngineError):  # one of its networks is gone
                self._engine.post(f"/containers/{found.id}/start")
            return Container.find(self._engine, self._name, ROLE)
        return found

    def _create(self, plan: Plan, network: str) -> Container:
        front, address = self._networks.front, str(self._networks.ensure_front()[_PLACE])
        image = self._builder.ensure(images.base(plan.image.node_version))
        closed = self._addresses_of_engine(image) if self._engine.endpoint.machine.remote else ()
        config = {
            "Image": image,
            "Entrypoint": [self._toolbox.guest, "firewall", address, *closed],
            "User": "0",
            "OpenStdin": True,  # for questions
            "StopSignal": "SIGKILL",  # it saves each change at once
            "Labels": self._engine.labels(ROLE) | {"aibox.toolbox": self._toolbox.ensure()},
            "NetworkingConfig": {
                "EndpointsConfig": {
                    front: {"IPAMConfig": {"IPv4Address": address}},
                    network: {"MacAddress": _MAC},
                }
            },
            "HostConfig": {
                "NetworkMode": front,
                "ExtraHosts": [images.HOST_ENTRY],
                "Mounts": [toolbox.MOUNT],
                # On a macvlan's parent, it must not answer for the sandbox's default route.
                "Sysctls": {"net.ipv4.ip_forward": "1", "net.ipv4.conf.all.arp_ignore": "1"},
                "RestartPolicy": {"Name": "on-failure"},
                "CapDrop": ["ALL"],
                "CapAdd": ["NET_ADMIN"],
                "SecurityOpt": ["no-new-privileges", "label=disable"],
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
            },
        }
        self._engine.discard(self._name)
        self._engine.post(f"/containers/{self._engine.create(self._name, config)}/start")
        return Container.require(self._engine, self._name, ROLE)

    def _addresses_of_engine(self, image: str) -> tuple[str, ...]:
        """A server's containers reach its public address, whatever its provider's firewall says."""
        config = self._engine.helper(image, ["ip", "-json", "address"], [])
        config["NetworkDisabled"] = False
        config["HostConfig"] |= {"NetworkMode": "host", "CapDrop": ["ALL"]}
        links = json.loads(self._engine.output(config, "cannot list the addresses of the engine's machine"))
        return firewall.of_machine(
            (link["ifname"], it["local"], it["prefixlen"]) for link in links for it in link["addr_info"]
        )

    def _client(self, found: Container) -> SidecarClient:
        at = self._engine.endpoint
        return SidecarClient(at.socket, at.context, found.id, "", "")
