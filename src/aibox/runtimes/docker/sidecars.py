"""Sidecars as containers.

A shared one joins each sandbox's network. A service serves the whole namespace from the host's network, with
slices of the store. A nested one is as nested.py says.
"""

import time
from binascii import crc32
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.names import Sandbox
from aibox.core.plan import Nested, Plan, Shared, Sidecar
from aibox.core.ui import Ui
from aibox.host.network import is_served
from aibox.runtimes.docker import activity, confinement, container, images, nested, toolbox
from aibox.runtimes.docker.container import Container, sandbox_of
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.nested import NestedSidecars
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.docker.router import Router
from aibox.runtimes.docker.sidecar_client import SidecarClient
from aibox.runtimes.docker.toolbox import Toolbox
from aibox.runtimes.protocol import Started

READY_TIMEOUT_S = 30
STOP_TIMEOUT_S = 15
_SERVICE = "aibox.service"  # a label, with the checksum of its config
_NO_DUMPS = [{"Name": "core", "Soft": 0, "Hard": 0}]  # one could hold secrets


class DockerSidecars:
    """Meets `protocol.Sidecars`."""

    def __init__(self, engine: Engine, builder: Images, tools: Toolbox, folders: Folders, ui: Ui) -> None:
        self._engine, self._builder, self._folders, self._ui = engine, builder, folders, ui
        self._toolbox = tools
        self._networks = Networks(engine)
        self._nested = NestedSidecars(engine, builder, tools, folders)
        self.router = Router(engine, builder, tools, folders)
        self._failures: dict[str, AiboxError] = {}  # so that one command does not wait for a failure twice

    def find(self, name: str) -> SidecarClient | None:
        found = self._find(name)
        return self._client(found) if found and found.status == "running" else None

    def ask_image(self, sandbox: Sandbox, command: str) -> bytes:
        box = Container.require(self._engine, sandbox.container(self._engine.namespace))
        image = box.labels["aibox.image"]  # without the layer of packages that the sandbox chose for itself
        if confinement.LABEL in box.labels:  # what its own image names would be opened to it
            image = box.labels["aibox.helper"]
        return self.ask(image, command)

    def ask(self, image: str, command: str) -> bytes:
        """The output of a command of the toolbox, in the image with this id."""
        cached = self._folders.cache / command / image.rpartition(":")[2]
        with suppress(OSError):
            return cached.read_bytes()
        config = self._engine.helper(image, [self._toolbox.guest, command], [toolbox.MOUNT])
        write_whole(cached, stdout := self._engine.output(config, f"`{command}` failed in the image"))
        return stdout

    @contextmanager
    def trial(self, sidecar: Sidecar) -> Iterator[SidecarClient]:
        try:
            yield self._client(self._share(sidecar))
        finally:
            self.remove_shared()

    def stop_shared(self) -> None:
        self.router.remove()
        with self._folders.lock("proxy"):
            if not container.any_sandbox_runs(self._engine):
                for item in self._engine.labelled("aibox.port"):
                    self._engine.discard(item["Id"])
                self._remove_services()

    # The rest is for the runtime, which ties sidecars to their sandboxes' life cycle.

    @contextmanager
    def preparing(self, plan: Plan) -> Iterator[None]:
        """Do the shared sidecar's slow work while the block starts the sandbox. `start` reports failures."""
        with ThreadPoolExecutor(1) as thread:
            for sidecar in plan.sidecars:
                if sidecar.shared and plan.net in sidecar.nets:
                    thread.submit(self._prepare, sidecar, plan)
            yield

    def start(self, plan: Plan, box: Container, started: Started) -> Started:
        """Have those run that the network calls for which the sandbox is on."""
        for name, sidecar in ((one.name, one) for one in plan.sidecars if started.net in one.nets):
            try:
                if sidecar.nested and sidecar.nested.link not in box.mounts:
                    continue  # live programs keep the sandbox as it was without it
                if sidecar.shared or sidecar.nested:
                    found = (
                        self._nest(sidecar, sidecar.nested, box, plan)
                        if sidecar.nested
                        else self._share(sidecar, *box.networks)
                    )
                    # An exec checks the containers that follow in its entrance, and so notices a dead one.
                    started = replace(started, entrance=(*started.entrance, found.id))
                    client = self._client(found)
                else:
                    client = self._serve(sidecar, plan)
                started = replace(started, sidecars={**started.sidecars, name: client})
            except AiboxError as error:
                if not sidecar.warning:
                    raise
                self._ui.warn(f"{sidecar.warning}: {error.message}. {error.hint}")
                started = replace(started, settled=False)
        return started

    def retire_older(self) -> None:
        """An earlier aibox gave sandboxes sidecars of their own. Remove those of stopped sandboxes."""
        for item in self._engine.labelled("aibox.project"):
            sandbox = sandbox_of(item["Labels"])
            if f"/{self._name(item['Labels']['aibox.role'])}.{sandbox.id}" in item["Names"]:
                box = Container.find(self._engine, sandbox.container(self._engine.namespace))
                if not (box and box.running):
                    self._engine.discard(item["Id"])

    def remove_shared(self) -> None:
        """Remove the shared sidecar and its network, and the services, unless a sandbox is left."""
        if not self._engine.containers("sandbox", stopped_too=True):
            self._remove_services()
        with self._folders.lock("proxy"):
            if not self._networks.listed() and self._engine.get(f"/networks/{self._networks.front}"):
                for item in self._engine.labelled("aibox.port"):
                    self._engine.discard(item["Id"])
                self.router.remove()
                self._networks.delete(self._networks.front)

    def renew(self, plan: Plan) -> None:
        for image in filter(None, (sidecar.image for sidecar in plan.sidecars)):
            with suppress(AiboxError):  # a launch says so, if there is none at all
                self._builder.pull(image)

    def _serve(self, sidecar: Sidecar, plan: Plan) -> SidecarClient:
        """One of another aibox is replaced at once: a service keeps its state in the store."""
        name, config = self._name(sidecar.name), self._service_config(sidecar)
        with self._folders.lock(sidecar.name):
            found = self._find(sidecar.name)
            if not (
                found and found.status == "running" and found.labels[_SERVICE] == config["Labels"][_SERVICE]
            ):
                if found:
                    self._engine.end(found.id, STOP_TIMEOUT_S)
                image = self._builder.ensure(images.base(plan.image.node_version))
                self._engine.post(f"/containers/{self._engine.create(name, config | {'Image': image})}/start")
        # By its name, since any run of a service carries on the work of the last.
        return SidecarClient(self._engine.endpoint.socket, self._engine.endpoint.context, name, "", "")

    def _remove_services(self) -> None:
        for item in self._engine.labelled(_SERVICE):
            self._engine.end(item["Id"], STOP_TIMEOUT_S)

    def _prepare(self, sidecar: Sidecar, plan: Plan) -> None:
        if box := Container.find(self._engine, plan.sandbox.container(self._engine.namespace)):
            self._share(sidecar, *{*box.networks} - {NONE})
        elif self.find(sidecar.name):  # else the store may yet refuse the launch, and none is wanted
            self._share(sidecar, self._networks.ensure(plan.sandbox, plan.net))

    def _share(self, sidecar: Sidecar, *coming: str) -> Container:
        """Have it run as planned, on the networks of all running sandboxes and on those `coming`.

        It stays on the network of a sandbox that stops, so that starting that again costs nothing here.
        """
        assert sidecar.shared
        with self._folders.lock("proxy"):
            found = self._find(sidecar.name)
            wired = found and self._networks.front in found.networks and _is_on(found, sidecar.shared)
            if not (found and wired and _is_current(found, sidecar)):
                if failure := self._failures.get(sidecar.name):
                    raise failure
                try:
                    found = self._replace_shared(sidecar, sidecar.shared, found)
                except AiboxError as error:
                    self._failures[sidecar.name] = error
                    raise
            running = self._engine.containers("sandbox")
            in_use = {name for item in running for name in item["NetworkSettings"]["Networks"]}
            for network in sorted({*coming, *in_use} - {NONE, *found.networks}):
                try:
                    if network.endswith("-allowlist"):  # the router sees to the others
                        self._networks.power(found, network)
                    self._networks.connect(found.id, network)
                except EngineError:
                    if network in coming:  # any other may have been removed just now
                        raise
            return found

    def _replace_shared(self, sidecar: Sidecar, shared: Shared, old: Container | None) -> Container:
        def is_taken(port: int) -> bool:
            """The engine misses a server that is on ::1 alone, or outside its virtual machine."""
            return bool(self._engine.endpoint.socket) and is_served(port)

        image = self._image(sidecar.image)
        # One that works on another port stays, if no port that is wanted is free.
        elsewhere = old and old.status == "running" and not _is_on(old, shared)
        if not (elsewhere and all(map(is_taken, shared.host_ports))):
            self._engine.discard(self._name(sidecar.name))
            address = str(self._networks.ensure_front()[2])
            for port in (port for port in shared.host_ports if not is_taken(port)):
                try:
                    return self._run(sidecar, self._shared_config(sidecar, shared, image, address, port))
                except EngineError as error:
                    if f":{port}" not in error.reason:
                        raise
        first, *second = shared.host_ports
        raise AiboxError(
            f"ports {first} and {second[0]} are both taken" if second else f"port {first} is taken",
            f"Pick a free one with `aibox config set {shared.setting} PORT`.",
        )

    def _nest(self, sidecar: Sidecar, how: Nested, box: Container, plan: Plan) -> Container:
        box = Container.find(self._engine, box.id) or box  # with the time of its latest start
        if found := self._nested.current(box, plan):
            return found
        name = plan.sandbox.container(self._engine.namespace)
        nested.remove(self._engine, name)
        config, shift = (
            self._nested.config(sidecar, how, box, plan),
            partial(self._nested.shift, sidecar, plan),
        )
        made = self._run(sidecar, config, nested.unfinished(name), meanwhile=shift)
        # Only now is it whole. The next launch replaces one that lacks this name.
        self._engine.post(f"/containers/{made.id}/rename", name=name + activity.SUFFIX)
        return made

    def _run(
        self,
        sidecar: Sidecar,
        config: Json,
        name: str = "",
        meanwhile: Callable[[Container], None] | None = None,
    ) -> Container:
        made = self._engine.create(name or self._name(sidecar.name), config)
        try:
            if sidecar.files:  # uploaded, not mounted: the engine may not see this machine's files
                files = {path.lstrip("/"): data for path, data in sidecar.files.items()}
                self._engine.upload(made, files)
            self._engine.post(f"/containers/{made}/start")
            found = Container.require(self._engine, made, config["Labels"]["aibox.role"])
            if meanwhile:
                meanwhile(found)
            if sidecar.ready:
                _await_ready(sidecar, self._client(found))
        except AiboxError:
            self._engine.discard(made)
            raise
        return found

    def _image(self, image: str) -> str:
        if not self._builder.id_of(image):
            self._builder.pull(image)
        return image

    def _config(self, sidecar: Sidecar, image: str) -> Json:
        return {
            "Image": image,
            "Cmd": sidecar.command or None,
            "User": sidecar.user,
            "Env": [f"{name}={value}" for name, value in sidecar.env.items()],
            "Labels": self._engine.labels(sidecar.name) | {"aibox.setup": _checksum(sidecar)},
            "HostConfig": {
                "Sysctls": {"net.ipv4.ip_forward": "0"},  # it is on several networks, and is no router
                "CapDrop": ["ALL"],
                "CapAdd": sidecar.capabilities,
                # A user other than root gains its capabilities from the program's file.
                "SecurityOpt": [] if sidecar.capabilities else ["no-new-privileges"],
                "ReadonlyRootfs": not sidecar.files,  # the engine uploads nothing to a read-only one
                "Memory": sidecar.memory_bytes or 0,
                "Ulimits": _NO_DUMPS,
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m", "max-file": "2"}},
            },
        }

    def _shared_config(self, sidecar: Sidecar, shared: Shared, image: str, address: str, port: int) -> Json:
        config, front, exposed = self._config(sidecar, image), self._networks.front, f"{shared.port}/tcp"
        config["Env"].append(f"{shared.address_variable}={address}")
        config["Labels"]["aibox.port"] = str(port)
        config["ExposedPorts"] = {exposed: {}}
        config["NetworkingConfig"] = {"EndpointsConfig": {front: {"IPAMConfig": {"IPv4Address": address}}}}
        # On a sandbox's network, it must not answer for the address that it listens on.
        config["HostConfig"]["Sysctls"]["net.ipv4.conf.all.arp_ignore"] = "1"
        config["HostConfig"] |= {
            "NetworkMode": front,
            "PortBindings": {exposed: [{"HostIp": "127.0.0.1", "HostPort": str(port)}]},
            # No resolver is there, so a name that is no sandbox's fails at once and is told to nobody.
            "Dns": ["127.0.0.1"],
            "DnsSearch": ["."],
        }
        return config

    def _service_config(self, sidecar: Sidecar) -> Json:
        volume, links = self._engine.volume, self._folders.state / "links"
        env = {**sidecar.env, "PATH": f"{self._toolbox.guest.rpartition('/')[0]}:/usr/bin:/bin"}
        config: Json = {
            "Entrypoint": [self._toolbox.guest, *sidecar.command[1:]],
            "User": "{}:{}".format(*container.user(self._engine)),
            "WorkingDir": "/",
            "OpenStdin": True,  # for questions
            "Env": [f"{name}={value}" for name, value in env.items()],
            "HostConfig": {
                "NetworkMode": "host",
                "ExtraHosts": [images.HOST_ENTRY],
                "Mounts": [
                    toolbox.MOUNT,
                    *(container.mount_spec(it, volume, links) for it in sidecar.mounts),
                ],
                "Init": True,
                "RestartPolicy": {"Name": "on-failure"},
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges", "label=disable"],
                "ReadonlyRootfs": True,
                "Memory": sidecar.memory_bytes or 0,
                "Ulimits": _NO_DUMPS,
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
            },
        }
        checksum = f"{crc32(repr(config).encode()):08x}"
        return config | {"Labels": self._engine.labels(sidecar.name) | {_SERVICE: checksum}}

    def _name(self, name: str) -> str:
        return f"{self._engine.namespace}-{name}"

    def _find(self, name: str) -> Container | None:
        return Container.find(self._engine, self._name(name), name)

    def _client(self, found: Container) -> SidecarClient:
        at = self._engine.endpoint
        return SidecarClient(
            at.socket, at.context, found.id, found.started, found.labels.get("aibox.port", "")
        )


def _checksum(sidecar: Sidecar) -> str:
    """Of what a container is made with, and cannot change."""
    process = sidecar.command, sidecar.user, sidecar.env, sidecar.capabilities, sidecar.memory_bytes
    return f"{crc32(repr((*process, sidecar.files)).encode()):08x}"


def _is_current(found: Container, sidecar: Sidecar) -> bool:
    return found.status == "running" and found.labels.get("aibox.setup") == _checksum(sidecar)


def _is_on(found: Container, shared: Shared) -> bool:
    return int(found.labels["aibox.port"]) in shared.host_ports


def _await_ready(sidecar: Sidecar, client: SidecarClient) -> None:
    deadline = time.monotonic() + READY_TIMEOUT_S
    while sidecar.ready.encode() not in (log := b"\n".join(client.log(stderr=True))):
        if not client.running() or time.monotonic() > deadline:
            last = log.decode(errors="replace").strip().rpartition("\n")[2]
            raise AiboxError(f"the {sidecar.name} did not start: {last}", "`aibox update` renews its image.")
        time.sleep(0.02)
