"""A launch from a subfolder into the sandbox of its whole repository."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from aibox.access import hide
from aibox.access.ledger import Ledger, folder_of
from aibox.config import closed, whole_repository
from aibox.config.model import Settings, Values, checked
from aibox.config.whole_repository import KEY, below
from aibox.context import Context
from aibox.core.calls import Check
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.names import Project, Sandbox
from aibox.core.plan import NETS
from aibox.host import launch_cache
from aibox.host.paths import resolved
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance
from aibox.runtimes.protocol import Started


@dataclass
class Reviewed:
    """What the result of `review` depends on, for the launch cache."""

    inputs: list[str] = field(default_factory=list)
    checks: tuple[Check, ...] = ()


def review(context: Context) -> Reviewed:
    """Refuse a sandbox that allows more than the subfolder's own would."""
    top, folder = context.project.path, context.start_folder
    if folder == top:
        return Reviewed()
    way, local = below(top, folder), context.folder_config
    own: Values = {}
    origins = dict(local.origins)
    for name in sorted((name for name in local.tables if resolved(name) in way), key=resolved):
        own |= local.tables[name]
        origins |= dict.fromkeys(local.tables[name], f'[projects."{name}"]')
    inputs = [*local.inputs, *(f"{step}/.git" for step in way)]
    inputs += [str(whole_repository.pin_file(context.folders, Project(step))) for step in way]

    reviewed = Reviewed(inputs)
    lost = list(_wider(context.settings, local.settings, own))
    lost += ["read_only"] * _writes_more(context, inputs) + ["hide"] * _shows_more(context, reviewed)
    if lost:
        raise AiboxError(
            f"with {KEY}, this folder would lose its "
            + " and ".join(f"`{key}` (from {origins[key]})" for key in lost),
            f"Nothing was run. Narrow {top} as much, with paths that count from there, or keep this folder's "
            f"own sandbox: aibox -C {shlex.quote(folder)} config set --project {KEY} false"
            + f"\nTo open its network instead: aibox --net {context.settings.net} create"
            * bool(local.closed),
        )
    if unused := [f"`{key}`" for key in own if key != KEY]:
        context.ui.warn(f"this is the sandbox of {top}, so this folder's {', '.join(unused)} does not apply.")
    return reviewed


def note_launch(context: Context, started: Started, reviewed: Reviewed) -> None:
    top, folder = context.project.path, context.start_folder
    if folder == top:
        return
    if context.config.opens and not context.sandbox.workspace:
        closed.forget(context.folders, Sandbox(Project(folder)))
    if not started.settled:
        _require_start_folder(started.entrance, folder)
    if not context.sandbox.workspace:
        with Ledger(folder_of(context.folders.state, top), top).open() as ledger:
            ledger.widen(ledger.scope, subfolder=os.path.relpath(folder, top))
    if any(found.sandbox.project.path == folder for found in context.runtime.find()):
        context.ui.say(
            f"This is the sandbox of {top}. This folder's own, with its conversations and workspaces, is "
            "still there. To reach it, set AIBOX_WHOLE_REPOSITORY=false."
        )
    if not context.options.copy:
        launch_cache.save_referral(
            folder, top, context.options, reviewed.inputs, reviewed.checks, context.began
        )


def _require_start_folder(entrance: Entrance, folder: str) -> None:
    """A sandbox that an older aibox made would run the program at the top."""
    line = f'[ -z "${entry.START_FOLDER}" ] || echo ignored'
    if entry.call(entrance, ["sh", "-c", line], {entry.START_FOLDER: folder})[1]:
        raise AiboxError(
            "the running sandbox is from an older aibox, and cannot start a program in a subfolder",
            "Nothing was run. After `aibox stop`, the next run renews it.",
        )


def _wider(shared: Settings, local: Settings, own: Values) -> Iterator[str]:
    """`own` is what the tables below the top say. With none, a subfolder has no grants to compare."""
    wider = {
        "net": NETS.index(shared.net) > NETS.index(local.net),
        "inject_keys": local.inject_keys and not shared.inject_keys,
        "logins": set(shared.logins) - set(local.logins),
        "connectors": shared.connectors and not local.connectors,
        "deny_hosts": set(local.deny_hosts) - set(shared.deny_hosts),
    }
    for key in own.keys() & {"allow_hosts", "host_ports", "share", "mounts"}:
        wider[key] = set(getattr(shared, key)) - set(checked(own)[key])
    return (key for key, more in wider.items() if more)


def _writes_more(context: Context, inputs: list[str]) -> bool:
    top, folder = context.project.path, context.start_folder
    shared = [os.path.normpath(f"{top}/{name}") for name in context.settings.read_only]
    local = [
        os.path.normpath(f"{top if beneath(name, ['.git']) else folder}/{name}")
        for name in context.folder_config.settings.read_only
    ]
    inputs += (open_to_change := [path for path in local if not beneath(path, shared)])
    return any(map(os.path.lexists, open_to_change))


def _shows_more(context: Context, reviewed: Reviewed) -> bool:
    """By what they match, since a pattern with a slash means one thing here and another at the top."""
    top, folder = context.project.path, context.start_folder
    shared, local = context.settings.hide, context.folder_config.settings.hide
    if local == shared and not any("/" in pattern.rstrip("/ ") for pattern in local):
        return False
    private = [f"{top}/{name}" for name in context.settings.private]
    wanted = hide.scan(local, folder, [top], private)
    reviewed.checks += wanted.checks()
    hidden = hide.scan(shared if wanted.hidden else (), top, [top], private).hidden
    return not all(beneath(path, hidden) for path in wanted.hidden)
