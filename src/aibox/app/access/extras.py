"""`mounts`: more of the host's folders, each at its own path."""

import os
from dataclasses import replace
from pathlib import Path

from aibox.context import Context
from aibox.core import plan
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.guard import Guard
from aibox.core.plan import Mount, Plan

# Whichever runtime is in use, each of these leads to the whole machine.
_ENGINES = ("/var/run/docker.sock", "/run/docker.sock", "/run/containerd", "/run/podman", "/var/lib/docker")


def mounts(context: Context, plan: Plan, own: list[str]) -> list[Mount]:
    """`own` are the project and its repository."""
    wanted = [
        Mount(os.path.realpath(path), os.path.abspath(path), "rw" if extra.write else "ro")
        for extra in context.settings.mounts
        for path in [os.path.expanduser(extra.path)]
    ]
    writable = [*own, *(path for one in wanted if one.mode == "rw" for path in (one.source, one.target))]
    guard = _wary(context.guard) if wanted else context.guard
    allowed = []
    for extra, mount in zip(context.settings.mounts, wanted, strict=True):
        holds_project = any(beneath(part, [mount.source, mount.target]) for part in own)
        objection = guard.objection(mount.target, mount.source) or _objection(mount, own, writable)
        if not objection and holds_project and plan.sandbox.workspace:
            objection = "it holds the real project, which a copy must not see"
        if objection:
            raise AiboxError(
                f"mounts: {extra.path} cannot be mounted: {objection}",
                "Nothing was run. Change `mounts` with `aibox config edit`.",
            )
        # Under a second name, the project would show without its masks.
        allowed.append(replace(mount, target=mount.source) if holds_project else mount)
    return allowed


def credentials(given: list[Mount]) -> tuple[list[Mount], list[str]]:
    """Masks for the toolchains' credentials that these mounts hold, and the paths that were looked for."""
    paths = [os.path.realpath(Path.home() / name) for name in plan.CREDENTIALS]
    shown = {path: targets for path in paths if (targets := plan.shown_at(path, given))}
    found = [
        plan.mask(target, folder=os.path.isdir(path))
        for path, targets in shown.items()
        for target in targets
        if os.path.exists(path)
    ]
    return found, list(shown)


def _wary(guard: Guard) -> Guard:
    """A read-only mount does not stop a connection to a socket in it."""
    session = (os.environ.get(name, "") for name in ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"))
    sockets = tuple(form for path in filter(None, session) for form in (path, os.path.realpath(path)))
    return replace(guard, own=(*guard.own, *_ENGINES), secrets=(*guard.secrets, *sockets))


def _objection(mount: Mount, own: list[str], writable: list[str]) -> str | None:
    if not os.path.exists(mount.source):
        return "it does not exist"
    if not (os.path.isdir(mount.source) or os.path.isfile(mount.source)):
        return "it is neither a folder nor a file"
    for path in (Path(mount.target), *Path(mount.target).parents):
        if path.is_symlink() and beneath(os.path.realpath(path.parent), writable):
            return f"{path} is a link that the sandbox could change. Name {mount.source} itself"
    if beneath(mount.source, own):
        return "it is a part of the project. To protect it, use `read_only`"
    return None
