"""The Plan: all that a sandbox is given, as data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from aibox.core.egress import Egress
from aibox.core.files import beneath
from aibox.core.kit import Kit
from aibox.core.names import Sandbox

Mode = Literal["rw", "ro", "hidden"]
Net = Literal["none", "allowlist", "open"]
NETS: tuple[Net, ...] = ("none", "allowlist", "open")  # from narrow to wide

EMPTY_FILE = "an empty file"
EMPTY_FOLDER = "an empty folder"

# Below the user's home, in folders that otherwise hold only tools and their downloads.
CREDENTIALS = (
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".local/share/gem/credentials"),
    *(".gradle/gradle.properties", ".m2/settings.xml", ".m2/settings-security.xml"),
    ".local/share/uv/credentials",
)


@dataclass(frozen=True)
class Mount:
    """`source` is a host path, or with `stored` a slice of the store. A hidden mount covers its target."""

    source: str
    target: str
    mode: Mode
    stored: bool = False

    def __post_init__(self) -> None:
        # An empty subpath would mount the whole volume, every project's home included.
        if not self.source:
            raise ValueError("a mount needs a source")


@dataclass(frozen=True)
class Image:
    """What is installed. Only Docker has a say in that."""

    node_version: int = 24
    packages: tuple[str, ...] = ()
    extra: str = ""  # the text of Dockerfile.extra
    certificates: tuple[str, ...] = ()  # more authorities to trust, as PEM
    kits: tuple[Kit, ...] = ()


@dataclass(frozen=True)
class Limits:
    memory_bytes: int | None = None
    cpus: float | None = None


@dataclass(frozen=True)
class Plan:
    sandbox: Sandbox
    mounts: tuple[Mount, ...]  # in order: later ones cover earlier ones
    env: Mapping[str, str] = field(default_factory=dict)
    fetched: tuple[str, ...] = ()  # more variables, which host/secrets.py reads at each run
    image: Image = Image()
    limits: Limits = Limits()
    net: Net = "open"
    egress: Egress = field(default_factory=Egress)
    inputs: tuple[str, ...] = ()  # host paths: the plan holds for as long as none of them changes

    @property
    def kit_references(self) -> list[str]:
        return [kit.reference for kit in self.image.kits]

    @property
    def for_store(self) -> tuple[str, str | None, list[str], list[str]]:
        """What the store is prepared from: the project's path, the workspace, the slices and the kits."""
        slices = [mount.source for mount in self.mounts if mount.stored]
        return self.sandbox.project.path, self.sandbox.workspace, slices, self.kit_references


def grants_more(old: Iterable[Mount], new: Iterable[Mount]) -> list[str]:
    """The targets where `old` lets a program see or change what `new` does not."""
    old, new = list(old), list(new)
    targets = sorted({mount.target for mount in old + new})
    return [target for target in targets if not _within(_access(old, target), _access(new, target))]


def _access(mounts: list[Mount], target: str) -> Mount | None:
    """What shows at a path: the innermost mount over it, or None where nothing of the user's does."""
    path = PurePosixPath(target)
    over = [mount for mount in mounts if path.is_relative_to(mount.target)]
    top = max(reversed(over), key=lambda mount: len(mount.target), default=None)
    if top is None or top.mode == "hidden":
        return None
    return Mount(str(top.source / path.relative_to(top.target)), target, top.mode, top.stored)


def _within(old: Mount | None, new: Mount | None) -> bool:
    if old is None or new is None:
        return old is None
    return (old.source, old.stored) == (new.source, new.stored) and (old.mode == "ro" or new.mode == "rw")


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
