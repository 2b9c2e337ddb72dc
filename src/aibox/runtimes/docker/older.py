"""The containers and volumes of the bash aibox, and of its first version."""

import shlex

from aibox.runtimes.docker.engine import Engine, Json
from aibox.store.client import Older

_V1_LABELS = {"aibox.instance", "aibox.pf.target"}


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
