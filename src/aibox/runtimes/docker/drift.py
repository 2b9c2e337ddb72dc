"""How a container differs from its plan."""

import json
import os
import os.path
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aibox.core import mounts as mount_table
from aibox.core.errors import AiboxError, Gone
from aibox.core.files import beneath, write_whole
from aibox.core.plan import Plan, covers
from aibox.host import file_identity
from aibox.host.launch_cache import identity
from aibox.runtimes import entry, protocol
from aibox.runtimes.docker.container import Container, spelled
from aibox.runtimes.docker.engine import Engine
from aibox.runtimes.docker.live import may_have_lapsed
from aibox.runtimes.docker.networks import Networks


@dataclass(frozen=True)
class Drift:
    image: bool  # the planned image is another one
    recreate: bool  # its image, owner, kernel, init or mounts differ
    restart: bool  # a mounted file or folder was replaced on the host
    rewire: bool  # it is on another network
    only_live: bool  # all that differs is mounts that the watcher keeps up to date
    objections: tuple[str, ...]  # what it grants beyond the plan, so that no new program may start in it

    def __bool__(self) -> bool:
        return self.recreate or self.restart or self.rewire


def measure(container: Container, plan: Plan, image: str | None, networks: Networks, record: Path) -> Drift:
    """`image` is the planned image's id, if it is built. `record` is the file that `note_start` wrote."""
    replaced = _replaced(container, record) if container.running else []
    objections = protocol.objections(container.mounts, networks.kind_of(container), replaced or [], plan)
    if other_owner := container.labels.get("aibox.owner") != owner():
        objections.append("it was made for another user")
    if (other_kernel := container.oci_runtime != plan.oci_runtime) and plan.oci_runtime:
        objections.append(f"it does not run under {plan.oci_runtime}")
    outdated = container.labels["aibox.image"] != image
    stale = outdated or other_kernel or container.has_engines_init
    rewire = container.networks != (networks.name(plan.sandbox, plan.net),)
    same_mounts = all(one.live for one in {*container.mounts} ^ {*plan.mounts})
    return Drift(
        image=outdated,
        recreate=stale or other_owner or container.mounts != plan.mounts,
        restart=replaced != [],
        rewire=rewire,
        only_live=same_mounts and not (stale or objections or replaced != [] or rewire),
        objections=tuple(objections),
    )


def owner() -> str:
    return f"{os.getuid()}:{os.getgid()}"


def mounted(container: Container) -> dict[str, str]:
    """Which file or folder is behind each host path that is mounted or masked."""
    paths = (one.source for one in container.mounts if not (one.stored or one.live) and one.mode != "hidden")
    return {path: str(identity(path)) for path in paths} | file_identity.identities(container.mounts)


def note_start(record: Path, identities: dict[str, str]) -> None:
    """A mount follows the file, not its name, so only a restart picks up one that was replaced."""
    write_whole(record, json.dumps(identities).encode())


def _replaced(container: Container, record: Path) -> list[str] | None:
    """The mounted paths that were replaced since the start, or None if there is no record of that."""
    try:
        known = json.loads(record.read_bytes())
    except (OSError, ValueError):
        return None
    return [path for path, now in mounted(container).items() if known.get(path) != now]


def require_nested_mounts(engine: Engine, container: Container, plan: Plan) -> None:
    """Some versions of Docker Desktop silently drop a mount inside another, and uncover the real files."""
    mounts = {*plan.mounts} & {*container.mounts}
    lapsed = [
        one.target
        for one in mounts
        if one.live and container.running and may_have_lapsed(one, container.since)
    ]
    # One whose target is behind a link shows under another name.
    wanted = [path for path in covers(mounts) if os.path.realpath(path) == path and not beneath(path, lapsed)]
    if not (wanted and (present := _mount_points(engine, container))):
        return  # then nothing runs in it anyway
    if missing := [target for target in wanted if Path(spelled(target)) not in present]:
        raise AiboxError(
            f"the engine has dropped the mount that protects {missing[0]}",
            "Nothing was run. Try again after `aibox stop`. If it recurs, update Docker or use --copy.",
        )


def _mount_points(engine: Engine, container: Container) -> set[Path]:
    """Where the engine shares this kernel, that takes no exec. Its /etc/hostname tells whose table it is."""
    table = b""
    if not container.oci_runtime and (found := engine.get(f"/containers/{container.id}/json")):
        with suppress(OSError):
            table = Path(f"/proc/{found['State']['Pid']}/mountinfo").read_bytes()
    if engine.endpoint.machine.remote or f"/{container.id}/hostname /etc/hostname ".encode() not in table:
        table = b""
        with suppress(Gone):
            code, listed, _ = entry.call(container.entrance(engine), ["/bin/cat", "/proc/self/mountinfo"])
            table = b"" if code else listed
    try:
        return {*mount_table.parse(table)}
    except (ValueError, IndexError):  # the sandbox has replaced its `cat`
        return {Path("/")}
