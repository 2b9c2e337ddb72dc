"""A sandbox's nested sidecar as a container, made after each start of the sandbox and removed at its stop.

It has no added capability, but /proc is unmasked, or no container could mount its own. Root could write the
kernel's settings there. So no id of its user namespace is root's, and the sandbox cannot see its processes.
"""

import json
from collections.abc import Iterable

from aibox.config.folders import Folders
from aibox.core import inside
from aibox.core.errors import Unsupported
from aibox.core.files import beneath, write_whole
from aibox.core.plan import Mount, Nested, Plan, Sidecar
from aibox.host.file_identity import folder_identity
from aibox.runtimes.docker import activity, container, limits, live, toolbox
from aibox.runtimes.docker.container import Container, spelled
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.images import Images
from aibox.runtimes.docker.toolbox import Toolbox

STOP_TIMEOUT_S = 30
_DEFAULT_FILTER = "/seccomp.json"  # in its image
_NESTING_CALLS = ("clone", "unshare", "setns", "mount", "umount2", "pivot_root", "sethostname", "keyctl")


class NestedSidecars:
    def __init__(self, engine: Engine, builder: Images, tools: Toolbox, folders: Folders) -> None:
        self._engine, self._builder, self._toolbox, self._folders = engine, builder, tools, folders

    def current(self, box: Container, plan: Plan) -> Container | None:
        """The one that was made for this run of the sandbox, with the plan's limits."""
        found = find(self._engine, box.sandbox.container(self._engine.namespace))
        if not (found and found.running and found.labels["aibox.beside"] == f"{box.id} {box.started}"):
            return None
        if found.status == "paused":
            self._engine.unpause(found.id, live.COVERING_S)
        own = limits.for_each(self._engine.info, plan, box.mounts)
        limits.update(self._engine, found.id, found.limits, own)
        return found

    def config(self, sidecar: Sidecar, nested: Nested, box: Container, plan: Plan) -> Json:
        image, (uid, gid) = self._builder.ensure(nested.recipe), container.user(self._engine)
        user = (uid, gid) if uid else (inside.NESTED_ROOT,) * 2
        volume, links = self._engine.volume, self._folders.state / "links"
        mounts = {one.target: one for one in (*shared_mounts(plan.mounts, sidecar), *sidecar.mounts)}
        specs = (container.mount_spec(one, volume, links) for one in mounts.values())
        closed = {one.target: folder_identity(one.source) for one in sidecar.mounts if not one.stored}
        env = {**sidecar.env, "AIBOX_GUEST": self._toolbox.guest}
        labels = {"aibox.beside": f"{box.id} {box.started}", live.CLOSED: json.dumps(closed)}
        return {
            "Image": image,
            "Entrypoint": [self._toolbox.guest, *sidecar.command[1:], *map(str, user)],
            "User": "0",
            "WorkingDir": "/",
            "Env": [f"{name}={value}" for name, value in env.items()],
            "Labels": self._engine.labels(activity.NESTED) | labels,
            "HostConfig": {
                "Init": True,
                "NetworkMode": f"container:{box.id}",
                "Mounts": [toolbox.MOUNT, *specs],
                "DeviceCgroupRules": ["c 10:200 rwm"],  # tun, for a network in user space
                "CapDrop": ["NET_RAW"],
                # Docker's AppArmor profile forbids `mount`, even in a user namespace.
                "SecurityOpt": ["label=disable", "apparmor=unconfined", f"seccomp={self._filter(image)}"],
                "MaskedPaths": [],
                "ReadonlyPaths": [],
                "LogConfig": {"Type": "json-file", "Config": {"max-size": "1m"}},
                **limits.host_config(self._engine.info, limits.for_each(self._engine.info, plan, box.mounts)),
            },
        }

    def shift(self, sidecar: Sidecar, plan: Plan, made: Container) -> None:
        """For root, have its files show as those of the id that stands in for it."""
        if container.user(self._engine)[0]:
            return
        shown = (*shared_mounts(plan.mounts, sidecar), *(it for it in sidecar.mounts if not it.stored))
        targets = sorted({spelled(one.target) for one in shown})
        tops = [target for target in targets if not beneath(target, {*targets} - {target})]
        argv = [
            self._toolbox.guest,
            "cover.shift",
            "1",
            str(inside.NESTED_ROOT),
            str(inside.NESTED_IDS),
            *tops,
        ]
        config = self._engine.helper(made.image, argv, [toolbox.MOUNT])
        config["HostConfig"] |= live.rights(made.id, "SETFCAP", "SETGID", "SETUID")
        self._engine.output(
            config,
            "for root, containers inside a sandbox need ID-mapped mounts, and this file system has none",
            "Nothing was run. Run aibox as another user, or on a copy with --workspace NAME. "
            "To go on without the engine: --kit none",
        )

    def _filter(self, image: str) -> str:
        """Docker's default filter of system calls, and what a user namespace takes."""
        cached = self._folders.cache / "seccomp" / image.rpartition(":")[2]
        if not cached.exists():
            config = self._engine.helper(image, ["cat", _DEFAULT_FILTER], [])
            write_whole(cached, self._engine.output(config, f"cannot read {_DEFAULT_FILTER}"))
        profile = json.loads(cached.read_bytes())
        profile["syscalls"].append({"names": _NESTING_CALLS, "action": "SCMP_ACT_ALLOW"})
        return json.dumps(profile)


def require(engine: Engine, plan: Plan) -> None:
    if not (wanted := [what for what, feature in plan.needs.items() if feature == "nesting"]):
        return
    or_skip = "Or go on without it: --kit none"
    if plan.oci_runtime:
        raise Unsupported(
            f"a sandbox with an `oci_runtime` cannot {wanted[0]}: its containers would run outside that",
            f"Nothing was run. Run `aibox config unset oci_runtime`. {or_skip}",
        )
    if container.is_rootless(engine):
        raise Unsupported(
            f"a sandbox on a rootless engine cannot {wanted[0]}",
            f"Nothing was run. Use an engine that runs as root, with --context. {or_skip}",
        )


def shared_mounts(mounts: Iterable[Mount], sidecar: Sidecar) -> list[Mount]:
    """Those of a sandbox's mounts that the sidecar has too: the user's files, and none of aibox's."""
    mounts, own = list(mounts), [one.target for one in sidecar.mounts]
    targets = {one.target for one in mounts}

    def could_misplace(mount: Mount) -> bool:
        """With a link in this slice, the sandbox would choose where a mount inside it lands."""
        inner = (target for target in targets - {mount.target} if beneath(target, [mount.target]))
        return mount.stored and mount.mode == "rw" and any(inner)

    return [
        mount
        for mount in mounts
        if not beneath(mount.target, ["/.aibox"])
        and (mount.mode == "hidden" or not beneath(mount.target, own))
        and not could_misplace(mount)
    ]


def find(engine: Engine, sandbox: str) -> Container | None:
    """By the name of its sandbox's container."""
    return Container.find(engine, sandbox + activity.SUFFIX, activity.NESTED)


def unfinished(sandbox: str) -> str:
    return f"{sandbox}{activity.SUFFIX}.new"


def remove(engine: Engine, sandbox: str) -> None:
    for name in (sandbox + activity.SUFFIX, unfinished(sandbox)):
        if found := Container.find(engine, name, activity.NESTED):
            engine.end(found.id, STOP_TIMEOUT_S)
