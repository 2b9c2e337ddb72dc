"""The Docker runtime."""

import inspect
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside, variables
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.plan import Limits, Plan
from aibox.core.text import plural
from aibox.core.tree import Entry
from aibox.core.ui import Ui
from aibox.network.gateway import DockerGateway, Gateways
from aibox.ports import proxy
from aibox.ports.proxy import Proxy
from aibox.runtimes import shipped
from aibox.runtimes.docker import activity, drift, endpoint, images, layer
from aibox.runtimes.docker.container import Container, require_limits, sandbox_of, spelled, user
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.execute import OWNING_UP
from aibox.runtimes.docker.failures import no_client
from aibox.runtimes.docker.helpers import DockerOlder, Helpers
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.lifecycle import Lifecycle
from aibox.runtimes.entry import Entrance
from aibox.runtimes.inside import pause
from aibox.runtimes.protocol import Check, Found, Started
from aibox.store.client import Store

_ENV = {
    "SHELL": "/usr/bin/zsh",
    variables.HOST_NAME: images.HOST,
    "AIBOX_SYSTEM": "This is a Debian container, and you have passwordless `sudo`. "
    "What you add with `sudo apt install` is kept. `/tmp` is not.",
}


class DockerRuntime:
    name = "docker"
    host_name = images.HOST

    def __init__(self, folders: Folders, settings: Settings, context: str | None, ui: Ui) -> None:
        self._ui = ui
        self._engine = Engine(endpoint.resolve(context), folders.namespace)
        self.machine = self._engine.endpoint.machine
        self._images = Images(self._engine, folders, ui)
        helpers = Helpers(self._engine, self._images, folders, settings)
        self.store = Store(
            f"the volume {helpers.volume}",
            folders,
            helpers.command,
            helpers.volume_exists,
            place=self._engine.endpoint.host,
            older=DockerOlder(self._engine, helpers.volume),
        )
        self._lifecycle = Lifecycle(self._engine, self._images, helpers, self.store, folders, ui)
        self._proxy = Proxy(self._engine, self._images, folders, settings.proxy_port)
        self._urls = proxy.Urls(self._engine, self._proxy, ui)
        self._gateways = Gateways(self._engine, self._images, folders)

    def owner(self) -> tuple[int, int]:
        return user(self._engine)

    def guarded(self) -> list[str]:
        return [
            path for path in (self._engine.endpoint.socket, "/var/run/docker.sock", "/var/lib/docker") if path
        ]

    def review(self, plan: Plan) -> list[str]:
        return self._urls.limits(plan)

    def start(self, plan: Plan) -> Started:
        if plan.limits != Limits():  # not in `review`, which works with the engine down
            require_limits(self._engine.info, plan.limits)
        with self._urls.preparing(plan):
            container, settled = self._lifecycle.bring_up(plan)
        drift.require_nested_mounts(self._entrance(container), {*plan.mounts} & {*container.mounts})
        inputs = (*self._engine.endpoint.inputs, *shipped.editable())
        started = Started(self._entrance(container), _ENV, settled, inputs)
        return self.gateway(plan.sandbox).serve(self._urls.add(started, container), container, plan)

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        container = self._lifecycle.find(sandbox)
        if not (container and container.running):
            return None
        return *self._entrance(container)[:-1], "/"  # not the project's folder, which may have been deleted

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        container = self._lifecycle.find(sandbox)
        if not container or container.status != "running":
            return None
        as_root = [*self._engine.client, "exec", "--interactive", "--user=0", "--workdir=/", container.id]
        return [*as_root, "/usr/bin/python3", "-I", "-S", "-c", inspect.getsource(pause), inside.RUN]

    def gateway(self, sandbox: Sandbox) -> DockerGateway:
        return self._gateways.of(sandbox)

    def why_stopped(self, sandbox: Sandbox) -> str:
        deadline = time.monotonic() + OWNING_UP
        while (container := self._lifecycle.find(sandbox)) and container.running:
            if time.monotonic() > deadline:
                return ""
            time.sleep(0.05)
        if not container:
            return ""
        # The engine may note the start only after the entrypoint has failed.
        log = self._engine.api.logs(container.id, tail=20, since=container.since.timestamp() - 10)
        return log.decode(errors="replace")

    def find(self, *, detailed: bool = False) -> list[Found]:
        listed = self._engine.containers("sandbox", stopped_too=True)
        serving = self._proxy.find()
        found = [
            Found(
                sandbox_of(item["Labels"]),
                item["State"] in ("running", "paused"),
                item["Names"][0].lstrip("/"),
                proxy.base_of(item, serving),
            )
            for item in listed
        ]
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(self._detail, found)) if detailed else found

    def stop(self, sandboxes: Sequence[Sandbox]) -> None:
        names = [found.container for found in self.find() if found.sandbox in sandboxes and found.container]
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(self._lifecycle.stop, names))
        self._gateways.sweep()

    def system_files(self, sandbox: Sandbox) -> list[str]:
        container = self._lifecycle.find(sandbox)
        if not container:
            return []
        return layer.added_files(self._engine, container, self._entrance(container))

    def read_stopped(self, sandbox: Sandbox, path: str) -> Iterator[Entry] | None:
        container = self._lifecycle.find(sandbox)
        if container and container.status == "exited":
            return layer.read(self._engine, container, path)
        return None

    def rest(self) -> None:
        self._proxy.stop()

    def remove(self, sandbox: Sandbox, *, salvage: bool = True) -> None:
        self.gateway(sandbox).retire(keep_log=salvage)
        self._lifecycle.remove(sandbox, keep_files=salvage)
        self._proxy.retire()

    def disk_totals(self) -> Mapping[str, int]:
        usage = self._engine.get("/system/df") or {}
        return {
            "images": usage.get("LayersSize") or 0,
            "containers": sum(item.get("SizeRw") or 0 for item in usage.get("Containers") or []),
            "volumes": sum(max(item["UsageData"]["Size"], 0) for item in usage.get("Volumes") or []),
            "build_cache": sum(item["Size"] for item in usage.get("BuildCache") or [] if not item["Shared"]),
        }

    def update(self, plan: Plan) -> None:
        recipe = images.planned(plan.image)
        self._images.renew(recipe)
        self._proxy.update()
        self._ui.say("The image is new. Each sandbox takes it at its next start with no program running.")
        with self._gateways.renewed(plan.image):
            cleared = self._images.clear(keep=recipe)
        if cleared:
            self._ui.say(f"Cleared {plural(cleared, 'image')} that nothing used.")

    def describe(self) -> str:
        try:
            return f"Docker Engine {self._engine.checked_version()}, running at {self._engine.endpoint.host}"
        except AiboxError as error:
            return error.message

    def diagnose(self) -> Iterator[Check]:
        if not (client := shutil.which("docker")):
            raise no_client()
        yield Check("Docker client", client)
        yield Check("Docker engine", f"{self._engine.checked_version()} at {self._engine.endpoint.host}")
        buildx = subprocess.run([*self._engine.client, "buildx", "version"], capture_output=True, text=True)
        if buildx.returncode:
            fix = "Install the package docker-buildx. With Homebrew, link it into ~/.docker/cli-plugins too."
            yield Check("BuildKit", "the buildx plugin is missing", fix)
        yield self._urls.check()

    def _entrance(self, container: Container) -> Entrance:
        at, folder = self._engine.endpoint, spelled(container.sandbox.project.path)
        return self.name, at.socket, at.context, container.id, container.labels["aibox.user"], folder

    def _detail(self, found: Found) -> Found:
        container = Container.find(self._engine, str(found.container)) if found.running else None
        if not container:
            return found
        programs, memory = activity.look(self._engine, container.id)
        return replace(
            found,
            since=container.since,
            programs=programs,
            ports=self._urls.open_ports(found.url_base),
            memory_bytes=memory,
        )
