"""Masks: hidden mounts, which put an empty, read-only file or folder in the place of a real one."""

from collections.abc import Iterable
from pathlib import PurePosixPath

from aibox.core.paths import beneath
from aibox.core.plan import Mount

EMPTY_FILE = "an empty file"
EMPTY_FOLDER = "an empty folder"

# Below the user's home, in folders that otherwise hold only tools and their downloads.
CREDENTIALS = (
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".gradle/gradle.properties", ".m2/settings.xml", ".m2/settings-security.xml"),
    ".local/share/uv/credentials",
)


def mask(target: str, *, folder: bool) -> Mount:
    return Mount(EMPTY_FOLDER if folder else EMPTY_FILE, target, "hidden")


def shown_at(path: str, mounts: Iterable[Mount]) -> list[str]:
    """Where these mounts show a resolved host path."""
    return [
        str(PurePosixPath(mount.target, PurePosixPath(path).relative_to(mount.source)))
        for mount in mounts
        if not mount.stored and mount.mode != "hidden" and beneath(path, [mount.source])
    ]


def covers(mounts: Iterable[Mount]) -> dict[str, str]:
    """The host paths that have a mount over them, by its target. It lapses when the host replaces one."""
    targets = {mount.target: mount for mount in mounts}
    paths = {}
    for target in map(PurePosixPath, targets):
        outer = next((targets[str(folder)] for folder in target.parents if str(folder) in targets), None)
        if outer and not outer.stored:
            paths[str(target)] = str(outer.source / target.relative_to(outer.target))
    return paths
