"""What `version`, `doctor`, `update`, `status` and `clean` ask of Docker itself."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.plan import Plan, Recipe
from aibox.core.text import plural
from aibox.core.ui import Ui
from aibox.runtimes.docker import images
from aibox.runtimes.docker.build_network import BuildNetwork
from aibox.runtimes.docker.container import sandbox_of
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError, no_client
from aibox.runtimes.docker.helpers import Helpers
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.sidecars import DockerSidecars
from aibox.runtimes.docker.toolbox import Toolbox
from aibox.runtimes.protocol import Check, DiskUsage, Upkeep

_TRIES = 8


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
        BuildNetwork(self._engine, self._images, self._sidecars, self._folders).builder(plan).renew(recipe)
        self._toolbox.renew()
        self._helpers.stop()  # or it would keep the old image and toolbox in use
        self._toolbox.clear()
        self._ui.say("The image is new. Each sandbox takes it at its next start with no program running.")
        self._sidecars.renew(plan)
        if cleared := self._remove_unused(recipe):
            self._ui.say(f"Cleared {plural(cleared, 'image')} that nothing used.")

    def disk_usage(self) -> DiskUsage:
        found = _sizes(self._engine, "image", "container", "build-cache")
        containers, by_id = (
            found.get("Containers") or [],
            {one["Id"]: one for one in found.get("Images") or []},
        )
        totals = {
            "images": found.get("LayersSize") or 0,
            "containers": sum(item.get("SizeRw") or 0 for item in containers),
            "build_cache": sum(item["Size"] for item in found.get("BuildCache") or [] if not item["Shared"]),
        }

        def own_bytes(container: Json) -> int:
            """A new container has the packages that its sandbox added as a layer of its image."""
            image = by_id.get(container["ImageID"], {})
            restored = any(tag.startswith("aibox-restored:") for tag in image.get("RepoTags") or [])
            parent = by_id.get(image["Labels"].get("aibox.parent")) if restored else None
            return int(container.get("SizeRw") or 0) + (image["Size"] - parent["Size"] if parent else 0)

        ours = (
            item
            for item in containers
            if self._engine.labels("sandbox").items() <= (item["Labels"] or {}).items()
        )
        return DiskUsage(totals, {sandbox_of(item["Labels"]): own_bytes(item) for item in ours})

    def slow_totals(self) -> dict[str, int]:
        """The engine reads through every volume for this, the user's own too."""
        found = _sizes(self._engine, "volume").get("Volumes") or []
        return {"volumes": sum(max(item["UsageData"]["Size"], 0) for item in found)}

    def unused_images(self) -> tuple[int, int]:
        found = self._images.unused(keep=self._stock)
        return len(found), _only_in(self._engine, found)

    def clear(self) -> None:
        self._toolbox.clear()
        self._remove_unused(self._stock)

    def _remove_unused(self, keep: Recipe) -> int:
        with self._folders.lock("build"):
            return _remove(self._engine, self._images.unused(keep))


def _sizes(engine: Engine, *kinds: str) -> Json:
    """On containerd's image store the count fails if any container goes meanwhile, so it is asked again."""
    route = "/system/df?" + "&".join(f"type={kind}" for kind in kinds)
    for _ in range(_TRIES - 1):
        with suppress(EngineError):
            if (found := engine.get(route)) is not None:
                return found
    return engine.get(route) or {}


def _only_in(engine: Engine, found: list[Json]) -> int:
    """The bytes of the layers that these images have, and no other."""

    def layers(ids: set[str]) -> set[tuple[int, str, int]]:
        steps = (
            step for one in ids for step in (engine.get(f"/images/{one}/history") or {}).get("items", ())
        )
        return {(step["Created"], step["CreatedBy"], step["Size"]) for step in steps}

    ids = {image["Id"] for image in found}
    others = {image["Id"] for image in engine.api.images()} - ids
    return sum(size for _, _, size in layers(ids) - layers(others)) if ids else 0


def _remove(engine: Engine, found: list[Json]) -> int:
    """Returns how many went. BuildKit holds their layers too, and the rest of its cache is the user's."""
    held, count = _cache_records(engine, shared=True) if found else set(), 0
    for image in sorted(found, key=lambda image: -image["Created"]):
        with suppress(EngineError):  # another image rests on it
            for name in image["RepoTags"] or [image["Id"]]:
                engine.api.remove_image(name)
            count += 1
    if count and (released := held & _cache_records(engine, shared=False)):
        engine.post("/build/prune", filters=json.dumps({"id": ["|".join(sorted(released))]}))  # a pattern
    return count


def _cache_records(engine: Engine, *, shared: bool) -> set[str]:
    """A record is shared while an image has its layer."""
    records = _sizes(engine, "build-cache").get("BuildCache") or []
    return {record["ID"] for record in records if record["Shared"] == shared}
