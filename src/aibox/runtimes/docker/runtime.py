"""The Docker runtime."""

import inspect
import os.path
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import get_args

from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import calls, inside, variables
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.plan import Feature, Plan
from aibox.core.ui import Ui
from aibox.runtimes import shipped
from aibox.runtimes.docker import (
    activity,
    drift,
    endpoint,
    execute,
    images,
    limits,
    nested,
    oci_runtime,
    toolbox,
)
from aibox.runtimes.docker.any_image import System
from aibox.runtimes.docker.build_network import BuildNetwork
from aibox.runtimes.docker.container import Container, is_rootless, sandbox_of, user
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.helpers import DockerOlder, Helpers
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.layer import DockerLayer
from aibox.runtimes.docker.lifecycle import Lifecycle
from aibox.runtimes.docker.networks import NONE, Networks
from aibox.runtimes.docker.sidecars import DockerSidecars
from aibox.runtimes.docker.toolbox import Toolbox
from aibox.runtimes.docker.upkeep import DockerUpkeep
from aibox.runtimes.entry import Entrance
from aibox.runtimes.inside import pause
from aibox.runtimes.protocol import Found, Machine, RunningSidecar, Runtime, Started
from aibox.store.client import Store


class DockerRuntime(Runtime):
    name = "docker"
    features = frozenset(get_args(Feature))
    host_name = images.HOST
    machine: Machine
    sidecars: DockerSidecars

    def __init__(self, folders: Folders, settings: Settings, context: str | None, ui: Ui) -> None:
        self._engine = Engine(endpoint.resolve(context), folders.namespace)
        self.machine = self._engine.endpoint.machine
        sockets = filter(None, (self._engine.endpoint.socket, "/var/run/docker.sock"))
        self.guarded = (*sockets, "/var/lib/docker")
        self._images = Images(self._engine, folders, ui)
        self._toolbox = Toolbox(self._engine, self._images, folders, settings)
        helpers = Helpers(self._engine, self._images, self._toolbox, folders, settings)
        self.store = Store(
            f"the volume {self._engine.volume}",
            folders,
            helpers.start,
            helpers.volume_exists,
            stop=helpers.stop,
            is_ready=helpers.is_ready,
            place=self._engine.endpoint.host,
            older=DockerOlder(self._engine),
        )
        self.sidecars = DockerSidecars(self._engine, self._images, self._toolbox, folders, ui)
        builds = BuildNetwork(self._engine, self._images, self.sidecars, folders)
        self._lifecycle = Lifecycle(self._engine, builds, helpers, self.store, folders, ui)
        self.layer = DockerLayer(self._engine)
        stock = images.base(settings.node_version)
        self.upkeep = DockerUpkeep(
            self._engine, self._images, self._toolbox, helpers, self.sidecars, folders, stock, ui
        )

    def owner(self) -> tuple[int, int]:
        return user(self._engine)

    def has_system_file(self, plan: Plan, path: str) -> bool:
        if plan.image.base:  # it may not be built yet. A path that this machine lacks was written in there
            return not (os.path.exists(path) or path.startswith(str(Path.home())))
        # What the user's additions install is unknown. A Python that this machine lacks may be theirs.
        added = plan.image.extra or plan.image.kits or plan.image.packages
        return path in images.PYTHONS or bool(added and path.startswith("/usr/") and not os.path.exists(path))

    def describe_image(self, name: str) -> Mapping[str, object]:
        return self._images.config_of(name)

    def caveats(self, plan: Plan) -> list[str]:
        if not plan.oci_runtime:
            return self._network_caveats(plan)
        oci_runtime.require(self._engine.info, plan)
        return [*oci_runtime.caveats(self._engine.info, plan), *self._network_caveats(plan)]

    def _network_caveats(self, plan: Plan) -> list[str]:
        socket = self._engine.endpoint.socket
        if "/.orbstack/" in self.machine.address and plan.net == "open":
            return [
                "On OrbStack, an open network reaches other open sandboxes, and other projects' dev URLs. "
                "`--net internet` does not."
            ]
        in_a_vm = (
            sys.platform == "darwin" or "/desktop/" in socket or os.path.isdir("/mnt/wsl/docker-desktop")
        )
        if in_a_vm and socket and plan.net == "open":
            return [
                "On Docker Desktop and its like, an open network reaches this machine's loopback, "
                "and so other projects' dev URLs. `--net internet` does not."
            ]
        return []

    def start(self, plan: Plan) -> Started:
        limits.require(self._engine.info, plan.limits)  # `features` must be known with the engine down
        nested.require(self._engine, plan)
        oci_runtime.require(self._engine.info, plan)
        self._toolbox.ensure()
        checks: tuple[calls.Check, ...] = ()
        if isinstance(name := plan.image.base, str):
            self._images.provide(name)
            at = self._engine.endpoint
            checks = ((calls.to(execute.image_id, at.socket, at.context, name), self._images.id_of(name)),)
        with self.sidecars.preparing(plan), self.sidecars.router.preparing(plan):
            container, settled = self._lifecycle.bring_up(plan)
        entrance, networks = container.entrance(self._engine), Networks(self._engine)
        drift.require_nested_mounts(self._engine, container, plan)
        net = networks.kind_of(container) if {*container.networks} - {NONE} else "none"
        if net == "internet":
            self.sidecars.router.route(plan)
        if net == "allowlist":
            networks.require_internal(container.networks[0])
        started = Started(
            entrance,
            net,
            {
                variables.HOST_NAME: images.HOST,
                "AIBOX_SYSTEM": System.of(container.labels).note,
                "SHELL": container.labels.get("aibox.shell", "/usr/bin/zsh"),
            },
            settled,
            inputs=(*self._engine.endpoint.inputs, *shipped.editable()),
            checks=checks,
            hostname=None if net == "none" else container.labels.get("aibox.host"),
            far_sidecars=self.machine.remote or self.owner()[0] != os.getuid(),
        )
        return self.sidecars.start(plan, container, started)

    @contextmanager
    def ahead(self, plan: Plan) -> Iterator[None]:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(Networks(self._engine).ensure, plan.sandbox, plan.net)  # `start` reports a failure
            yield

    def entrance(self, sandbox: Sandbox) -> Entrance | None:
        container = Container.of(self._engine, sandbox)
        # Not in the project's folder, which may have been deleted.
        return container.entrance(self._engine, "/") if container and container.running else None

    def firewall(self, sandbox: Sandbox) -> RunningSidecar | None:
        return self.sidecars.router.find()

    def hold_command(self, sandbox: Sandbox) -> list[str] | None:
        return self._hold_command(Container.of(self._engine, sandbox), inside.RUN)

    def nested_hold_command(self, sandbox: Sandbox) -> list[str] | None:
        sidecar = nested.find(self._engine, sandbox.container(self._engine.namespace))
        return self._hold_command(sidecar, "/run")

    def can_nest(self) -> bool:
        try:
            return not is_rootless(self._engine)
        except AiboxError:  # the launch says what is wrong with the engine
            return True

    def _hold_command(self, container: Container | None, folder: str) -> list[str] | None:
        if not container or container.status != "running":
            return None
        # The toolbox's Python comes first. A container that was made without the toolbox has the image's.
        path = f"--env=PATH={toolbox.current(self._engine.namespace)}/libexec:/usr/bin"
        as_root = [*self._engine.client, "exec", "--interactive", "--user=0", "--workdir=/", path]
        return [*as_root, container.id, "python3", "-I", "-S", "-c", inspect.getsource(pause), folder]

    def why_stopped(self, sandbox: Sandbox) -> str:
        # Docker reports the exec's exit before it marks the container as stopped.
        deadline = time.monotonic() + 2
        while (container := Container.of(self._engine, sandbox)) and container.running:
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
        found = [
            Found(
                sandbox_of(item["Labels"]),
                item["State"] in ("running", "paused"),
                item["Names"][0].lstrip("/"),
                None if NONE in item["NetworkSettings"]["Networks"] else item["Labels"].get("aibox.host"),
            )
            for item in listed
        ]
        with ThreadPoolExecutor(8) as threads:
            return list(threads.map(self._detail, found)) if detailed else found

    def stop(self, sandboxes: Sequence[Sandbox]) -> None:
        names = [found.container for found in self.find() if found.sandbox in sandboxes and found.container]
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(self._lifecycle.stop, names))
        self.sidecars.retire_older()

    def stop_to_remove(self, sandbox: Sandbox) -> None:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(Networks(self._engine).vacate, sandbox)
            self.stop([sandbox])

    def remove(self, sandbox: Sandbox, *, salvage: bool = True) -> None:
        self._lifecycle.remove(sandbox, keep_files=salvage)
        self.sidecars.retire_older()
        self.sidecars.remove_shared()

    def _detail(self, found: Found) -> Found:
        container = Container.find(self._engine, str(found.container)) if found.running else None
        if not container:
            return found
        programs, memory = activity.look(self._engine, container.id)
        if beside := nested.find(self._engine, str(found.container)):
            more, used = activity.look(self._engine, beside.id, nested=True)
            programs, memory = (*programs, *more), memory and memory + (used or 0)
        return replace(found, since=container.since, programs=programs, memory_bytes=memory)
