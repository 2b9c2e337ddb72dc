"""The containers in which jobs run.

Most jobs get the whole store and no network. They share one helper, which ends when it is idle (see
runtimes/inside/helper.py). A job with any other reach gets a container of its own.
"""

import shlex
import time
from contextlib import suppress
from functools import cached_property

from aibox.config import authorities
from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.names import hash6
from aibox.core.plan import Mount
from aibox.runtimes.docker import early_job, images, toolbox
from aibox.runtimes.docker.container import mount_spec
from aibox.runtimes.docker.engine import STREAMS, Attached, Engine, Json
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.toolbox import Toolbox
from aibox.runtimes.inside.helper import BEGUN
from aibox.store.client import Older, Process, Reach
from aibox.store.inside import projects

_V1_LABELS = {"aibox.instance", "aibox.pf.target"}
IDLE_S = 60  # the shared helper ends between one and two of these after its last job began
STOP_TIMEOUT_S = 2
_STORE, _LOCK = "/store", f"{inside.RUN}/jobs"
# The engine needs a moment to remove a helper that has just ended, and much longer on a busy machine.
_RETRY_PAUSES_S = (0, 0, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 8)


class Helpers:
    def __init__(
        self, engine: Engine, builder: Images, tools: Toolbox, folders: Folders, settings: Settings
    ) -> None:
        self._engine, self._builder, self._folders, self._settings = engine, builder, folders, settings
        self._toolbox = tools

    def volume_exists(self) -> bool:
        return self._engine.get(f"/volumes/{self._engine.volume}") is not None

    def is_ready(self) -> bool:
        """Over ssh a second connection costs a login, so nothing is gained there."""
        return bool(
            self._engine.endpoint.socket
            and self.volume_exists()
            and self._builder.current(images.base(self._settings.node_version))
            and self._toolbox.installed()
        )

    def start(self, reach: Reach) -> Process:
        if reach == Reach():
            return self._start_in_shared()
        return self.start_alone(reach, self._online_image if reach.online else self._image)

    def start_alone(self, reach: Reach, image: str, oci_runtime: str = "") -> Process:
        """Start a job's process in a container that ends with it."""
        config = self._config(reach, image, "job", _STORE)
        config["HostConfig"]["Runtime"] = oci_runtime
        return self._engine.attach(config)

    def stop(self) -> None:
        """Free the store's volume and the image. A helper in which a job runs ends after that job."""
        shared = [
            item["Id"] for item in self._engine.containers("helper") if "aibox.shared" in item["Labels"]
        ]
        for container in shared:
            with suppress(EngineError):  # it has just ended
                self._engine.post(f"/containers/{container}/kill", signal="TERM")
        deadline = time.monotonic() + STOP_TIMEOUT_S
        for container in shared:
            while self._engine.get(f"/containers/{container}/json") and time.monotonic() < deadline:
                time.sleep(0.02)

    def _start_in_shared(self) -> Process:
        config = self._config(Reach(), self._image, "helper", "wait", _LOCK, str(IDLE_S))
        config["Labels"]["aibox.shared"] = ""
        # Named for all that it is made of, so another version of aibox has another helper.
        name, log = f"{self._engine.namespace}-helper-{hash6(repr(config))}", ""
        for pause in _RETRY_PAUSES_S:
            time.sleep(pause)
            try:
                return self._exec(name)
            except _NotBegun as error:
                log = error.log or log
            self._bring_up(name, config)
        raise AiboxError(
            "the helper container for the store does not stay up",
            "Nothing was changed. `aibox doctor` looks for the cause.",
            log=log,
        )

    def _exec(self, name: str) -> Process:
        request: Json = STREAMS | {"Cmd": [self._toolbox.guest, "helper", "job", _LOCK, _STORE]}
        at = self._engine.endpoint
        early_job.remember(at.socket, name, request, [*at.inputs])
        try:
            route, connection = early_job.take(at.socket, name) or self._start_exec(name, request)
        except EngineError as error:
            raise _NotBegun(error.message, log=error.reason) from error
        frames, said = connection.frames(), b""
        for is_stdout, data in frames:
            if is_stdout and data == BEGUN:
                # The engine cannot kill an exec. The job notices that its input has ended.
                return Attached(
                    connection.socket,
                    frames,
                    lambda: (self._engine.get(f"{route}/json") or {}).get("ExitCode"),
                )
            said += data  # the engine's own errors come this way too
        connection.socket.close()
        raise _NotBegun("the helper is ending", log=said.decode(errors="replace"))

    def _start_exec(self, name: str, request: Json) -> early_job.Started:
        route = f"/exec/{self._engine.post(f'/containers/{name}/exec', request)['Id']}"
        return route, self._engine.stream(f"{route}/start", {})

    def _bring_up(self, name: str, config: Json) -> None:
        """Move the shared helper toward running. Other aibox processes may be doing the same."""
        found = self._engine.get(f"/containers/{name}/json")
        try:
            if not found:
                self._engine.post(f"/containers/{self._engine.create(name, config)}/start")
            elif found["State"]["Status"] == "created":
                self._engine.post(f"/containers/{found['Id']}/start")
            elif found["State"]["Status"] == "paused":
                self._engine.unpause(found["Id"])
            elif not found["State"]["Running"]:
                self._engine.discard(found["Id"])  # started again, it would be removed under its job
        except EngineError as error:
            if error.status not in (404, 409):
                raise

    def _config(self, reach: Reach, image: str, *command: str) -> Json:
        store = {
            "Type": "volume",
            "Source": reach.volume or self._engine.volume,
            "Target": _STORE,
            "ReadOnly": bool(reach.volume),
            "VolumeOptions": {"NoCopy": True} | ({"Subpath": reach.slice} if reach.slice else {}),
        }
        seen = (Mount(path, f"{projects.SEEN}/{at}", "ro") for at, path in enumerate(reach.seen))
        links = self._folders.state / "links"
        mounts = [toolbox.MOUNT, store, *(mount_spec(mount, "", links) for mount in seen)]
        config = self._engine.helper(image, [self._toolbox.guest, *command], mounts)
        config["HostConfig"] |= {
            "Init": True,
            "Tmpfs": {inside.RUN: ""},
            "CapAdd": ["LEASE"],  # by which a backup tells the files that are open for writing
        }
        if reach.online:
            config["NetworkDisabled"] = False
            config["HostConfig"] |= {"NetworkMode": "default", "ExtraHosts": [images.HOST_ENTRY]}
        return config

    @cached_property
    def _image(self) -> str:
        return self._builder.ensure(images.base(self._settings.node_version))

    @cached_property
    def _online_image(self) -> str:
        base = images.base(self._settings.node_version)
        trusted = authorities.agreed(self._folders, self._settings.ca_certs)
        return self._builder.ensure(images.trusting(base, trusted))


