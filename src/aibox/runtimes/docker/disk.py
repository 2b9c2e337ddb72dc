"""What aibox takes of Docker's disk, and how its images give that back."""

import json
from collections.abc import Sequence
from contextlib import suppress

from aibox.runtimes.docker.container import sandbox_of
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.protocol import DiskUsage


def usage(engine: Engine) -> DiskUsage:
    found = engine.get("/system/df?type=image&type=container&type=build-cache") or {}
    containers, images = found.get("Containers") or [], {one["Id"]: one for one in found.get("Images") or []}
    totals = {
        "images": found.get("LayersSize") or 0,
        "containers": sum(item.get("SizeRw") or 0 for item in containers),
        "build_cache": sum(item["Size"] for item in found.get("BuildCache") or [] if not item["Shared"]),
    }

    def own_bytes(container: Json) -> int:
        """A new container has the packages that its sandbox added as a layer of its image."""
        image = images.get(container["ImageID"], {})
        restored = any(tag.startswith("aibox-restored:") for tag in image.get("RepoTags") or [])
        parent = images.get(image["Labels"].get("aibox.parent")) if restored else None
        return int(container.get("SizeRw") or 0) + (image["Size"] - parent["Size"] if parent else 0)

    ours = (item for item in containers if engine.labels("sandbox").items() <= (item["Labels"] or {}).items())
    return DiskUsage(totals, {sandbox_of(item["Labels"]): own_bytes(item) for item in ours})


def volumes(engine: Engine) -> int:
    """The engine reads through every volume for this, the user's own too."""
    found = (engine.get("/system/df", type="volume") or {}).get("Volumes") or []
    return sum(max(item["UsageData"]["Size"], 0) for item in found)


def only_in(engine: Engine, images: Sequence[Json]) -> int:
    """The bytes of the layers that these images have, and no other."""

    def layers(ids: set[str]) -> set[tuple[int, str, int]]:
        steps = (
            step for one in ids for step in (engine.get(f"/images/{one}/history") or {}).get("items", ())
        )
        return {(step["Created"], step["CreatedBy"], step["Size"]) for step in steps}

    ids = {image["Id"] for image in images}
    others = {image["Id"] for image in engine.api.images()} - ids
    return sum(size for _, _, size in layers(ids) - layers(others)) if ids else 0


def remove(engine: Engine, images: Sequence[Json]) -> int:
    """Returns how many went. BuildKit holds their layers too, and the rest of its cache is the user's."""
    held, count = _cache_records(engine, shared=True) if images else set(), 0
    for image in sorted(images, key=lambda image: -image["Created"]):
        with suppress(EngineError):  # another image rests on it
            for name in image["RepoTags"] or [image["Id"]]:
                engine.api.remove_image(name)
            count += 1
    if count and (released := held & _cache_records(engine, shared=False)):
        engine.post("/build/prune", filters=json.dumps({"id": ["|".join(sorted(released))]}))  # a pattern
    return count


def _cache_records(engine: Engine, *, shared: bool) -> set[str]:
    """A record is shared while an image has its layer."""
    records = (engine.get("/system/df", type="build-cache") or {}).get("BuildCache") or []
    return {record["ID"] for record in records if record["Shared"] == shared}
