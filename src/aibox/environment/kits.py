"""Which kits a sandbox gets, and what they add to its Plan."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aibox.agents import install
from aibox.context import Context
from aibox.core.errors import AiboxError, Declined, UsageError
from aibox.core.files import write_whole
from aibox.core.kit import MANIFEST, Kit
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Plan
from aibox.core.text import did_you_mean, listed
from aibox.core.ui import Offer
from aibox.environment import engine
from aibox.environment.inside import services
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry, shipped

NONE = "none"
SHIPPED = shipped.IMAGES / "kits"


def equipped(context: Context, plan: Plan) -> Plan:
    """The plan with the config's kits, then the sandbox's own. The user's variables win over theirs."""
    configured = [_reference(word, context.project.path) for word in context.settings.kits]
    references = [*([] if NONE in context.options.kits else configured), *of_sandbox(context)]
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
        inputs += [str(_search_path(context)[0] / reference), *_paths(folder, kit)]
    added = (item for kit in kits.values() for item in kit.env.items())
    env = {name: value for name, value in added if name not in context.settings.env}
    if kits:  # for the agent's note
        env["AIBOX_ABOUT_KITS"] = "\n".join(f"- {kit.name}: {kit.description}" for kit in kits.values())
    if any(kit.docker for kit in kits.values()):
        plan = engine.with_engine(context, plan)
    return replace(
        plan,
        env={**plan.env, **env},
        image=replace(plan.image, kits=tuple(kits.values())),
        inputs=tuple(inputs),
    )


def offers(context: Context) -> Iterator[Offer]:
    """The kit `docker`, for a project that needs it, on a runtime that can give it."""
    project, kits = context.project.path, context.settings.kits
    if {engine.NAME, NONE} & {*kits, *context.options.kits} or context.settings.oci_runtime:
        return
    if not (signs := list(engine.signs_of_use(Path(project)))):
        return
    if engine.NAME not in (kept := recall(context, Sandbox(context.project))) and context.runtime.can_nest():
        yield Offer(
            f"kit {engine.NAME} {project}",
            [f"{listed(signs, 3)}: the sandbox gets a Docker engine of its own (--kit docker)"],
            lambda: remember(context, Sandbox(context.project), [*kept, engine.NAME]),
        )


def wants_engine(context: Context) -> bool:
    """For `doctor`, which also runs outside any project, and beside a kit that is broken."""
    with suppress(AiboxError):
        return engine.has_engine(equipped(context, Plan(context.sandbox, mounts=())))
    return False


def of_sandbox(context: Context) -> list[str]:
    """The kits that the sandbox remembers, and those that `--kit` adds now."""
    kept = [] if NONE in context.options.kits else recall(context, context.sandbox)
    return list(dict.fromkeys([*kept, *named(context)]))


def named(context: Context) -> list[str]:
    return [_reference(word, ".") for word in context.options.kits if word != NONE]


def known(context: Context) -> dict[str, Path]:
    """The kits that can be given by name."""
    found = (path for folder in reversed(_search_path(context)) for path in folder.glob(f"*/{MANIFEST}"))
    return {path.parent.name: path.parent for path in found}


def _reference(word: str, base: str) -> str:
    is_path = "/" in word or word.startswith((".", "~"))
    return os.path.abspath(os.path.join(base, os.path.expanduser(word))) if is_path else word


def _search_path(context: Context) -> list[Path]:
    """Where names are looked up. Never in the project, which a sandbox can write."""
    return [context.folders.kits, SHIPPED]


def _locate(context: Context, reference: str) -> Path:
    kind = UsageError if reference in named(context) else AiboxError
    or_skip = "" if kind is UsageError else " To go on without it: --kit none"
    if os.path.isabs(reference):
        if not os.path.isfile(f"{reference}/{MANIFEST}"):
            raise kind(f"{reference} is not a kit", f"A kit is a folder with a {MANIFEST} in it.{or_skip}")
        if Path(context.project.path).is_relative_to(os.path.realpath(reference)):
            raise kind(
                f"the kit {reference} holds the whole project",
                f"A kit's files all go into the image. Give it a folder of its own, such as ./kit.{or_skip}",
            )
        return Path(reference)
    available = known(context)
    if reference not in available:
        hint = did_you_mean(reference, available)
        if os.path.isfile(f"{reference}/{MANIFEST}"):
            hint = f"For the folder, write ./{reference}. "
        raise kind(
            f"there is no kit {reference!r}", f"{hint}There are {', '.join(sorted(available))}.{or_skip}"
        )
    return available[reference]


