"""Make a workspace on its first use."""

import os
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from aibox.context import Context
from aibox.core.names import Sandbox
from aibox.core.plan import Plan
from aibox.core.text import one_line, plural, size
from aibox.core.ui import Ui
from aibox.store import layout
from aibox.store.client import Store, Wiring
from aibox.workspaces import expiry, mounts
from aibox.workspaces.inside import lifecycle
from aibox.workspaces.inside import snapshot as jobs
from aibox.workspaces.mounts import files_of, scratch_of
from aibox.workspaces.snapshot import Snapshot, global_ignore_rules


def provide(context: Context, plan: Plan) -> Plan:
    """See that the plan's workspace exists. It keeps the parts that it was made with."""
    sandbox, store = plan.sandbox, context.runtime.store
    path, name = sandbox.project.path, sandbox.workspace
    if not name:
        return plan
    expiry.cancel(context, sandbox)  # a copy that is used again stays
    made = None if context.options.copy else store.call(jobs.look, path, name)
    if made is None:
        snapshot = mounts.snapshot(context, path)
        owner, mounted = context.runtime.owner(), [mount.target for mount in plan.mounts]
        made = send_snapshot(store, context.ui, sandbox, snapshot, global_ignore_rules(), owner, mounted)
        _mention_namesake(context, name)
    elif context.settings.hide:
        mounts.refuse_hidden(context, name, store.call(jobs.files, path, name))
    if context.options.copy and context.options.detach:
        context.ui.say(f"It runs in the copy {name}. To reach that, add --workspace {name}")

    files = files_of(sandbox, made.parts)
    own = f"{layout.sandbox(path, name)}/"
    others = [
        mount
        for mount in plan.mounts
        if mount.source == layout.home_of(sandbox) or not mount.source.startswith(own)
    ]
    scratch = scratch_of(sandbox, made.scratch, others)
    env = {**plan.env, **files.env, **scratch.env}
    return replace(plan, mounts=(*scratch.mounts, *files.mounts, *others), env=env)


def _mention_namesake(context: Context, name: str) -> None:
    """A mistyped name makes a new workspace, which must not pass for the one that was meant."""
    if not context.options.copy and (nearest := get_close_matches(name, expiry.in_project(context), 1, 0.7)):
        context.ui.say(f"Made the new workspace {name}. There is also {nearest[0]}.")


def send_snapshot(
    store: Store,
    ui: Ui,
    sandbox: Sandbox,
    snapshot: Snapshot,
    excludes: str,
    owner: tuple[int, int],
    mounted: Sequence[str] = (),
) -> jobs.Made:
    parts = {part: str(place) for part, place in snapshot.parts.items()}
    path = sandbox.project.path
    with ui.step(f"Copying {os.path.basename(path)}") as step:
        wiring = Wiring(feed=lambda pipe: snapshot.send(pipe, step.progress))
        made = store.stream(
            wiring,
            jobs.make,
            path,
            str(sandbox.workspace),
            parts,
            snapshot.private,
            excludes,
            [*owner],
            [*mounted],
        )
    if unreadable := snapshot.unreadable:
        shown = ", ".join(map(one_line, unreadable[:3])) + ", ..." * (len(unreadable) > 3)
        ui.warn(f"the copy lacks {plural(len(unreadable), 'path')} that you cannot read: {shown}")
    if made.unseeded:
        shown = ", ".join(f"~/{one_line(name)}" for name in made.unseeded)
        ui.say(f"The copy's home starts without {shown}: over {size(lifecycle.MAX_FOLDER_BYTES)}.")
    return made
