"""Add the user's git settings, package registries and `dotfiles` to a plan."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from aibox.config.folders import note_written, record_file
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.plan import CREDENTIALS, Plan
from aibox.core.text import one_line
from aibox.core.trusted import Trusted
from aibox.dotfiles import git
from aibox.dotfiles.bundle import Bundle, Unfit
from aibox.dotfiles.packages import Packages
from aibox.host.paths import resolved

# These may hold logins, and what they set comes along anyway.
_FILTERED = (
    ".pip",
    ".config/pip",
    "Library/Application Support/pip",
    ".config/uv",
    ".config/git/credentials",
)


def with_dotfiles(context: Context, plan: Plan, placeholders: Mapping[str, str]) -> Plan:
    """`placeholders` are what the sandbox gets for the variables of `secrets`."""
    settings = context.settings
    # At a project's first launch its files are still the user's own. From then on it is on record.
    mounted = {one.source for one in plan.mounts if one.mode == "rw" and not one.stored}
    bundle = _new_bundle(context, context.trusted(mounted - {context.project.path}))
    for folder in (resolved(mount.path) for mount in settings.mounts if mount.write):
        note_written(context.folders, folder)

    seen = [mount.target for mount in plan.mounts if mount.mode != "hidden"]
    ssh, can_share = "ssh" in settings.share, "host_files" in context.runtime.features
    env = {"GIT_CONFIG_SYSTEM": git.add_config(bundle, seen, ssh=ssh, can_share=can_share)}

    packages = Packages(bundle, {**{name: f"${{{name}}}" for name in settings.env}, **placeholders})
    for token in packages.tokens.values():
        if token.variable not in (*settings.env, *settings.secrets):
            line = f"Your token for {token.host} stays outside."
            if token.is_offered:
                bundle.notes.append(f"{line} `aibox init` offers a safe way to use it.")
            else:
                bundle.details.append(line)
    env |= packages.variables
    paths = {place: bundle.add(f"home/{place}", data) for place, data in packages.files.items()}
    if ".npmrc" in paths:  # so that they also hold below a home's own ~/.npmrc
        env["NPM_CONFIG_GLOBALCONFIG"] = paths[".npmrc"]

    for name in settings.dotfiles:
        _add_chosen(bundle, name)
    if held := bundle.trusted.held_back():
        bundle.notes.append(f"Left out {one_line(held)}.")

    return replace(
        plan,
        env={**env, **plan.env, **bundle.variables()},
        inputs=(*plan.inputs, *bundle.inputs),
        notes=(*plan.notes, *dict.fromkeys(bundle.notes)),
        details=(*plan.details, *dict.fromkeys(bundle.details)),
    )


def users_packages(context: Context) -> Packages:
    """For the registries and the tokens that the user's files name."""
    return Packages(_new_bundle(context, context.trusted()), {})


def read_all(context: Context, trusted: Trusted) -> None:
    """Read what any sandbox could be given, so that `trusted` meets each change."""
    bundle = _new_bundle(context, trusted)
    git.add_config(bundle, ["/"], ssh=True)
    Packages(bundle, {})
    for name in context.settings.dotfiles:
        _add_chosen(bundle, name)


def _new_bundle(context: Context, trusted: Trusted) -> Bundle:
    credentials = (f"{home}/{name}" for home in context.guard.homes for name in (*CREDENTIALS, *_FILTERED))
    guard = replace(context.guard, secrets=(*context.guard.secrets, *credentials))
    return Bundle(guard, trusted)


def say_new_notes(context: Context, plan: Plan) -> None:
    """Each is said once on this machine. `aibox plan` shows them all."""
    for note in plan.notes:
        if not (said := record_file(context.folders, "said", note)).exists():
            context.ui.say(note)
            write_whole(said, b"")


def _add_chosen(bundle: Bundle, name: str) -> None:
    path = Path(os.path.expanduser(name))
    try:
        if not os.path.exists(bundle.trusted.probe(path)):  # one config may serve several machines
            bundle.inputs.append(str(path))
            bundle.leave_out(path, "it does not exist")
        else:
            bundle.copy(path, f"home/{name.removeprefix('~/')}")
    except Unfit as reason:
        raise AiboxError(
            f"dotfiles: {name} cannot come along: {reason}",
            "Nothing was run. Change `dotfiles` with `aibox config edit`.",
        ) from None