def _read(context: Context, folder: Path, reference: str) -> Kit:
    """Any folder but aibox's own counts as exposed, since some sandbox may once have had it mounted."""
    from aibox.environment import manifest  # slow to import, and most projects have no kit

    if folder.parent == SHIPPED:
        return manifest.read(folder, reference, exposed=False)
    if not context.folders.guards(folder):
        return manifest.read(folder, reference, exposed=True)
    kit = manifest.read(folder, reference, exposed=False)
    linked = [
        os.path.realpath(folder / name) for name in kit.files if not context.folders.guards(folder / name)
    ]
    return replace(kit, exposed=bool(linked), linked=tuple(linked))


def _paths(folder: Path, kit: Kit) -> Iterator[str]:
    """Its files, and the folders that change when a file is added."""
    for file in map(Path, kit.files):
        yield from (str(folder / path) for path in (file, *file.parents))


def approve(context: Context, plan: Plan) -> None:
    """A kit can widen a sandbox, so one that a sandbox could have written needs approval."""
    for kit in plan.image.kits:
        if not kit.exposed or (before := approved(context, kit)) == kit.digests:
            continue
        grants = f"It {'; '.join(kit.grants) or 'adds nothing'}."
        if before is None and kit.reference in named(context):
            context.ui.say(f"Applying the kit {kit.reference}. {grants}")
        else:
            _ask(context, f"The kit {kit.reference} {_why_asking(kit, before)}. {grants} Apply it?")
        _save_approval(context, kit)


def finish(context: Context, plan: Plan, cache: LaunchCache) -> None:
    """Remember the kits, install their agents and start their services, once the sandbox is up.

    A kit that fails to build is not remembered, so it does not block the next run.
    """
    remember(context, plan.sandbox, of_sandbox(context))
    for name in dict.fromkeys(name for kit in plan.image.kits for name in kit.agents):
        cache.agents |= install.provide(context, cache.entrance, name)
    if engine.has_engine(plan):
        engine.announce(context, cache)
    if wanted := [name for kit in plan.image.kits for name in kit.services]:
        cache.env[services.VARIABLE] = " ".join(cache.env)
        # Any program would wait for the services. Waiting here shows the user a progress line.
        with context.ui.step(f"Starting {', '.join(wanted)}"):
            log = entry.call(cache.entrance, ["true"], cache.env)[2]
        for line in log.decode(errors="replace").splitlines():
            context.ui.say(line)


def _why_asking(kit: Kit, before: dict[str, str] | None) -> str:
    if before is None:
        return "has files outside aibox's config folder, where a sandbox may write"
    changed = sorted({name for name, _ in before.items() ^ kit.digests.items()})
    return f"has changed since you agreed to it ({listed(changed, 8)})"


def _ask(context: Context, question: str) -> None:
    try:
        context.ui.confirm(question)
    except Declined as declined:
        hint = (
            "Nothing was run. Read the kit, then agree in a terminal, or with `aibox create --yes` and the "
            "same options. To go on without it: --kit none"
        )
        raise Declined(declined.message, hint) from declined


def recall(context: Context, sandbox: Sandbox) -> list[str]:
    """The kits that `--kit` gave a sandbox. A new workspace or worktree starts with those of its project."""
    original = context.config.lineage.original or sandbox.project.path
    for whose in (sandbox, Sandbox(sandbox.project), Sandbox(Project(original))):
        if isinstance(references := _read_record(_remembered_file(context, whose)), list):
            return references
    return []


def remember(context: Context, sandbox: Sandbox, references: list[str]) -> None:
    record = _remembered_file(context, sandbox)
    # Workspaces and worktrees save even an empty list, or they would inherit their project's later kits.
    inherits = sandbox.workspace or context.config.lineage.original
    if (references or inherits or record.exists()) and _read_record(record) != references:
        write_whole(record, json.dumps(references).encode())


def forget(context: Context, sandbox: Sandbox) -> None:
    _remembered_file(context, sandbox).unlink(missing_ok=True)


def follow(context: Context, old: str, new: str) -> None:
    """A project that has moved keeps its kits, and so do its workspaces."""
    before, after = Project(old).hash6, Project(new).hash6
    for record in (context.folders.state / "kits").glob(f"{before}[.-]*"):
        if not (moved := record.with_name(after + record.name.removeprefix(before))).exists():
            write_whole(moved, record.read_bytes())


def approved(context: Context, kit: Kit) -> dict[str, str] | None:
    """The digest of each of a kit's files, as the user last agreed to them."""
    digests = _read_record(_approval_file(context, kit))
    return digests if isinstance(digests, dict) else None


def _save_approval(context: Context, kit: Kit) -> None:
    write_whole(_approval_file(context, kit), json.dumps(kit.digests).encode())


def _remembered_file(context: Context, sandbox: Sandbox) -> Path:
    machine = context.runtime.machine
    return context.folders.state / "kits" / f"{sandbox.id}.{_digest(machine.address if machine else '')}"


def _approval_file(context: Context, kit: Kit) -> Path:
    return context.folders.state / "kits/approved" / _digest(kit.reference)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _read_record(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
