"""A sandbox's container: how one is made from a Plan, and what one that exists was made from."""

import json
import os
import shlex
import sys
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.names import Project, Sandbox, hash6
from aibox.core.plan import EMPTY_FOLDER, Limits, Mount, Plan
from aibox.runtimes.docker import images, limits, oci_runtime, toolbox
from aibox.runtimes.docker.any_image import System
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.failures import EngineError
from aibox.runtimes.entry import Entrance
from aibox.store import layout
from aibox.store.inside.projects import label_candidates

COMPARE = "compare"  # has the entrypoint exit with the code of aibox-unchanged. Older containers lack it

# No socket of macOS reaches the engine's virtual machine, which offers the user's agent here instead.
_FORWARDED_AGENT = "/run/host-services/ssh-auth.sock"


@dataclass(frozen=True)
class Container:
    id: str
    status: str
    created: str
    started: str
    labels: dict[str, str]
    networks: tuple[str, ...]
    limits: Limits
    image: str
    has_engines_init: bool

    @classmethod
    def find(cls, engine: Engine, name: str, role: str = "sandbox") -> Self | None:
        """None also if the name belongs to a container of another role, or to someone else's."""
        found = engine.get(f"/containers/{name}/json")
        if not found or (found["Config"]["Labels"] or {}).get("aibox.role") != role:
            return None
        return cls(
            found["Id"],
            found["State"]["Status"],
            found["Created"],
            found["State"]["StartedAt"],
            found["Config"]["Labels"],
            tuple(found["NetworkSettings"]["Networks"] or ()),
            limits.of(found["HostConfig"]),
            found["Image"],
            bool(found["HostConfig"].get("Init")),
        )

    @classmethod
    def of(cls, engine: Engine, sandbox: Sandbox) -> Self | None:
        found = cls.find(engine, sandbox.container(engine.namespace))
        if found and found.sandbox != sandbox:
            raise AiboxError(
                f"{sandbox.project.path} has the same name and short hash as {found.sandbox.project.path}",
                "Nothing was changed. Rename one of the two folders.",
            )
        return found

    @classmethod
    def require(cls, engine: Engine, name: str, role: str = "sandbox") -> Self:
        """One that was there a moment ago."""
        if not (found := cls.find(engine, name, role)):
            raise AiboxError(f"the {role}'s container was removed just now", "Run the command again.")
        return found

    def entrance(self, engine: Engine, folder: str = "") -> Entrance:
        """Programs start in `folder`, or else in the project."""
        at, folder = engine.endpoint, folder or spelled(self.sandbox.project.path)
        return "docker", at.socket, at.context, self.id, self.labels["aibox.user"], folder

    @property
    def running(self) -> bool:
        return self.status in ("running", "paused")

    @property
    def since(self) -> datetime:
        return datetime.fromisoformat(self.started)

    @property
    def sandbox(self) -> Sandbox:
        return sandbox_of(self.labels)

    @property
    def oci_runtime(self) -> str:
        return self.labels.get(oci_runtime.LABEL, "")

    @property
    def mounts(self) -> tuple[Mount, ...]:
        return tuple(Mount(*fields) for fields in json.loads(self.labels["aibox.mounts"]))


def any_sandbox_runs(engine: Engine) -> bool:
    """The engine's list lags behind a stop, so each sandbox on it is inspected."""
    found = (Container.find(engine, item["Id"]) for item in engine.containers("sandbox"))
    return any(one and one.running for one in found)


def sandbox_of(labels: dict[str, str]) -> Sandbox:
    return Sandbox(Project(json.loads(labels["aibox.project"])), labels.get("aibox.workspace") or None)


def spelled(path: str) -> str:
    """A path as the engine's JSON can carry it: bytes that are not UTF-8 are written out."""
    return os.fsencode(path).decode(errors="backslashreplace")


