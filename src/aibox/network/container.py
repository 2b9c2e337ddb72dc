"""A gateway's container. It is made for each start of its sandbox, and only its log is kept."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from aibox.core.files import remove_tree, write_whole
from aibox.core.names import Sandbox
from aibox.core.plan import Image
from aibox.network.inside.messages import CONTROL, NAME, Crossing
from aibox.runtimes import shipped
from aibox.runtimes.docker import images
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.docker.images import Recipe, trusting

ROLE = "gateway"

KEPT_BYTES = 20 * 10**6


@dataclass(frozen=True)
class GatewayContainer:
    id: str
    running: bool
    created: str
    image: str
    networks: frozenset[str]

    @classmethod
    def find(cls, engine: Engine, sandbox_id: str) -> Self | None:
        if not (found := engine.get(f"/containers/{_name(engine, sandbox_id)}/json")):
            return None
        networks = frozenset(found["NetworkSettings"]["Networks"] or ())
        return cls(
            found["Id"], found["State"]["Status"] == "running", found["Created"], found["Image"], networks
        )


def recipe(image: Image) -> Recipe:
    sources = {path.name: path for path in (shipped.IMAGES / "gateway").iterdir()}
    sources |= {place: path for place, path in shipped.files().items() if place.startswith("lib/")}
    plain = Recipe(
        ROLE,
        "the gateway's image",
        "Nothing was run. Check that this machine can reach Docker Hub and Debian's packages.",
        {name: path.read_bytes() for name, path in sources.items()},
        pulls=f"node:{image.node_version}-bookworm",
        arguments={"NODE_VERSION": str(image.node_version)},
    )
    return trusting(plain, image.certificates)


def start(engine: Engine, sandbox: Sandbox, image: str, outside: str, inside: str) -> None:
    """`inside` is the sandbox's network, and `outside` the one with a way out. They may be the same."""
    labels = {"aibox.project": json.dumps(sandbox.project.path), "aibox.workspace": sandbox.workspace or ""}
    config = {
        "Image": image,
        "User": "proxy",
        "Labels": engine.labels(ROLE) | labels,
        "NetworkingConfig": {"EndpointsConfig": {outside: {}} | {inside: {"Aliases": [NAME]}}},
        "HostConfig": {
            "NetworkMode": outside,
            "ExtraHosts": [images.HOST_ENTRY],
            "Sysctls": {"net.ipv4.ip_forward": "0"},  # it is a proxy, and must not be a router
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "ReadonlyRootfs": True,
            "Tmpfs": {str(PurePosixPath(CONTROL).parent): "mode=1777"},
            "Memory": 2**30,
            "Ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],  # a dump would hold the keys
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m", "max-file": "2"}},
        },
    }
    engine.api.start(engine.create(_name(engine, sandbox.id), config))


def _name(engine: Engine, sandbox_id: str) -> str:
    """With a dot, which the name of no sandbox has."""
    return f"{engine.namespace}-gateway.{sandbox_id}"


class Log:
    def __init__(self, engine: Engine, state: Path, sandbox_id: str) -> None:
        self._engine, self._sandbox_id = engine, sandbox_id
        self._folder = state / "crossings" / engine.record_name(sandbox_id)

    def keep(self, container: GatewayContainer) -> None:
        """Save the log of a container that is about to go. Doing so twice does no harm."""
        if text := b"".join(self._stream(container, follow=False)):
            write_whole(self._file(container), text, 0o600)
        total = 0
        for path in reversed(self._files()):
            with suppress(FileNotFoundError):
                if (total := total + path.stat().st_size) > KEPT_BYTES:
                    path.unlink()

    def forget(self) -> None:
        remove_tree(self._folder)

    def read(self, *, follow: bool) -> Iterator[Crossing]:
        shown: set[Path] = set()
        while True:
            container = GatewayContainer.find(self._engine, self._sandbox_id)
            own = self._file(container) if container else None
            for path in self._files():
                if path != own and path not in shown:
                    shown.add(path)
                    with suppress(FileNotFoundError):
                        yield from _crossings([path.read_bytes()])
            if container and own and own not in shown:
                for crossing in _crossings(self._stream(container, follow=follow)):
                    shown.add(own)  # only now, since one that has yet to start ends the stream at once
                    yield crossing
            if not follow:
                return
            time.sleep(0.5)

    def _stream(self, container: GatewayContainer, *, follow: bool) -> Iterator[bytes]:
        with suppress(EngineError):  # it has just been removed
            if follow:
                yield from self._engine.api.logs(container.id, stderr=False, stream=True, follow=True)
            else:
                yield self._engine.api.logs(container.id, stderr=False)

    def _file(self, container: GatewayContainer) -> Path:
        return self._folder / f"{container.created.replace(':', '')}.jsonl"

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.jsonl"))


def _crossings(pieces: Iterable[bytes]) -> Iterator[Crossing]:
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            with suppress(ValueError, TypeError):
                yield Crossing(**json.loads(line))
