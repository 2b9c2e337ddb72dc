"""A running container, for the watcher. Root's work is done by a helper, which the sandbox cannot change."""

import json
import math
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from select import select

from aibox.core import inside, processes
from aibox.core.errors import AiboxError, Uncovered
from aibox.core.files import beneath
from aibox.core.mounts import parse as parse_mounts
from aibox.core.plan import Mount
from aibox.core.processes import Process
from aibox.host.file_identity import folder_identity
from aibox.runtimes.docker import activity, oci_runtime, wire
from aibox.runtimes.docker.endpoint import Endpoint
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.execute import Target
from aibox.runtimes.docker.failures import EngineError

CLOSED = "aibox.closed"  # a nested sidecar's label: its own read-only folders, with their identities
COVERING_S = 3  # a launch leaves a container paused for this long, since the watcher may be covering a file
_GIVEN = "/given"  # where a helper has the host's paths
_ANSWER_S, _MAX_OUTPUT = 1, 1 << 22
_START_LAG_S = 0.2  # an engine may note a start only after the entrypoint runs


class LiveSandbox:
    def __init__(self, *entrance: str) -> None:
        self._target = target = Target(*entrance)
        self._engine = Engine(Endpoint(f"unix://{target.socket}" * bool(target.socket), target.context), "")
        self._known_init: Process | None = None
        self._route = f"/containers/{target.container}"

    def is_running(self) -> bool:
        return bool(self._init() or self._running(self._target.container) or self._is_nested_awake())

    def has_programs(self) -> bool:
        try:
            if (found := self._running(self._target.container)) and not activity.is_idle(self._engine, found):
                return True
        except AiboxError:
            return True
        return self._is_nested_awake()

    def pids(self) -> list[int] | None:
        with suppress(OSError):
            if (init := self._init()) and not self._is_nested_awake():
                # An exec is a child of the engine's shim.
                return processes.with_descendants([init.pid, *processes.children(init.parent)])
        return None

    def cpu_ns(self) -> int | None:
        if not self._running(self._target.container):
            return 0
        with suppress(AiboxError, KeyError):
            now = activity.stats(self._engine, self._target.container)
            if now["pids_stats"]["current"]:  # or else it has no cgroup
                return int(now["cpu_stats"]["cpu_usage"]["total_usage"])
        return None

    def start_and_stop(self) -> tuple[float, float]:
        with suppress(AiboxError):
            if found := self._engine.get(f"{self._route}/json"):
                state, behind_s = found["State"], 0 if self.shares_kernel() else self._behind_s()
                started = _seconds(state["StartedAt"]) - _START_LAG_S if state["Running"] else math.inf
                return started + behind_s, _seconds(state["FinishedAt"]) + behind_s
        return math.inf, math.inf

    def _behind_s(self) -> float:
        """A virtual machine has a clock of its own."""
        return time.time() - _seconds((self._engine.get("/info") or {})["SystemTime"])

    def _init(self) -> Process | None:
        """If it runs on this kernel. It is remembered, since each run's end asks."""
        with suppress(OSError):
            if self._known_init and Process(self._known_init.pid).started == self._known_init.started:
                return self._known_init
        self._known_init, found = None, self.shares_kernel() and self._running(self._target.container)
        if found and not oci_runtime.of(found):
            with suppress(OSError):  # it has just ended, or this user may not see it
                init = Process(found["State"]["Pid"])
                self._known_init = init if found["Path"].encode() in init.read("cmdline") else None
        return self._known_init

    def cover(self, wanted: Sequence[Mount], *, hold: bool) -> None:
        beside, box = self._running(self._nested), self._running(self._target.container)
        work = [(beside, _not_closed(wanted, beside)), (box, wanted)]
        missing = [(found, mounts) for found, some in work if found and (mounts := _missing(some, found))]
        if missing and box and oci_runtime.of(box):  # its mounts are out of this kernel's reach
            targets = [mount.target for _, mounts in missing for mount in mounts]
            raise Uncovered("a sandbox with an `oci_runtime` takes mounts only as it starts", targets)
        with ExitStack() as held:
            for found, _ in missing:
                if hold and not found["State"]["Paused"]:
                    with suppress(EngineError):  # a rootless engine may have no freezer
                        self._engine.post(f"/containers/{found['Id']}/pause")
                        held.callback(self._engine.unpause, found["Id"])
            for found, mounts in missing:
                self._cover(found, mounts, nested=found is beside)

    def shares_kernel(self) -> bool:
        try:
            return _kernel(self._engine.endpoint) == os.uname().release
        except AiboxError:
            return False

    def unmounted(self, paths: Sequence[str]) -> list[str]:
        """Each is looked up first, since only then does a kernel find that its cache is out of date."""
        line = 'for path; do [ -e "$path" ]; done; exec cat /proc/self/mountinfo'
        with suppress(AiboxError, ValueError, IndexError):  # it is paused, or has stopped
            if table := parse_mounts(self._output(["/bin/sh", "-c", line, "-", *paths])):
                return [path for path in paths if Path(path) not in table]
        return []

    def could_replace(self, mounts: Sequence[Mount]) -> list[Mount]:
        return _not_closed(mounts, self._running(self._nested)) if mounts and self._is_nested_awake() else []

    def pause(self) -> None:
        # Only a new start can cover it, and even `docker stop` would let paused programs run first.
        if (box := self._running(self._target.container)) and oci_runtime.of(box):
            self._engine.post(f"{self._route}/kill")
            return
        for container in filter(None, (self._target.container, self._nested)):
            try:
                self._engine.post(f"/containers/{container}/pause")
            except EngineError:
                if (found := self._running(container)) and not found["State"]["Paused"]:
                    self._engine.post(f"/containers/{container}/kill")

    def disown(self, root: str, names: Sequence[str]) -> None:
        if found := self._engine.get(f"{self._route}/json"):
            argv = ["disown", _GIVEN, *self._target.user.split(":")]
            self._help(found, argv, [Mount(root, _GIVEN, "rw")], {}, os.fsencode("\0".join(names)))

    def _output(self, argv: list[str]) -> bytes:
        """Nothing, if it takes long or says too much: the sandbox can change its own programs."""
        request = {"Cmd": argv, "User": "0", "WorkingDir": "/", "AttachStdout": True}
        made = self._engine.post(f"{self._route}/exec", request)
        stream, deadline = self._engine.stream(f"/exec/{made['Id']}/start", {}), time.monotonic() + _ANSWER_S
        with stream.socket as socket:
            while len(stream.unread) < _MAX_OUTPUT and (left := deadline - time.monotonic()) > 0:
                if select([socket], [], [], left)[0]:
                    if not (data := wire.read(socket.fileno())):
                        return b"".join(piece for _, piece in stream.take_frames())
                    stream.unread += data
        return b""

    def _cover(self, found: Json, mounts: list[Mount], *, nested: bool) -> None:
        words = [word for at, one in enumerate(mounts) for word in (one.mode, f"{_GIVEN}/{at}", one.target)]
        sources = [Mount(one.source, f"{_GIVEN}/{at}", one.mode) for at, one in enumerate(mounts)]
        command, more = ("cover.nested", ["KILL"]) if nested else ("cover", [])
        self._help(found, [command, "1", *words], sources, rights(found["Id"], *more))

    @cached_property
    def _nested(self) -> str:
        """The name of its nested sidecar, if it has one. A launch that makes one gives a new entrance."""
        if found := self._engine.get(f"{self._route}/json"):
            name = found["Name"].lstrip("/") + activity.SUFFIX
            return name if self._engine.get(f"/containers/{name}/json") else ""
        return ""

    def _is_nested_awake(self) -> bool:
        with suppress(AiboxError):
            if found := self._running(self._nested):
                seen = _looks_awake(found)
                return activity.is_awake(self._engine, found["Id"]) if seen is None else seen
        return False

    def _running(self, container: str) -> Json | None:
        with suppress(AiboxError):
            found = self._engine.get(f"/containers/{container}/json") if container else None
            if found and found["State"]["Running"]:
                return found
        return None

    def _help(
        self, found: Json, argv: list[str], binds: list[Mount], rights: Json, stdin: bytes = b""
    ) -> None:
        self._engine.namespace = found["Config"]["Labels"]["aibox.namespace"]
        guest = f"{inside.TOOLBOX}/current/{self._engine.namespace}/bin/aibox-guest"
        mounts = [one for one in found["HostConfig"]["Mounts"] if one["Target"] == inside.TOOLBOX]
        mounts += [
            {"Type": "bind", "Source": one.source, "Target": one.target, "ReadOnly": one.mode != "rw"}
            for one in binds
        ]
        # Never the user's `image`, whose shell would run with these rights. Older containers have no other.
        image = found["Config"]["Labels"].get("aibox.helper", found["Image"])
        config = self._engine.helper(image, [guest, *argv], mounts)
        config["HostConfig"] |= rights
        code, _, stderr = self._engine.run(config, stdin)
        if code:
            raise AiboxError(stderr.decode(errors="replace").strip() or f"a helper ended with {code}")