def create(engine: Engine, plan: Plan, image: str, network: str, links: Path, labels: dict[str, str]) -> None:
    """`links` is a host folder for links to paths that are not UTF-8, and so cannot be sent."""
    sandbox, (uid, gid) = plan.sandbox, user(engine)
    of_image = (engine.get(f"/images/{image}/json") or {}).get("Config", {}).get("Labels") or {}
    shell = of_image.get("aibox.shell", "/bin/sh")
    labels = (
        labels
        | engine.labels("sandbox")
        | {
            "aibox.slug": sandbox.project.slug,
            "aibox.path": spelled(sandbox.project.path),
            "aibox.project": json.dumps(sandbox.project.path),
            "aibox.workspace": sandbox.workspace or "",
            "aibox.layout": str(layout.VERSION),
            "aibox.user": f"{uid}:{gid}",
            "aibox.shell": shell,
            oci_runtime.LABEL: plan.oci_runtime,
            "aibox.mounts": json.dumps([astuple(mount) for mount in plan.mounts]),
        }
    )
    # Of two at one target, the later counts. The Mounts API takes any folder name, unlike a `-v` string.
    mounts = {mount.target: mount_spec(mount, engine.volume, links) for mount in plan.mounts}
    aliases = [] if network == "none" else [f"{labels['aibox.host']}.{inside.ALIAS_DOMAIN}"]
    entrypoint = f"{toolbox.current(engine.namespace)}/bin/aibox-start"
    config = {
        "Image": image,
        "Hostname": next(label_candidates(os.path.basename(sandbox.project.path), sandbox.project.hash6)),
        "User": "0",
        "WorkingDir": "/",
        "Entrypoint": [entrypoint, str(uid), str(gid), COMPARE],
        "Env": [f"{inside.OWN_KERNEL}=1"] if plan.oci_runtime else [],
        "StopSignal": "SIGTERM",  # the entrypoint, as the init, would ignore an image's own
        "Labels": labels,
        "NetworkingConfig": {"EndpointsConfig": {network: {"Aliases": aliases}}},
        "HostConfig": {
            "Init": False,  # Docker's wakes every second, so the watcher could never see the sandbox sleep
            "GroupAdd": System.of(of_image).groups,
            "Runtime": plan.oci_runtime,
            "NetworkMode": network,
            "ExtraHosts": [images.HOST_ENTRY],
            "Mounts": [toolbox.MOUNT, *mounts.values()],
            "Tmpfs": {inside.RUN: "mode=1777,exec"},  # the user's git hooks are there
            "ShmSize": 2**31,
            "CapDrop": ["NET_RAW"],
            # Under SELinux the project would be unreadable, and relabelling it would change the user's files.
            "SecurityOpt": ["label=disable"],
            **limits.host_config(engine.info, limits.for_each(engine.info, plan, plan.mounts)),
        },
    }
    name = sandbox.container(engine.namespace)
    try:
        engine.create(name, config)
    except EngineError as error:
        if error.status != 409:
            raise
        raise AiboxError(
            f"the sandbox's name is taken by a container that this aibox did not make: {name}",
            "Nothing was run. Rename that container, or delete it: "
            + shlex.join([*engine.endpoint.client, "rm", "--force", name]),
        ) from error


def user(engine: Engine) -> tuple[int, int]:
    """The ids inside that own the user's files. A rootless engine shows them as root's."""
    return (0, 0) if is_rootless(engine) else (os.getuid(), os.getgid())


def is_rootless(engine: Engine) -> bool:
    return any("name=rootless" in option for option in engine.info.get("SecurityOptions") or [])


def mount_spec(mount: Mount, volume: str, links: Path) -> Json:
    mount = substitute(mount, links)
    place = {"Target": spelled(mount.target), "ReadOnly": mount.mode != "rw"}
    if mount.stored:
        options = {"Subpath": mount.source, "NoCopy": True}
        return place | {"Type": "volume", "Source": volume, "VolumeOptions": options}
    source = mount.source
    if spelled(source) != source:
        link = links / hash6(source)
        links.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(source)
        source = str(link)
    return place | {"Type": "bind", "Source": source}


def is_forwarded(mount: Mount) -> bool:
    return mount.target == inside.SSH_AGENT and sys.platform == "darwin"


def substitute(mount: Mount, folder: Path) -> Mount:
    """`folder` is a host folder of aibox's own, for the empty file and folder that masks are made of."""
    if is_forwarded(mount):
        return Mount(_FORWARDED_AGENT, mount.target, "rw")  # it is root's, so aibox-start opens it up
    if mount.mode != "hidden":
        return mount
    folder.mkdir(parents=True, exist_ok=True)
    if mount.source == EMPTY_FOLDER:
        (empty := folder / "empty-folder").mkdir(exist_ok=True)
    else:
        (empty := folder / "empty-file").touch()
    return Mount(str(empty), mount.target, "ro")
