"""The Plan: all that a sandbox is given, as data."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from aibox.core.agent import Agent
from aibox.core.calls import Check
from aibox.core.files import beneath
from aibox.core.firewall import Firewall
from aibox.core.kit import Kit
from aibox.core.names import Sandbox

Mode = Literal["rw", "ro", "hidden"]
Net = Literal["none", "allowlist", "internet", "open"]
NETS: tuple[Net, ...] = ("none", "allowlist", "internet", "open")  # from narrow to wide
# What a plan may need and a runtime may lack.
Feature = Literal[
    "allowlist",
    "firewall",
    "host_files",
    "images",
    "limits",
    "nesting",
    "node_version",
    "oci_runtime",
    "pids",
    "shared_sidecars",
    "sidecars",
]

MAX_MOUNTS = 1000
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
    live: bool = False  # the watcher keeps it up to date in a running sandbox, so no launch waits for it

    def __post_init__(self) -> None:
        # An empty subpath would mount the whole volume, every project's home included.
        if not self.source:
            raise ValueError("a mount needs a source")


@dataclass(frozen=True)
class Image:
    """What is installed. Anything but the default needs the feature `images`."""

    node_version: int = 24
    packages: tuple[str, ...] = ()
    extra: str = ""  # the text of Dockerfile.extra
    certificates: tuple[str, ...] = ()  # more authorities to trust, as PEM
    kits: tuple[Kit, ...] = ()
    base: "str | Recipe | None" = None  # in place of the stock image: a name, or how to build it
    overlays: "tuple[Recipe, ...]" = ()  # the folder /overlay of each of these images is copied over it


@dataclass(frozen=True)
class Limits:
    """None leaves it to the runtime."""

    memory_bytes: int | None = None
    cpus: float | None = None
    pids: int | None = None


@dataclass(frozen=True)
class Confinement:
    """For a Dockerfile that a sandbox may have written. Its build gets nothing of this machine's."""

    owner: str  # only its builds share their caches
    offline: bool = False


@dataclass(frozen=True)
class Recipe:
    """How to build an image."""

    kind: str
    purpose: str  # for people
    hint: str  # what to do if it fails
    files: Mapping[str, bytes]  # with the Dockerfile, less its FROM line if there is a parent
    parent: "Recipe | None" = None
    pulls: str | None = None  # the public image that it starts from
    arguments: Mapping[str, str] = field(default_factory=dict)
    adapts: "str | Recipe | None" = None  # the image that it makes a sandbox of, with its parent's files
    needs_apt: bool = False
    archives: tuple[bytes, ...] = field(default=(), repr=False)  # tar files of more, with modes and links
    confinement: Confinement | None = None

    @property
    def is_confined(self) -> bool:
        """Whether its steps run programs that a sandbox may have written."""
        below = (recipe for recipe in (self.parent, self.adapts) if isinstance(recipe, Recipe))
        return bool(self.confinement) or any(recipe.is_confined for recipe in below)

    @cached_property
    def tag(self) -> str:
        digests = {name: hashlib.sha256(data).digest() for name, data in self.files.items()}
        digests |= {f"/{at}": hashlib.sha256(data).digest() for at, data in enumerate(self.archives)}
        inputs = (self.parent and self.parent.tag, sorted(digests.items()), sorted(self.arguments.items()))
        adapted = self.adapts.tag if isinstance(self.adapts, Recipe) else self.adapts or ""
        return f"aibox-{self.kind}:{hashlib.sha256(f'{inputs}{adapted}'.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class Shared:
    """How a sidecar serves all sandboxes: it joins each one's network, and listens for the host alone."""

    port: int
    host_ports: tuple[int, ...]  # it is published on the first that is free, on the loopback
    setting: str  # the key that changes them
    address_variable: str  # gets the one address to listen on. No sandbox reaches that