@cache
def _kernel(endpoint: Endpoint) -> str:
    return str((Engine(endpoint, "").get("/version") or {}).get("KernelVersion"))


def _seconds(when: str) -> float:
    return datetime.fromisoformat(when).timestamp()


def rights(container: str, *more: str) -> Json:
    """What a helper needs to change a container's mounts."""
    return {
        "PidMode": f"container:{container}",
        "CapAdd": ["DAC_OVERRIDE", "SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE", *more],
        "CapDrop": ["ALL"],
        "SecurityOpt": ["label=disable", "apparmor=unconfined"],
    }


def _missing(wanted: Sequence[Mount], found: Json) -> list[Mount]:
    made_with = {mount["Target"] for mount in found["HostConfig"]["Mounts"]}
    started = datetime.fromisoformat(found["State"]["StartedAt"])
    return [one for one in wanted if one.target not in made_with or may_have_lapsed(one, started)]


def _not_closed(wanted: Sequence[Mount], sidecar: Json | None) -> list[Mount]:
    """A folder that the host has replaced is read-only no more."""
    known = json.loads(sidecar["Config"]["Labels"][CLOSED]) if sidecar else {}
    closed = [folder for folder, identity in known.items() if folder_identity(folder) == identity]
    return [one for one in wanted if not beneath(one.target, closed)]


def _looks_awake(sidecar: Json) -> bool | None:
    """Whether its command has a child, or None if that takes a `ps`."""
    pid = sidecar["State"]["Pid"]
    with suppress(OSError, ValueError):
        if sidecar["Path"].encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
            (command,) = processes.children(pid)
            return bool(processes.children(command))
    return None


def may_have_lapsed(mount: Mount, started: datetime) -> bool:
    """Whether the host may have replaced its file since the container started."""
    with suppress(OSError):
        return os.lstat(mount.target).st_ctime >= started.timestamp()
    return True
