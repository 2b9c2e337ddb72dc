"""A Docker engine.

The methods import nothing slow, and cover what a launch or an everyday command asks. `api` is the SDK, for
the rest, and `client` is the `docker` command, which builds and pulls.
"""

import io
import json
import os
import shutil
import tarfile
import time
from binascii import crc32
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from queue import Empty, SimpleQueue
from socket import SHUT_WR, socket
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import urlencode

from aibox.core.errors import KILLED, AiboxError
from aibox.runtimes.docker import failures, wire
from aibox.runtimes.docker.endpoint import Endpoint
from aibox.runtimes.docker.failures import EngineError

if TYPE_CHECKING:
    import docker

Json = dict[str, Any]  # the engine's own documents, which stay inside this package
T = TypeVar("T")

STREAMS = dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True)

# Meant for the user's own images. They would have aibox's emulated, or built outside the engine.
_NOT_FOR_US = ("DOCKER_DEFAULT_PLATFORM", "DOCKER_API_VERSION", "BUILDX_BUILDER", "BUILDX_NO_DEFAULT_LOAD")


class Engine:
    def __init__(self, endpoint: Endpoint, namespace: str) -> None:
        self.endpoint = endpoint
        self.namespace, self.volume = namespace, f"{namespace}-home"  # the store's
        self._idle: SimpleQueue[wire.Connection] = SimpleQueue()  # over ssh, a new one costs a login

    @cached_property
    def api(self) -> "docker.APIClient":
        from aibox.runtimes.docker import sdk

        return sdk.connect(self.endpoint)

    @cached_property
    def client(self) -> list[str]:
        if not shutil.which("docker"):
            raise failures.no_client()
        return ["env", *(word for name in _NOT_FOR_US for word in ("-u", name)), *self.endpoint.client]

    def checked_version(self) -> str:
        """Raises if the engine cannot keep projects apart."""
        about = self.get("/version") or {}
        version = str(about["Version"])
        if any("Podman" in part["Name"] for part in about.get("Components") or ()):
            raise failures.podman(version)
        if (major := version.partition(".")[0]).isdigit() and int(major) < failures.OLDEST:
            raise failures.too_old(f"version {version}")
        return version

    @cached_property
    def info(self) -> Json:
        return self.get("/info") or {}

    def record_name(self, sandbox_id: str) -> str:
        """For a host file about a sandbox, which may have a namesake on another engine."""
        return f"{sandbox_id}.{crc32(os.fsencode(self.endpoint.machine.address)):08x}"

    def labels(self, role: str) -> dict[str, str]:
        return {"aibox.namespace": self.namespace, "aibox.role": role}

    def get(self, route: str, **params: object) -> Json | None:
        """A document of the API, or None if there is no such thing."""
        try:
            return self._ask("GET", route, params)
        except EngineError as error:
            if error.status != 404:
                raise
        return None

    def post(self, route: str, body: object = None, **params: object) -> Json:
        return self._ask("POST", route, params, body)

    def delete(self, route: str, **params: object) -> None:
        self._ask("DELETE", route, params)

    def upload(self, container: str, files: Mapping[str, bytes]) -> None:
        self._ask("PUT", f"/containers/{container}/archive", {"path": "/"}, packed(files))

    def stream(self, route: str, body: object = None, **params: object) -> wire.Connection:
        """Make a request whose connection then carries the streams of a process. The caller closes it."""
        connection, (status, reply) = self._exchange(lambda free: free.upgrade(_url(route, params), body))
        if status >= 400:
            connection.socket.close()
            raise failures.refused(status, str(reply.get("message")).strip())
        return connection

    def helper(self, image: str, argv: list[str], mounts: list[Json]) -> Json:
        """The config of a container for aibox's own work. It has no network, and is removed when it ends."""
        return {
            "Image": image,
            "Entrypoint": argv,
            "User": "0",
            "WorkingDir": "/",
            "Labels": self.labels("helper"),
            "NetworkDisabled": True,  # even to join the network "none" doubles the time to start
            "HostConfig": {
                "AutoRemove": True,
                "Mounts": mounts,
                "NetworkMode": "none",
                "SecurityOpt": ["label=disable"],
                "LogConfig": {"Type": "none"},  # a log would keep a second copy of all output
            },
        }

    def attach(self, config: Json) -> "Attached":
        """Start a `helper`, with its streams."""
        made = self.create("", config | STREAMS | {"OpenStdin": True, "StdinOnce": True})
        route = f"/containers/{made}"
        try:
            streams = self.stream(f"{route}/attach", stream=1, stdin=1, stdout=1, stderr=1)
            # Asked first, since the exit code is removed with the container.
            _, (_, ended) = self._exchange(lambda free: free.begin("POST", f"{route}/wait?condition=removed"))
            self.post(f"{route}/start")
        except BaseException:
            self.discard(made)
            raise
        return Attached(
            streams.socket, streams.frames(), lambda: ended().get("StatusCode"), lambda: self.discard(made)
        )

    def run(self, config: Json, stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """Run a `helper` that reads `stdin` before it writes. Returns its exit code, stdout and stderr."""
        with closing(self.attach(config)) as process:
            with suppress(OSError):  # it has failed, and says why
                process.input.sendall(stdin)
                process.input.shutdown(SHUT_WR)
            frames = list(process.output())
            stdout, stderr = (b"".join(data for kind, data in frames if kind == own) for own in (True, False))
            return process.exit_code(), stdout, stderr

    def output(self, config: Json, failure: str, hint: str = "") -> bytes:
        """Run a `helper` that must succeed, and return its stdout."""
        code, stdout, stderr = self.run(config)
        if code:
            raise AiboxError(failure, hint, log=stderr.decode(errors="replace"))
        return stdout

    def labelled(self, label: str) -> list[Json]:
        """The namespace's containers that have this label, of any value."""
        return self._listed("/containers/json", {"aibox.namespace": self.namespace}, label, all=1)

    def containers(self, role: str, *, stopped_too: bool = False) -> list[Json]:
        return self._listed("/containers/json", self.labels(role), all=int(stopped_too))

    def networks(self, labels: Mapping[str, str] | None = None) -> list[Json]:
        return self._listed("/networks", labels or {})

    def create(self, name: str, config: Json) -> str:
        """Make a container, and return its id. With an empty name, the engine picks one."""
        return str(self.post("/containers/create", config, name=name)["Id"])

    def end(self, container: str, timeout_s: int) -> None:
        """Stop a container, and remove it."""
        with suppress(EngineError):  # a concurrent run was quicker
            self.post(f"/containers/{container}/stop", t=timeout_s)
        self.discard(container)

    def unpause(self, container: str, patience_s: float = 0) -> None:
        """Let it go on, unless whoever paused it does so in that time."""
        deadline = time.monotonic() + patience_s
        while time.monotonic() < deadline and self._is_paused(container):
            time.sleep(0.05)
        try:
            self.post(f"/containers/{container}/unpause")
        except EngineError:
            if self._is_paused(container):
                raise

    def _is_paused(self, container: str) -> bool:
        found = self.get(f"/containers/{container}/json")
        return bool(found and found["State"]["Paused"])

    def discard(self, container: str) -> None:
        """Remove a container, if it is still there."""
        try:
            self.delete(f"/containers/{container}", force=1, v=1)
        except EngineError as error:
            if error.status not in (404, 409):
                raise

    def _listed(self, route: str, labels: Mapping[str, str], *keys: str, **params: object) -> list[Json]:
        filters = json.dumps({"label": [*keys, *(f"{name}={value}" for name, value in labels.items())]})
        return cast("list[Json]", (self.get(route, filters=filters, **params) or {}).get("items", []))

    def _ask(self, method: str, route: str, params: Mapping[str, object], body: object = None) -> Json:
        connection, (status, reply) = self._exchange(lambda free: free.ask(method, _url(route, params), body))
        self._idle.put(connection)
        if status >= 400:
            raise failures.refused(status, str(reply.get("message")).strip())
        return reply

    def _exchange(self, request: Callable[[wire.Connection], T]) -> tuple[wire.Connection, T]:
        with suppress(Empty, OSError):  # an idle connection may have been closed
            connection = self._idle.get_nowait()
            return connection, request(connection)
        try:
            connection = wire.Connection(self.endpoint.socket, self.endpoint.context)
            return connection, request(connection)
        except (OSError, ValueError, IndexError) as error:  # the last two: the reply is not HTTP
            raise failures.unreachable(self.endpoint) from error


@dataclass(frozen=True)
class Attached:
    """A process in a container. Meets `store.client.Process`."""

    input: socket
    _frames: Iterator[tuple[bool, bytes]]
    _exit_code: Callable[[], object]
    _kill: Callable[[], None] = lambda: None

    def output(self) -> Iterator[tuple[bool, bytes]]:
        return self._frames

    def exit_code(self) -> int:
        with suppress(OSError):  # the engine has gone away
            if isinstance(code := self._exit_code(), int):
                return code
        return KILLED

    def kill(self) -> None:
        with suppress(AiboxError):  # the error that led here says more
            self._kill()

    def close(self) -> None:
        self.input.close()


def _url(route: str, params: Mapping[str, object]) -> str:
    return f"{route}?{urlencode(params)}" if params else route


def packed(files: Mapping[str, bytes], archives: Iterable[bytes] = ()) -> bytes:
    """Files as the engine takes them, for a build or an upload. They come after those of the archives."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for source in archives:
            with tarfile.open(fileobj=io.BytesIO(source), mode="r:") as other:
                for member in other:
                    if member.name not in files:
                        archive.addfile(member, other.extractfile(member) if member.isreg() else None)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755 if content.startswith(b"#!") else 0o644
            if name.endswith("/"):
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
