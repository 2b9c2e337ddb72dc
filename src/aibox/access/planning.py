"""Turn `mounts`, `share`, `hide`, `read_only` and `private` into a plan's mounts.

A cover is a mount over a part of another: a mask, a read-only path, a private folder or a shadow.
"""

import os
import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from aibox.access import dependencies, hide, shadows, tracked, tripwire
from aibox.access.ledger import Ledger, folder_of
from aibox.access.setup import Setup
from aibox.access.watched_files import Scope, find_repository
from aibox.config import patterns
from aibox.config.model import Share
from aibox.context import Context
from aibox.core import calls, inside, plan
from aibox.core.errors import AiboxError, Unsupported
from aibox.core.files import beneath, folder_beneath
from aibox.core.guard import Guard
from aibox.core.plan import MAX_MOUNTS, Mount, Plan, mask
from aibox.host import repository
from aibox.host.paths import ignores_case
from aibox.store import layout

# Whichever runtime is in use, each of these leads to the whole machine.
_ENGINE_PATHS = (
    "/var/run/docker.sock",
    "/run/docker.sock",
    "/run/containerd",
    "/run/podman",
    "/var/lib/docker",
)

_GITHUB_HELPER = "credential.https://github.com.helper"


def with_access(context: Context, plan: Plan) -> Plan:
    settings, project = context.settings, plan.sandbox.project.path
    own = _project_targets(plan)
    added = extra_mounts(context, plan, own)
    credentials, looked_for = credential_masks([*plan.mounts, *added])
    if "ssh" in settings.share and "host_files" not in context.runtime.features:
        raise Unsupported(
            f"the {context.runtime.name} runtime cannot share your SSH agent",
            "Nothing was run. Take `ssh` out of `--share` or the setting `share`. Push with `--share gh`, "
            "or from here after `aibox work apply NAME --branch BRANCH`.",
        )
    _require_one_name(credentials, "mounts", "In `mounts`, name only folders that do not hold that file.")
    shared = plan_shares(settings.share)
    inputs, checks = [*plan.inputs, *looked_for], plan.checks

    covers: list[Mount] = []
    automatic: list[Mount] = []
    if plan.sandbox.workspace:
        # Its snapshot leaves out what is hidden, and nothing in it reaches the real folder by itself.
        if settings.hide:
            tracked.refuse_matches(patterns.matcher(settings.hide), project, own)
    else:
        private = private_mounts(settings.private, project)
        for path in tracked.folders_with_files([mount.target for mount in private], project, own):
            context.ui.warn(f"private: git tracks files in {path}, and inside they look deleted.")
        unusable = dependencies.for_plan(context, replace(plan, mounts=(*plan.mounts, *added)))
        automatic = _private_by_itself(unusable.folders, context, own)
        private += automatic
        scan = hide.scan(settings.hide, project, own, skip=[mount.target for mount in private])
        masks = [mask(path, folder=folder, live=True) for path, folder in scan.hidden.items()]
        read_only, missing = read_only_mounts(settings.read_only, project, own)
        for path in missing:
            context.ui.warn(f"read_only: {path} does not exist, so the sandbox can make it.")
        for setting, closed in (("hide", masks), ("read_only", read_only)):
            _require_one_name(closed, setting, f"Use `--copy`, or take it out of the project or `{setting}`.")
        covers = _outermost([*private, *masks, *read_only])
        inputs += [*missing, *(mount.target for mount in private), *unusable.inputs]
        tripwire.catch_up(str(state := folder_of(context.folders.state, project)))
        covers += (held := _held(Scope.of(project, [*plan.mounts, *covers]), state))
        checks += ((calls.to(tripwire.is_current, str(state), scan.checks()), True),)
        shared.env |= _git_excludes(settings.hide, held, project)

    given = [*plan.mounts, *added]
    mounts = (*given, *shared.mounts, *_pin_parents([*covers, *credentials], given), *covers, *credentials)
    if len(mounts) > MAX_MOUNTS:
        raise AiboxError(
            f"the sandbox would need {len(mounts)} mounts, and {MAX_MOUNTS} is the most",
            "Nothing was run. Hide whole folders, not each file in them, or use `--copy`.",
        )
    return replace(
        plan,
        mounts=tuple({mount.target: mount for mount in mounts}.values()),  # the last at a target wins
        env={**dependencies.STORES, **shared.env, **plan.env},
        can_wait=tuple(mount.target for mount in automatic if mount in covers),
        fetched=shared.fetched,
        inputs=tuple(inputs),
        checks=checks,
    )