@dataclass(frozen=True)
class Nested:
    """How a sidecar runs containers for one sandbox, in a user namespace. A plan has at most one.

    It has the sandbox's network, limits and files, and lives as long. Its command starts as root, and gets a
    uid and a gid to go on as. Under one of its own mounts, it has none of the sandbox's but masks.
    """

    recipe: Recipe  # its image has /seccomp.json, the filter of system calls that its own adds to
    link: Mount  # a slice that the sandbox has too


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    """A program beside the sandboxes, with no privilege.

    Unless it is `nested`, it serves all sandboxes of a namespace, and has none of their files. Unless it is
    `shared` either, it is a command of the toolbox that runs as the user, in this machine's network. That
    keeps its state in its slices, and is started again if it fails.
    """

    name: str
    image: str = ""  # a public one, for one that is shared
    user: str = ""
    command: tuple[str, ...] = ()  # else the image's own
    env: Mapping[str, str] = field(default_factory=dict)  # no secrets: the runtime may show these
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # by path. With none, / is read-only
    mounts: tuple[Mount, ...] = ()  # slices of the store
    capabilities: tuple[str, ...] = ()
    memory_bytes: int | None = None
    ready: str = ""  # the launch waits for this text on its stderr

    nets: tuple[Net, ...] = ("allowlist", "internet", "open")  # it runs while the sandbox is on one of these
    shared: Shared | None = None
    nested: Nested | None = None

    needed_to: tuple[str, ...] = ()  # for Plan.needs. With none, a runtime that has no sidecars goes without
    warning: str = ""  # if it fails to start, the launch says this and goes on. With none, the launch fails


@dataclass(frozen=True)
class Plan:
    sandbox: Sandbox
    mounts: tuple[Mount, ...]  # in order: later ones cover earlier ones
    env: Mapping[str, str] = field(default_factory=dict)
    can_wait: tuple[str, ...] = ()  # the targets of mounts that a busy sandbox may go without
    fetched: tuple[str, ...] = ()  # more variables, which access/secrets.py reads at each run
    agents: Mapping[str, Agent] = field(default_factory=dict)  # the records that its shims go by
    image: Image = Image()
    limits: Limits = Limits()
    oci_runtime: str = ""  # what gives it a kernel of its own, by the name that the runtime knows
    net: Net = "internet"
    firewall: Firewall = field(default_factory=Firewall)  # it counts under `internet`
    host_ports: tuple[int, ...] = ()  # of this machine's loopback, which are on the sandbox's too
    sidecars: tuple[Sidecar, ...] = ()
    notes: tuple[str, ...] = ()  # what of the user's cannot come along
    details: tuple[str, ...] = ()  # likewise, but nothing is to be done, so only `aibox plan` shows them
    inputs: tuple[str, ...] = ()  # host paths: the plan holds for as long as none of them changes
    checks: tuple[Check, ...] = ()  # and for as long as these give the same results
    cacheable: bool = True  # False if it holds for one run alone, or has a secret that no file may have

    @property
    def needs(self) -> dict[str, Feature]:
        """The features that it takes, each by what it is for, in words that follow "cannot"."""
        image = self.image
        of_host = [mount.source for mount in self.mounts if not mount.stored]
        mounted = f"mount {', '.join(of_host)}" if self.sandbox.workspace else "run on the real folder"
        asked: list[tuple[object, str, Feature]] = [
            (of_host, mounted, "host_files"),
            (self.limits.memory_bytes, "limit `memory`", "limits"),
            (self.limits.cpus, "limit `cpus`", "limits"),
            (self.limits.pids, "limit `pids`", "pids"),
            (self.oci_runtime, "use an `oci_runtime`", "oci_runtime"),
            (image.base, "start from another `image`", "images"),
            (image.packages, "install `packages`", "images"),
            (image.kits, f"apply kits ({', '.join(kit.name for kit in image.kits)})", "images"),
            (image.extra, "build Dockerfile.extra", "images"),
            (image.node_version != Image().node_version, "choose a `node_version`", "node_version"),
            (image.certificates, "add `ca_certs`", "sidecars"),
            (self.net == "allowlist", "keep to an `allowlist` of hosts", "allowlist"),
            (self.net == "internet", "close private networks", "firewall"),
        ]
        needs = {what: feature for given, what, feature in asked if given}
        for sidecar in self.sidecars:
            needs |= dict.fromkeys(sidecar.needed_to, "nesting" if sidecar.nested else "sidecars")
        return needs

    @property
    def kit_references(self) -> list[str]:
        return [kit.reference for kit in self.image.kits]

    @property
    def for_store(self) -> tuple[str, str | None, list[str], list[str]]:
        """What the store is prepared from: the project's path, the workspace, the slices and the kits."""
        mounts = [*self.mounts, *(mount for sidecar in self.sidecars for mount in sidecar.mounts)]
        slices = [mount.source for mount in mounts if mount.stored]
        return self.sandbox.project.path, self.sandbox.workspace, slices, self.kit_references


def grants_more(old: Iterable[Mount], new: Iterable[Mount]) -> list[str]:
    """The targets where `old` lets a program see or change what `new` does not."""
    old, new = ([mount for mount in side if not mount.live] for side in (old, new))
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


def mask(target: str, *, folder: bool, live: bool = False) -> Mount:
    return Mount(EMPTY_FOLDER if folder else EMPTY_FILE, target, "hidden", live=live)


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