class _NotBegun(AiboxError):
    """The shared helper is missing or ending, and the job can safely be started again."""


class DockerOlder(Older):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def users(self) -> list[str]:
        # By mount and not by label, since the earliest containers have none.
        running = self._engine.api.containers(filters={"volume": self._engine.volume})
        return sorted(_name(item) for item in running if "aibox.role" not in (item["Labels"] or {}))

    def volumes(self) -> list[str]:
        names = (item["Name"] for item in (self._engine.get("/volumes") or {}).get("Volumes") or [])
        return sorted(name for name in names if name.startswith(f"{self._engine.namespace}-auth-"))

    def stop_command(self, users: list[str]) -> str:
        return self._docker("stop", *users)

    def clean_up_commands(self) -> list[str]:
        volumes = self.volumes()

        def is_v1(item: Json) -> bool:
            named = _name(item).startswith(f"{self._engine.namespace}-")
            mounted = {mount.get("Name") for mount in item["Mounts"] or []}
            return bool(mounted.intersection(volumes) or (named and _V1_LABELS & set(item["Labels"] or {})))

        containers = sorted(_name(item) for item in self._engine.api.containers(all=True) if is_v1(item))
        commands = [self._docker("rm", "--force", *containers)] if containers else []
        return commands + ([self._docker("volume", "rm", *volumes)] if volumes else [])

    def _docker(self, *words: str) -> str:
        return shlex.join([*self._engine.endpoint.client, *words])


def _name(container: Json) -> str:
    return str(container["Names"][0]).lstrip("/")
