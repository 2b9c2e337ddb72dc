"""What `version`, `doctor`, `update`, `status` and `clean` ask of Docker itself."""

import shutil
import subprocess
from collections.abc import Iterator

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.plan import Plan, Recipe
from aibox.core.text import plural
from aibox.core.ui import Ui
from aibox.runtimes.docker import disk, images
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.failures import no_client
from aibox.runtimes.docker.helpers import Helpers
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.sidecars import DockerSidecars
from aibox.runtimes.docker.toolbox import Toolbox
from aibox.runtimes.protocol import Check, DiskUsage, Upkeep


class DockerUpkeep(Upkeep):
    def __init__(
        self,
        engine: Engine,
        builder: Images,
        tools: Toolbox,
        helpers: Helpers,
        sidecars: DockerSidecars,
        folders: Folders,
        stock: Recipe,
        ui: Ui,
    ) -> None:
        self._engine, self._images, self._sidecars, self._ui = engine, builder, sidecars, ui
        self._toolbox, self._helpers, self._folders, self._stock = tools, helpers, folders, stock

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

    def update(self, plan: Plan) -> None:
        recipe = images.planned(plan.image)
        self._images.renew(recipe)
        self._toolbox.renew()
        self._helpers.stop()  # or it would keep the old image and toolbox in use
        self._toolbox.clear()
        self._ui.say("The image is new. Each sandbox takes it at its next start with no program running.")
        self._sidecars.renew(plan)
        if cleared := self._remove_unused(recipe):
            self._ui.say(f"Cleared {plural(cleared, 'image')} that nothing used.")

    def disk_usage(self) -> DiskUsage:
        return disk.usage(self._engine)

    def slow_totals(self) -> dict[str, int]:
        return {"volumes": disk.volumes(self._engine)}

    def unused_images(self) -> tuple[int, int]:
        found = self._images.unused(keep=self._stock)
        return len(found), disk.only_in(self._engine, found)

    def clear(self) -> None:
        self._toolbox.clear()
        self._remove_unused(self._stock)

    def _remove_unused(self, keep: Recipe) -> int:
        with self._folders.lock("build"):
            return disk.remove(self._engine, self._images.unused(keep))