def _require_one_name(covers: list[Mount], setting: str, advice: str) -> None:
    """A mount is on one name. To a virtual machine's kernel, `.ENV` is another, and opens the real file."""
    if path := next((mount.target for mount in covers if ignores_case(mount.target)), None):
        raise AiboxError(
            f"{setting}: cannot protect {path}: its disk ignores case, so another spelling would reach it",
            f"Nothing was run. {advice} A case-sensitive volume works too.",
        )


def _held(scope: Scope, state: Path) -> list[Mount]:
    """The covers that keep a sandbox from the files which the host's tools run."""
    subfolders = Ledger(state, scope.project).load().record.subfolders
    return [*shadows.pointer_mounts(scope), *(one.mount for one in shadows.wanted(scope, state, subfolders))]


def _git_excludes(patterns: Sequence[str], held: list[Mount], project: str) -> dict[str, str]:
    """What the `git` wrapper has git ignore, as patterns from the top of the checkout."""
    top = str(found.top) if (found := find_repository(Path(project))) else project
    below = tracked.literal(project.removeprefix(top))
    # As in a .gitignore, a slash before its end makes a pattern count from the project.
    masks = (re.sub(r"^(!?)(?:/|(?=.+/.))", lambda start: f"{start[1]}{below}/", one) for one in patterns)
    paths = (mount.target for mount in held if beneath(mount.target, [top]) and "/.git/" not in mount.target)
    copies = (tracked.literal(path.removeprefix(top)) for path in paths)
    env = {"AIBOX_GIT_MASKS": "\n".join(masks), "AIBOX_GIT_SHADOWS": "\n".join(copies)}
    return {name: value for name, value in env.items() if value}


def _project_targets(plan: Plan) -> list[str]:
    """Where the project and its repository are. A workspace has copies of them at the same paths."""
    copied = f"{PurePosixPath(layout.home_of(plan.sandbox)).parent}/"
    return [
        mount.target
        for mount in plan.mounts
        if not mount.stored
        or (mount.source.startswith(copied) and mount.source != layout.home_of(plan.sandbox))
    ]


def _outermost(covers: list[Mount]) -> list[Mount]:
    """Drop the covers below a mask or a private folder: a read-only one would show the real files again."""
    opaque = {mount.target for mount in covers if mount.mode != "ro"}
    return [
        mount
        for mount in covers
        if not opaque.intersection(map(str, PurePosixPath(mount.target).parents))
        and not (mount.mode == "ro" and mount.target in opaque)
    ]


def _pin_parents(covers: list[Mount], given: list[Mount]) -> list[Mount]:
    """Mount each writable folder above a cover on itself, since a mount point cannot be renamed.

    Otherwise `mv .git old` would get around a read-only `.git/hooks`, and `mv config moved` would uncover
    `config/keys` at the next launch.
    """
    mounts = {mount.target: mount for mount in (*given, *covers)}
    pins = {}
    for cover in covers:
        over = None
        for folder in reversed(PurePosixPath(cover.target).parents):
            if str(folder) in mounts:
                over = mounts[str(folder)]
            elif over and over.mode == "rw" and not over.stored:
                source = str(over.source / folder.relative_to(over.target))
                pins[folder] = Mount(source, str(folder), "rw", live=cover.live)
    return list(pins.values())


def extra_mounts(context: Context, plan: Plan, own: list[str]) -> list[Mount]:
    """`own` are the project and its repository."""
    wanted = [
        Mount(os.path.realpath(path), os.path.abspath(path), "rw" if extra.write else "ro")
        for extra in context.settings.mounts
        for path in [os.path.expanduser(extra.path)]
    ]
    writable = [*own, *(path for one in wanted if one.mode == "rw" for path in (one.source, one.target))]
    guard = _guard_with_sockets(context.guard) if wanted else context.guard
    allowed = []
    for extra, mount in zip(context.settings.mounts, wanted, strict=True):
        holds_project = any(beneath(part, [mount.source, mount.target]) for part in own)
        objection = guard.objection(mount.target, mount.source) or _mount_objection(mount, own, writable)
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


def credential_masks(given: list[Mount]) -> tuple[list[Mount], list[str]]:
    """Masks for the toolchains' credentials that these mounts hold, and the paths that were looked for."""
    paths = [os.path.realpath(Path.home() / name) for name in plan.CREDENTIALS]
    shown = {path: targets for path in paths if (targets := plan.shown_at(path, given))}
    found = [
        mask(target, folder=os.path.isdir(path))
        for path, targets in shown.items()
        for target in targets
        if os.path.exists(path)
    ]
    return found, list(shown)


def _guard_with_sockets(guard: Guard) -> Guard:
    """A read-only mount does not stop a connection to a socket in it."""
    session = (os.environ.get(name, "") for name in ("SSH_AUTH_SOCK", "XDG_RUNTIME_DIR"))
    sockets = tuple(form for path in filter(None, session) for form in (path, os.path.realpath(path)))
    return replace(guard, own=(*guard.own, *_ENGINE_PATHS), secrets=(*guard.secrets, *sockets))


