"""A gateway's container. It is made for each start of its sandbox, and only its log is kept."""

import json
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from aibox.core.names import Sandbox
from aibox.core.plan import Image
from aibox.guest.gateway import CONTROL, NAME
from aibox.runtimes import shipped
from aibox.runtimes.docker import images
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.images import Recipe, trusting

ROLE = "gateway"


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
