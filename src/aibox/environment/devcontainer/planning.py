"""What a dev container adds to a Plan, and the user's approval of it.

definition.py and recipe.py are slow to import, so they are loaded only for a project that has one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from aibox.config import change, patterns
from aibox.context import Context
from aibox.core.errors import AiboxError, Declined, Unsupported
from aibox.core.files import beneath
from aibox.core.plan import Plan, Recipe
from aibox.core.text import listed, one_line
from aibox.core.ui import Offer
from aibox.environment.devcontainer import approval
from aibox.environment.devcontainer.inside import start
from aibox.environment.devcontainer.snapshot import Snapshot
from aibox.environment.engine import with_engine
from aibox.host.paths import folded

if TYPE_CHECKING:
    from aibox.environment.devcontainer.definition import Definition
    from aibox.environment.devcontainer.recipe import Prepared

_PLACES = (".devcontainer/devcontainer.json", ".devcontainer.json", ".devcontainer/*/devcontainer.json")
START = start.VARIABLE


def with_devcontainer(context: Context, plan: Plan) -> Plan:
    """Changes nothing. A dev container that is new or has changed gets its image only from `provide`."""
    if not context.settings.devcontainer:
        return plan
    snapshot = _snapshot(context, plan)
    if not (found := _read(context, snapshot)):
        note = f"{plan.sandbox.project.name} has no devcontainer.json, and so no dev container."
        return replace(plan, inputs=(*plan.inputs, *snapshot.inputs), notes=(*plan.notes, note))
    if "images" not in context.runtime.features:
        raise Unsupported(
            f"the {context.runtime.name} runtime cannot use a dev container",
            "Nothing was run. It needs Docker. To go without: aibox config set --project devcontainer false",
        )
    if context.settings.image:
        raise AiboxError(
            "both `image` and `devcontainer` are set",
            """Nothing was run. Choose one, as in: aibox config set --project image ''""",
        )
    from aibox.environment.devcontainer import recipe

    plan = with_engine(context, plan) if found.needs_engine else plan
    prepared = recipe.recall(context, found) if approval.restore(context.folders, found) else None
    return _applied(context, plan, found, prepared) if prepared else _with_notes(plan, found.left_out)


def provide(context: Context, plan: Plan) -> Plan:
    """Ask for approval if that is due, and give the plan the dev container's image."""
    if plan.image.base or not (
        context.settings.devcontainer and (found := _read(context, _snapshot(context, plan)))
    ):
        return plan
    if not approval.restore(context.folders, found):
        found.read_folders()
        _ask(context, found, approval.changes(context.folders, found))
    from aibox.environment.devcontainer import recipe

    return _applied(context, plan, found, recipe.recall(context, found) or recipe.prepare(context, found))


def review_folders(context: Context, plan: Plan) -> None:
    """For `aibox create`: ask to build with the folders that it copies as they are now."""
    if (found := _read(context, _snapshot(context, plan))) and approval.restore(context.folders, found):
        found.read_folders()
        if changed := approval.changes(context.folders, found):
            _ask(context, found, changed)


def variables(plan: Plan) -> dict[str, str]:
    """They have a run's first program start the dev container's services and commands."""
    return {START: "1"} if isinstance(base := plan.image.base, Recipe) and base.confinement else {}


def renewed(context: Context, plan: Plan) -> Plan:
    """For `aibox update`: with the newest features. One that needs approval is left for its next launch."""
    with suppress(AiboxError):
        found = _read(context, _snapshot(context, plan)) if context.settings.devcontainer else None
        if found and approval.restore(context.folders, found) and not context.settings.image:
            from aibox.environment.devcontainer import recipe

            return _applied(context, plan, found, recipe.prepare(context, found))
    return plan