def _mount_objection(mount: Mount, own: list[str], writable: list[str]) -> str | None:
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


@dataclass
class Shared:
    mounts: list[Mount] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    fetched: tuple[str, ...] = ()


def plan_shares(names: Sequence[Share]) -> Shared:
    shared = Shared()
    if "gh" in names:
        shared.fetched = ("GH_TOKEN",)
        # The empty value turns off other helpers, which git would give the token to save.
        for number, helper in enumerate(("", f"{inside.BIN}/aibox-gh-credential")):
            shared.env |= {f"GIT_CONFIG_KEY_{number}": _GITHUB_HELPER, f"GIT_CONFIG_VALUE_{number}": helper}
        shared.env["GIT_CONFIG_COUNT"] = "2"
    if "ssh" in names:
        shared.mounts.append(Mount(_ssh_agent_socket(), inside.SSH_AGENT, "ro"))
        shared.env["SSH_AUTH_SOCK"] = inside.SSH_AGENT
    return shared


def _ssh_agent_socket() -> str:
    hint = 'Nothing was run. Start one, and add a key: eval "$(ssh-agent)" && ssh-add'
    if not (path := os.environ.get("SSH_AUTH_SOCK")):
        raise AiboxError("share: there is no SSH agent, since SSH_AUTH_SOCK is not set", hint)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(5)
            connection.connect(path)
    except OSError as error:
        raise AiboxError(f"share: no SSH agent answers at {path}", hint) from error
    return os.path.realpath(path)


def read_only_mounts(names: Sequence[str], project: str, own: list[str]) -> tuple[list[Mount], list[str]]:
    """The mounts, and the paths that do not exist. A mount over one of those would have to make it."""
    paths = [_without_links("read_only", _locate(name, project, own)) for name in names]
    present = [path for path in paths if os.path.exists(path)]
    mounts = [Mount(path, path, "ro", live=os.path.isfile(path)) for path in present]
    return mounts, [path for path in paths if path not in present]


def private_mounts(names: Sequence[str], project: str) -> list[Mount]:
    mounts = []
    for name in names:
        path = Path(_without_links("private", Path(project, name)))
        if blocker := next(
            (part for part in (path, *path.parents) if part.exists() and not part.is_dir()), None
        ):
            raise AiboxError(
                f"private: {blocker} is not a folder", "Nothing was run. To keep a file out, use `hide`."
            )
        # One flat name each, since no slice of the store may be inside another.
        mounts.append(
            Mount(f"{layout.private(project)}/{quote(name, safe='')}", str(path), "rw", stored=True)
        )
    return mounts


def _private_by_itself(names: list[str], context: Context, own: list[str]) -> list[Mount]:
    """Not what the settings already cover, nor what git tracks, which would look deleted."""
    settings, project = context.settings, context.project.path
    hidden = patterns.matcher(settings.hide)
    covered = [f"{project}/{name}".removesuffix("/.") for name in (*settings.private, *settings.read_only)]
    chosen = [name for name in names if not beneath(f"{project}/{name}", covered)]
    mounts = private_mounts([name for name in chosen if not hidden(name, True)], project)
    in_git = tracked.folders_with_files([mount.target for mount in mounts], project, own)
    return [mount for mount in mounts if mount.target not in in_git]


def make_mount_points(plan: Plan, state: Path) -> None:
    """A private folder needs a mount point in the project, and Docker would make it as root."""
    project = Path(plan.sandbox.project.path)
    if not plan.sandbox.workspace:
        tripwire.start(str(folder := folder_of(state, str(project))))
        for shadow in Setup.of(plan, (), ()).shadows(folder):
            shadow.make()
    for mount in plan.mounts:
        if mount.stored and beneath(mount.source, [layout.private(str(project))]):
            with folder_beneath(project, os.path.relpath(mount.target, project), make=True):
                pass


def _locate(name: str, project: str, own: list[str]) -> Path:
    """In a linked worktree or a subfolder, `.git/hooks` means the repository's."""
    if Path(name).is_relative_to(".git") and not os.path.isdir(f"{project}/.git"):
        with suppress(repository.Unconfirmed):
            if (found := repository.find(Path(project))) and beneath(str(found.common), own):
                return found.common / Path(name).relative_to(".git")
    return Path(project, name)


def _without_links(setting: str, path: Path) -> str:
    """A sandbox can point a link anywhere, and the mount would follow it on the host."""
    if link := next(filter(os.path.islink, (path, *path.parents)), None):
        raise AiboxError(
            f"{setting}: {link} is a link, which the sandbox could replace",
            f"Nothing was run. In `{setting}`, name the real path in the project, or else remove the link.",
        )
    return str(path)
