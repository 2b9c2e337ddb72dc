"""Short-lived containers that run jobs on the store's volume."""

import shlex
from functools import cached_property

from aibox.config import authorities
from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.core import inside
from aibox.runtimes.docker import images
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.images import Images
from aibox.store.client import Older, Reach
from aibox.store.inside import projects

_V1_LABELS = {"aibox.instance", "aibox.pf.target"}


class Helpers:
    def __init__(self, engine: Engine, builder: Images, folders: Folders, settings: Settings) -> None:
        self._engine, self._builder, self._folders, self._settings = engine, builder, folders, settings
        self.volume = f"{engine.namespace}-home"

    @cached_property
    def _image(self) -> str:
        return self._builder.ensure(images.base(self._settings.node_version))

    @cached_property
    def _online_image(self) -> str:
        base = images.base(self._settings.node_version)
        trusted = authorities.agreed(self._folders, self._settings.ca_certs)
        return self._builder.ensure(images.trusting(base, trusted))

    def volume_exists(self) -> bool:
        return self._engine.get(f"/volumes/{self.volume}") is not None

    def command(self, reach: Reach, image: str | None = None) -> list[str]:
        mount = f"type=volume,source={reach.volume or self.volume},target=/store,volume-nocopy"
        mount += ",readonly" if reach.volume else ""
        image = image or (self._online_image if reach.online else self._image)
        return [
            *self._engine.client,
            *("run", "--rm", "--interactive", "--pull=never", "--user=0", "--workdir=/"),
            # A log would keep a second copy of every backup.
            *("--log-driver=none", "--security-opt=label=disable"),
            "--cap-add=LEASE",  # by which a backup tells the files that are open for writing
            *self._engine.label_options("helper"),
            f"--add-host={images.HOST_ENTRY}" if reach.online else "--network=none",
            f"--mount={mount},volume-subpath={reach.slice}" if reach.slice else f"--mount={mount}",
            *(_bind(path, f"{projects.SEEN}/{at}") for at, path in enumerate(reach.seen)),
            *(f"--entrypoint={inside.GUEST}", image, "job", "/store"),
        ]


def _bind(source: str, target: str) -> str:
    quoted = source.replace('"', '""')  # the option is a line of CSV
    return f'--mount=type=bind,"source={quoted}",target={target},readonly'


class DockerOlder(Older):
    def __init__(self, engine: Engine, volume: str) -> None:
        self._engine, self._volume = engine, volume

    def users(self) -> list[str]:
        # By mount and not by label, since the earliest containers have none.
        running = self._engine.api.containers(filters={"volume": self._volume})
        return sorted(_name(item) for item in running if "aibox.role" not in (item["Labels"] or {}))

    def volumes(self) -> list[str]:
        names = (item["Name"] for item in self._engine.api.volumes()["Volumes"] or [])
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