def offers(context: Context) -> Iterator[Offer]:
    if "devcontainer" in context.config.origins or context.settings.image:
        return
    try:
        if found := _read(context, _snapshot(context)):
            found.read_folders()
    except AiboxError as error:
        context.ui.warn(f"this project's dev container cannot be used: {error.message}")
        return
    if found and "images" in context.runtime.features:
        lines = [f"This project's dev container, {found.path}:", *_described(context, found)]
        yield Offer(f"devcontainer {context.project.path}", lines, partial(_accept, context, found))


def find(snapshot: Snapshot) -> str | None:
    """Of several in subfolders, the first by name."""
    return next((path for place in _PLACES for path in snapshot.matching(".", place)), None)


def _accept(context: Context, found: Definition) -> None:
    approval.save(context.folders, found)
    change.set_value(context.folders, "devcontainer", True, context.project.path)


def _snapshot(context: Context, plan: Plan | None = None) -> Snapshot:
    """Of the real folder, for a workspace too. It has only what a sandbox could read there."""
    project, matches = context.project.path, patterns.matcher(context.settings.hide)
    masked = [mount.target for mount in plan.mounts if mount.mode == "hidden"] if plan else []
    masked += [f"{project}/{path}" for path in context.settings.private]
    masked = [folded(path) for path in masked]  # on a Mac, any spelling opens the file

    def is_hidden(path: str, is_folder: bool) -> bool:
        return matches(path, is_folder) or beneath(folded(f"{project}/{path}"), masked)

    return Snapshot(project, is_hidden)


def _read(context: Context, snapshot: Snapshot) -> Definition | None:
    setting = context.settings.devcontainer
    path = setting if isinstance(setting, str) else find(snapshot)
    if not path:
        return None
    from aibox.environment.devcontainer import definition

    return definition.read(snapshot, path)


def _applied(context: Context, plan: Plan, found: Definition, prepared: Prepared) -> Plan:
    from aibox.environment.devcontainer import recipe

    image = replace(plan.image, base=recipe.make(found, prepared, plan.net))
    kept = [str(approval.archive(context.folders, found))] if found.folders else []
    plan = replace(plan, image=image, inputs=(*plan.inputs, *found.snapshot.inputs, *kept))
    theirs = [key for part in recipe.metadata(found, prepared) for key in part.left_out]
    return _with_notes(
        _with_notes(plan, found.left_out), theirs, " of its image and features", found.left_out
    )


def _with_notes(plan: Plan, keys: list[str], whose: str = "", but: list[str] | None = None) -> Plan:
    named = ", ".join(dict.fromkeys(key for key in keys if key not in (but or ())))
    note = one_line(f"The dev container of {plan.sandbox.project.name} goes without these{whose}: {named}.")
    return replace(plan, notes=(*plan.notes, note)) if named and note not in plan.notes else plan


def _described(context: Context, found: Definition) -> list[str]:
    from aibox.environment.devcontainer import recipe

    closed = context.settings.net in recipe.CLOSED
    reach = "no network" if closed else "the internet"
    if context.settings.net == "open":
        reach = "Docker's own network, which reaches private addresses"
    lines = [f"It {'; '.join(found.grants)}.", f"Its build runs as root, with {reach}."]
    lines += ["Later edits in the folders that it copies count from `aibox create`."] * bool(found.folders)
    lines += [f"Left out: {', '.join(found.left_out)}."] * bool(found.left_out)
    return [f"  {one_line(line)}" for line in lines]


def _ask(context: Context, found: Definition, changed: list[str]) -> None:
    why = "lies where a sandbox may write"
    if changed:
        why = f"has changed since you agreed to it ({listed(changed, 8)})"
    try:
        heading = one_line(f"The dev container {found.path} {why}.")
        context.ui.confirm("\n".join([heading, *_described(context, found), "Use it?"]))
    except Declined as declined:
        hint = (
            "Nothing was run. Read its files, then agree in a terminal, or with `aibox create --yes`. "
            "To go on without it: aibox config set --project devcontainer false"
        )
        raise Declined(declined.message, hint) from declined
    approval.save(context.folders, found)
