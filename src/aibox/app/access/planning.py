"""Add to a plan what the user lets in and keeps out."""

from dataclasses import replace
from pathlib import PurePosixPath

from aibox.app.access import extras, hiding, places, shares
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.plan import Mount, Plan
from aibox.store import layout

MOST_MOUNTS = 1000


def with_access(context: Context, plan: Plan) -> Plan:
    settings, project = context.settings, plan.sandbox.project.path
    own = _project_parts(plan)
    added = extras.mounts(context, plan, own)
    credentials, looked_for = extras.credentials([*plan.mounts, *added])
    shared = shares.plan_shares(settings.share)
    inputs = [*plan.inputs, *looked_for]

    covers: list[Mount] = []
    if plan.sandbox.workspace:
        # Its snapshot leaves out what is hidden, and nothing in it reaches the real folder by itself.
        hiding.refuse_tracked(settings.hide, project, own)
    else:
        private = places.private(settings.private, project)
        for path in hiding.tracked_in([mount.target for mount in private], project, own):
            context.ui.warn(f"private: git tracks files in {path}, and inside they look deleted.")
        hidden = hiding.scan(settings.hide, project, own, skip=[mount.target for mount in private])
        read_only, missing = places.read_only(settings.read_only, project, own)
        for path in missing:
            context.ui.warn(f"read_only: {path} does not exist, so the sandbox can make it.")
        covers = _outermost([*private, *hidden.masks, *read_only])
        inputs += [*hidden.inputs, *missing, *(mount.target for mount in private)]

    given = [*plan.mounts, *added]
    mounts = (*given, *shared.mounts, *_pins([*covers, *credentials], given), *covers, *credentials)
    if len(mounts) > MOST_MOUNTS:
        raise AiboxError(
            f"the sandbox would need {len(mounts)} mounts, and {MOST_MOUNTS} is the most",
            "Nothing was run. Hide whole folders, not each file in them, or use `--copy`.",
        )
    return replace(
        plan,
        mounts=tuple({mount.target: mount for mount in mounts}.values()),  # of two at a target, the later
        env={**shared.env, **plan.env},
        fetched=shared.fetched,
        inputs=tuple(inputs),
    )


def _project_parts(plan: Plan) -> list[str]:
    """Where the project and its repository are. A workspace has copies of them at the same paths."""
    copied = f"{PurePosixPath(layout.home_of(plan.sandbox)).parent}/"
    return [
        mount.target
        for mount in plan.mounts
        if not mount.stored
        or (mount.source.startswith(copied) and mount.source != layout.home_of(plan.sandbox))
    ]


def _outermost(covers: list[Mount]) -> list[Mount]:
    """Nothing of the real folder shows below a mask or a private folder, and nothing may bring it back."""
    opaque = {mount.target for mount in covers if mount.mode != "ro"}
    return [
        mount
        for mount in covers
        if not opaque.intersection(map(str, PurePosixPath(mount.target).parents))
        and not (mount.mode == "ro" and mount.target in opaque)
    ]


def _pins(covers: list[Mount], given: list[Mount]) -> list[Mount]:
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
                pins[folder] = Mount(str(over.source / folder.relative_to(over.target)), str(folder), "rw")
    return list(pins.values())
