"""Short-lived containers that run jobs on the store's volume."""

from collections.abc import Callable
from functools import cached_property

from aibox.guest import inside
from aibox.runtimes.docker import company
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.images import Images, Recipe
from aibox.runtimes.store import Reach


class Helpers:
    def __init__(self, engine: Engine, builder: Images, base: Callable[[], Recipe]) -> None:
        self._engine, self._builder, self._base = engine, builder, base
        self.volume = f"{engine.namespace}-home"

    @cached_property
    def _image(self) -> str:
        return self._builder.ensure(self._base())

    def volume_exists(self) -> bool:
        return self._engine.get(f"/volumes/{self.volume}") is not None

    def command(self, reach: Reach, image: str | None = None) -> list[str]:
        mount = f"type=volume,source={reach.volume or self.volume},target=/store,volume-nocopy"
        mount += ",readonly" if reach.volume else ""
        return [
            *self._engine.client,
            *("run", "--rm", "--interactive", "--pull=never", "--user=0", "--workdir=/"),
            # A log would keep a second copy of every backup.
            *("--log-driver=none", "--security-opt=label=disable"),
            *(f"--label={name}={value}" for name, value in self._engine.labels("helper").items()),
            f"--add-host={company.HOST_ENTRY}" if reach.online else "--network=none",
            f"--mount={mount},volume-subpath={reach.slice}" if reach.slice else f"--mount={mount}",
            *(f"--entrypoint={inside.GUEST}", image or self._image, "job", "/store"),
        ]
