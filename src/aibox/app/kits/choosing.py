"""Which kits a sandbox gets, and what they add to its Plan."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from aibox.app.kits import memory
from aibox.config import kit as manifests
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.kit import MANIFEST, Kit
from aibox.core.plan import Plan
from aibox.core.text import did_you_mean
from aibox.runtimes import shipped

NONE = "none"
SHIPPED = shipped.IMAGES / "kits"


def equipped(context: Context, plan: Plan) -> Plan:
    """The plan with the config's kits, then the sandbox's own. The user's variables win over theirs."""
    configured = [_reference(word, context.project.path) for word in context.settings.kits]
    references = [*([] if NONE in context.options.kits else configured), *own(context)]
    kits: dict[str, Kit] = {}
    inputs = list(plan.inputs)
    for reference in dict.fromkeys(references):
        folder = _locate(context, reference)
        kit = _read(context, folder, reference)
        if (other := kits.setdefault(kit.name, kit)).files != kit.files:
            raise AiboxError(
                f"two kits are called {kit.name}: {other.reference} and {reference}",
                f"Rename one's folder, or keep only the second: --kit none --kit {reference}",
            )
        inputs += [str(_shelves(context)[0] / reference), *_paths(folder, kit)]
    added = (item for kit in kits.values() for item in kit.env.items())
    env = {name: value for name, value in added if name not in context.settings.env}
    if kits:  # for the agent's note
        env["AIBOX_ABOUT_KITS"] = "\n".join(f"- {kit.name}: {kit.description}" for kit in kits.values())
    return replace(
        plan,
        env={**plan.env, **env},
        image=replace(plan.image, kits=tuple(kits.values())),
        inputs=tuple(inputs),
    )


def own(context: Context) -> list[str]:
    """Those that the sandbox remembers, and those that `--kit` adds now."""
    kept = [] if NONE in context.options.kits else memory.recall(context, context.sandbox)
    return list(dict.fromkeys([*kept, *named(context)]))


def named(context: Context) -> list[str]:
    return [_reference(word, ".") for word in context.options.kits if word != NONE]


def known(context: Context) -> dict[str, Path]:
    """The kits that a name finds."""
    found = (path for shelf in reversed(_shelves(context)) for path in shelf.glob(f"*/{MANIFEST}"))
    return {path.parent.name: path.parent for path in found}


def _reference(word: str, base: str) -> str:
    is_path = "/" in word or word.startswith((".", "~"))
    return os.path.abspath(os.path.join(base, os.path.expanduser(word))) if is_path else word


def _shelves(context: Context) -> list[Path]:
    """Where names are looked up. Never in the project, which a sandbox can write."""
    return [context.folders.kits, SHIPPED]


def _locate(context: Context, reference: str) -> Path:
    kind = UsageError if reference in named(context) else AiboxError
    way_out = "" if kind is UsageError else " To go on without it: --kit none"
    if os.path.isabs(reference):
        if not os.path.isfile(f"{reference}/{MANIFEST}"):
            raise kind(f"{reference} is not a kit", f"A kit is a folder with a {MANIFEST} in it.{way_out}")
        if Path(context.project.path).is_relative_to(os.path.realpath(reference)):
            raise kind(
                f"the kit {reference} holds the whole project",
                f"A kit's files all go into the image. Give it a folder of its own, such as ./kit.{way_out}",
            )
        return Path(reference)
    on_shelves = known(context)
    if reference not in on_shelves:
        hint = did_you_mean(reference, on_shelves)
        if os.path.isfile(f"{reference}/{MANIFEST}"):
            hint = f"For the folder, write ./{reference}. "
        raise kind(
            f"there is no kit {reference!r}", f"{hint}There are {', '.join(sorted(on_shelves))}.{way_out}"
        )
    return on_shelves[reference]


def _read(context: Context, folder: Path, reference: str) -> Kit:
    """Any folder but aibox's own may be, or have been, some sandbox's to write. No record lists them all."""
    if folder.parent == SHIPPED:
        return manifests.read(folder, reference, exposed=False)
    if not context.folders.guards(folder):
        return manifests.read(folder, reference, exposed=True)
    kit = manifests.read(folder, reference, exposed=False)
    linked = [
        os.path.realpath(folder / name) for name in kit.files if not context.folders.guards(folder / name)
    ]
    return replace(kit, exposed=bool(linked), linked=tuple(linked))


def _paths(folder: Path, kit: Kit) -> Iterator[str]:
    """Its files, and the folders that change when a file is added."""
    for file in map(Path, kit.files):
        yield from (str(folder / path) for path in (file, *file.parents))
