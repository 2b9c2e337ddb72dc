"""The one Caddy container that gives every sandbox its URLs."""

import os.path
import sys
import time
from binascii import crc32
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.plan import Plan
from aibox.core.ui import Ui
from aibox.host.network import is_served
from aibox.ports.inside.sockets import DOMAIN, PORTS_HEADER
from aibox.runtimes import shipped
from aibox.runtimes.docker.container import Container
from aibox.runtimes.docker.engine import Engine, Json, packed
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.protocol import Check, Started

IMAGE = "caddy:2-alpine"
CADDYFILE = shipped.IMAGES / "proxy/Caddyfile"
_READY = b"serving initial configuration"
_START_TIMEOUT_S = 30  # seconds


@dataclass(frozen=True)
class Serving:
    """A proxy that is running."""

    id: str
    port: int
    setup: str  # a checksum of its Caddyfile
    networks: frozenset[str]

    def url_base(self, label: str) -> str:
        return f"{label}.{DOMAIN}" + ("" if self.port == 80 else f":{self.port}")


class Proxy:
    def __init__(self, engine: Engine, builder: Images, folders: Folders, port: int | None) -> None:
        self._engine, self._builder, self._folders = engine, builder, folders
        self._networks = Networks(engine)
        self._name = f"{engine.namespace}-proxy"
        self._ports = (80, 8080) if port in (None, 80) else (port,)
        self._failure: AiboxError | None = None

    def find(self) -> Serving | None:
        found = self._engine.get(f"/containers/{self._name}/json")
        labels = (found and found["Config"]["Labels"]) or {}
        if not found or found["State"]["Status"] != "running" or "aibox.port" not in labels:
            return None
        networks = frozenset(found["NetworkSettings"]["Networks"])
        return Serving(found["Id"], int(labels["aibox.port"]), labels["aibox.setup"], networks)

    def serve(self, *coming: str) -> Serving:
        """Have a proxy run as configured, on the networks of all running sandboxes and on those `coming`.

        It stays on that of a sandbox which stops, so that starting it again costs nothing here.
        """
        with self._folders.lock("proxy"):
            serving = self.find()
            if not (serving and self._current(serving)):
                serving = self._replace()
            for network in sorted({*coming, *self._inhabited()} - serving.networks):
                try:
                    self._engine.api.connect_container_to_network(serving.id, network)
                except EngineError:
                    if network in coming:  # any other may have been removed just now
                        raise
            return serving

    def stop(self) -> None:
        """Free its port, unless a sandbox has started meanwhile."""
        with self._folders.lock("proxy"):
            # The engine's list lags behind a stop, so each one on it is asked for itself.
            listed = self._engine.containers("sandbox")
            sandboxes = (Container.find(self._engine, item["Id"]) for item in listed)
            if (serving := self.find()) and not any(one and one.running for one in sandboxes):
                self._engine.discard(serving.id)

    def retire(self) -> None:
        """Remove the proxy and its network, unless a sandbox is left."""
        with self._folders.lock("proxy"):
            if not self._networks.listed() and self._engine.get(f"/networks/{self._networks.front}"):
                self._engine.discard(self._name)
                self._networks.delete(self._networks.front)

    def update(self) -> None:
        """Fetch the newest Caddy, for the proxy's next start."""
        with suppress(AiboxError):  # a launch says so, if there is none at all
            self._builder.pull(IMAGE)

    @cached_property
    def _setup(self) -> str:
        return f"{crc32(CADDYFILE.read_bytes()):08x}"

    def _current(self, serving: Serving) -> bool:
        wired = self._networks.front in serving.networks
        return wired and serving.port in self._ports and serving.setup == self._setup

    def _inhabited(self) -> set[str]:
        running = self._engine.containers("sandbox")
        return {name for item in running for name in item["NetworkSettings"]["Networks"]} - {NONE}

    def _replace(self) -> Serving:
        if self._failure:
            raise self._failure
        try:
            return self._make()
        except AiboxError as error:
            self._failure = error  # one command does not wait for it twice
            raise

    def _make(self) -> Serving:
        if not self._builder.id_of(IMAGE):
            self._builder.pull(IMAGE)
        # One that works stays, unless it has the port that is wanted or that port is free.
        working = self.find()
        if not working or working.port in self._ports or not all(map(self._is_taken, self._ports)):
            self._engine.discard(self._name)
            address = str(self._networks.ensure_front())
            for port in self._ports:
                if not self._is_taken(port) and (made := self._start(address, port)):
                    return Serving(made, port, self._setup, frozenset([self._networks.front]))
        first, *second = self._ports
        raise AiboxError(
            f"ports {first} and {second[0]} are both taken" if second else f"port {first} is taken",
            "Pick a free one with `aibox config set proxy_port PORT`.",
        )

    def _is_taken(self, port: int) -> bool:
        """The engine misses a server that is on ::1 alone, or outside its virtual machine."""
        return bool(self._engine.endpoint.socket) and is_served(port)

    def _start(self, address: str, port: int) -> str | None:
        """Returns the container's id, or None if the port cannot be had."""
        made = self._engine.create(self._name, self._config(address, port))
        try:
            # Uploaded rather than mounted, since the engine may not see this machine's files.
            self._engine.api.put_archive(made, "/etc/caddy", packed({CADDYFILE.name: CADDYFILE.read_bytes()}))
            self._engine.api.start(made)
            self._await(made)
        except AiboxError as error:
            self._engine.discard(made)
            if isinstance(error, EngineError) and f":{port}" in error.reason:
                return None
            raise
        return made

    def _await(self, container: str) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while _READY not in (log := self._engine.api.logs(container)):
            if not self.find() or time.monotonic() > deadline:
                last = log.decode(errors="replace").strip().rpartition("\n")[2]
                raise AiboxError(f"Caddy did not start: {last}", f"Try `docker pull {IMAGE}`.")
            time.sleep(0.02)

    def _config(self, address: str, port: int) -> Json:
        front = self._networks.front
        return {
            "Image": IMAGE,
            "Cmd": ["caddy", "run", "--config", "/etc/caddy/Caddyfile"],
            "User": "65534:65534",
            "Env": [f"FRONT_ADDRESS={address}", "XDG_DATA_HOME=/tmp", "XDG_CONFIG_HOME=/tmp"],
            "Labels": self._engine.labels("proxy") | {"aibox.port": str(port), "aibox.setup": self._setup},
            "ExposedPorts": {"80/tcp": {}},
            "NetworkingConfig": {"EndpointsConfig": {front: {"IPAMConfig": {"IPv4Address": address}}}},
            "HostConfig": {
                "NetworkMode": front,
                "PortBindings": {"80/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port)}]},
                # It is on every sandbox's network, so it must neither route between them nor own up,
                # on one of them, to the address that it listens on.
                "Sysctls": {"net.ipv4.ip_forward": "0", "net.ipv4.conf.all.arp_ignore": "1"},
                # No resolver is there, so a name that is no sandbox's fails at once and is told to nobody.
                "Dns": ["127.0.0.1"],
                "DnsSearch": ["."],
                "CapDrop": ["ALL"],
                "CapAdd": ["NET_BIND_SERVICE"],  # the image's program is marked as needing it
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
            },
        }


class Urls:
    def __init__(self, engine: Engine, proxy: Proxy, ui: Ui) -> None:
        self._engine, self._proxy, self._ui = engine, proxy, ui

    @contextmanager
    def preparing(self, plan: Plan) -> Iterator[None]:
        """Get the proxy's slow work done while the block brings the sandbox up. `add` reports failures."""
        with ThreadPoolExecutor(1) as thread:
            if plan.net != "none":
                thread.submit(self._prepare, plan)
            yield

    def add(self, started: Started, container: Container) -> Started:
        if NONE in container.networks or not (label := container.labels.get("aibox.host")):
            return started
        try:
            serving = self._proxy.serve(*container.networks)
        except AiboxError as error:
            self._ui.warn(f"dev servers get no URLs for now: {error.message}. {error.hint}")
            return replace(started, settled=False)
        return replace(
            started,
            entrance=(*started.entrance, serving.id),  # so that the warm path notices a dead one
            env={**started.env, "AIBOX_URL_BASE": serving.url_base(label)},
            inputs=(*started.inputs, str(CADDYFILE)),
        )

    def limits(self, plan: Plan) -> list[str]:
        if self._engine.endpoint.machine.remote and plan.net != "none":
            return ["Dev URLs answer on the engine's machine. `aibox ports forward PORT` brings a port here."]
        in_a_vm = (
            sys.platform == "darwin"
            or "/desktop/" in self._engine.endpoint.socket
            or os.path.isdir("/mnt/wsl/docker-desktop")
        )
        if "/.orbstack/" in self._engine.endpoint.machine.address and plan.net != "none":
            return [
                "OrbStack keeps no networks apart: a sandbox may reach other projects' servers and dev URLs. "
                "`--net none` does not."
            ]
        if not (in_a_vm and self._engine.endpoint.socket and plan.net == "open"):
            return []
        return [
            "On Docker Desktop and its like, an open network reaches this machine's loopback, "
            "and so other projects' dev URLs. `--net allowlist` does not."
        ]

    def open_ports(self, url_base: str | None) -> tuple[int, ...]:
        """Asks the relay, which is far quicker than running a program in the sandbox."""
        reply = self._ask(url_base) if url_base else None
        words = reply.getheader(PORTS_HEADER, "").split() if reply else []
        return tuple(int(word) for word in words[:50] if word.isdecimal() and len(word) <= 5)

    def check(self) -> Check:
        try:
            port = self._proxy.serve().port
            if not self._engine.endpoint.socket:
                return Check("Proxy", f"on port {port} of the engine's machine")
            if not self._answers(port):
                fix = "Let the engine publish ports, or pick another with `aibox config set proxy_port PORT`."
                return Check("Proxy", f"it runs, but does not answer at 127.0.0.1:{port}", fix)
            return Check("Proxy", f"answers at 127.0.0.1:{port}")
        except AiboxError as error:
            return Check("Proxy", error.message, error.hint)
        finally:
            self._proxy.retire()

    def _prepare(self, plan: Plan) -> None:
        found = Container.find(self._engine, plan.sandbox.container(self._engine.namespace))
        if found:
            self._proxy.serve(*set(found.networks) - {NONE})
        elif self._proxy.find():  # else the store may yet refuse the launch, and no proxy is wanted
            self._proxy.serve(Networks(self._engine).ensure(plan.sandbox, plan.net))

    def _answers(self, port: int) -> bool:
        deadline = time.monotonic() + 5  # Colima takes seconds to bring a port out of its virtual machine
        while not ((reply := self._ask(f"{DOMAIN}:{port}")) and reply.status == 404):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def _ask(self, host: str) -> HTTPResponse | None:
        if not self._engine.endpoint.socket:
            return None  # the proxy is on another machine's loopback
        proxy = HTTPConnection("127.0.0.1", int(host.partition(":")[2] or 80), timeout=2)
        with suppress(OSError, HTTPException), closing(proxy):
            proxy.request("GET", "/", headers={"Host": host})
            return proxy.getresponse()
        return None


def base_of(listed: Json, serving: Serving | None) -> str | None:
    """The URL base of a sandbox in the engine's list of containers, if it has one."""
    label = listed["Labels"].get("aibox.host")
    online = NONE not in listed["NetworkSettings"]["Networks"]
    return serving.url_base(label) if serving and label and online else None
