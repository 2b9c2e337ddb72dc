"""`aibox create`, `stop` and `rm`."""

from typing import Annotated, ClassVar

import typer

from aibox.access import changes, ledger, repository, tripwire
from aibox.checkpoints.planning import timeline_of
from aibox.console.options import Json, Yes, completer, context_of
from aibox.console.output import Report, short
from aibox.context import Context
from aibox.core.errors import AiboxError, Gone, UsageError
from aibox.core.names import Sandbox, distinct_names
from aibox.core.text import one_line, size, tally
from aibox.detached import client
from aibox.environment.devcontainer import planning as devcontainer
from aibox.host import launch_cache
from aibox.launch.cold import explain_stop, ready
from aibox.launch.planning import make_plan
from aibox.network import gateway
from aibox.runtimes import entry
from aibox.sandboxes import survey
from aibox.sandboxes.status import SandboxItem
from aibox.ssh import elsewhere
from aibox.store.inside import projects
from aibox.workspaces import copies
from aibox.workspaces.expiry import in_project


class CreateReport(Report):
    command: ClassVar[str] = "create"
    sandboxes: list[SandboxItem]


def create(cli: typer.Context, json: Json = False, yes: Yes = False) -> None:
    """Make and start this project's sandbox, and run nothing in it. It needs no terminal."""
    context = context_of(cli)
    _create(context)
    if json:
        made = [item for item in survey.sandboxes(context.runtime) if item.found.sandbox == context.sandbox]
        CreateReport(sandboxes=[SandboxItem.of(item) for item in made]).print()
    else:
        context.ui.say(f"The sandbox {context.sandbox.name} is ready.")


def stop(
    cli: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="End only this detached program, or stop the workspace or sandbox of this name.",
            autocompletion=completer(client.running_names),
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop every project's sandbox.")] = False,
) -> None:
    """Stop this project's sandbox and its programs. The next run starts it again, with nothing lost."""
    context = context_of(cli)
    if name is None:
        only = None if everything else context.sandbox
    else:
        if everything:
            raise UsageError("`aibox stop` takes an id or --all, not both", "Nothing was stopped.")
        if client.is_id(runtime := client.runtime_of(context, name), name):
            context.ui.say(f"{name} has ended, with exit code {client.stop(runtime, name).exit_code}.")
            return
        only = _listed_as(context, name) or _in_workspace(context, name).sandbox
    names = ", ".join(distinct_names(_stop(context, only)).values())
    context.ui.say(f"Stopped {names}." if names else "Nothing was running.")
    if everything or not names:
        elsewhere.say(context, lambda one: only in (None, one), context.runtimes)


def rm(
    cli: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="Remove this workspace's sandbox instead.",
            autocompletion=completer(in_project),
        ),
    ] = None,
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete its home, conversations and workspaces too.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove this project's sandbox. Its home is kept, and the project's folder is never touched.

    For a project whose folder is gone, give its old path: aibox -C PATH rm --purge
    """
    context = context_of(cli) if name is None else _in_workspace(context_of(cli), name)
    names = ", ".join(sandbox.name for sandbox in remove(context, purge=purge))
    also = ", with all that the store had of it" if purge else ""
    context.ui.say(f"Removed {names}{also}." if names else f"There is no sandbox {context.sandbox.name}.")
    if not names:
        elsewhere.say(context, lambda one: one == context.sandbox)
    if not purge or context.sandbox.workspace:
        return
    pending = changes.pending(_ledger(context).load())
    if held := changes.names((one for one in pending if one.held), context.project.path):
        context.ui.say(one_line(f"What was held back stays, for `aibox review`: {', '.join(held)}"))
    if (kept := timeline_of(context, context.project.path)).read():
        context.ui.say(
            f"Its checkpoints stay, for `aibox undo`. To be rid of them, delete {short(kept.folder)}"
        )


def _listed_as(context: Context, name: str) -> Sandbox | None:
    """The sandbox that `aibox status` shows by this name. A workspace of this project comes first."""
    shown = distinct_names(found.sandbox for runtime in context.runtimes for found in runtime.find())
    named = [one for one in shown if name == shown[one]] or [one for one in shown if name in one.aliases]
    if len(named) != 1 or context.options.workspace or name in copies.names(context):
        return None
    return named[0]


def _in_workspace(context: Context, name: str) -> Context:
    """As with `--workspace NAME`, but a mistyped name must not pass for a workspace that is not running."""
    if context.options.workspace not in (None, name):
        raise UsageError(f"{name} does not go with --workspace {context.options.workspace}", "Give one name.")
    there = context.with_options(workspace=client.workspace_name(name))
    has_sandbox = any(
        found.sandbox == there.sandbox for runtime in there.runtimes for found in runtime.find()
    )
    if not (has_sandbox or name in copies.names(context)):
        raise copies.missing(context, name)
    return there


def _create(context: Context) -> None:
    """Bring the sandbox up, and see that a program can run in it."""
    if context.settings.devcontainer:
        devcontainer.review_folders(context, make_plan(context))
    with ready(context) as cache:
        try:
            code, _, errors = entry.call(cache.entrance, ["true"], cache.env)
        except Gone as error:
            code, errors = 1, error.message.encode()
        if code:
            explain_stop(context)
            raise AiboxError(
                "nothing can run in the sandbox",
                "`aibox doctor` looks for the cause.",
                log=errors.decode(errors="replace"),
            )


def _stop(context: Context, only: Sandbox | None) -> list[Sandbox]:
    stopped, everything = [], only is None
    for runtime in reversed(context.runtimes):  # the chosen one last, since its engine may be down
        running = [found.sandbox for found in runtime.find() if found.running]
        chosen = running if everything else [sandbox for sandbox in running if sandbox == only]
        runtime.stop(chosen)
        for sandbox in (sandbox for sandbox in chosen if not sandbox.workspace):
            tripwire.note_stop(str(ledger.folder_of(context.folders.state, sandbox.project.path)))
        if everything and runtime.sidecars:
            runtime.sidecars.stop_shared()
        if everything:
            runtime.store.stop()
        stopped += chosen
    return stopped


def remove(context: Context, *, purge: bool) -> list[Sandbox]:
    """Remove the sandbox. With `purge`, delete its home too, and with a project's, all its workspaces."""
    runtime, target = context.runtime, context.sandbox

    def is_target(sandbox: Sandbox) -> bool:
        return sandbox == target or (purge and not target.workspace and sandbox.project == target.project)

    live = [found for found in runtime.find(detailed=True) if is_target(found.sandbox)]
    homes = (
        {sandbox: home for sandbox, home in survey.stored(runtime).items() if is_target(sandbox)}
        if purge
        else {}
    )
    targets = sorted({found.sandbox for found in live} | homes.keys(), key=lambda sandbox: sandbox.name)
    if not targets:
        repository.forget(context, target)
        runtime.remove(target)  # a first run that was killed may have left its network
        return []

    what = f"the workspace {target.workspace} of" if target.workspace else "the sandbox of"
    question = f"Remove {what} {target.project.path}?"
    if programs := [name for found in live for name in found.programs]:
        question += f" This ends {tally(programs)}."
    if purge:
        workspaces = ", ".join(sandbox.workspace for sandbox in targets if sandbox.workspace)
        also = f", and all work in the workspaces {workspaces}" if workspaces else ""
        images = ", its Docker images and volumes" * any(home.docker_bytes for home in homes.values())
        used = size(sum(home.disk_bytes for home in homes.values()))
        question += f" Its home and conversations{images}{also} ({used}) are deleted for good."
    else:
        question += " Its home and conversations are kept."
    context.ui.confirm(question)

    tripwire.catch_up(str(_ledger(context).folder))
    for sandbox in targets:
        discard(context, sandbox, salvage=not purge)
        gateway.forget(context, sandbox, purge=purge)
    if not target.workspace:
        tripwire.note_stop(str(_ledger(context).folder))
    repository.forget(context, target)
    if homes:
        with context.folders.changing(target):
            runtime.store.call(projects.purge, target.project.path, target.workspace)
    for sandbox in targets if purge else ():
        copies.forget(context, sandbox)
    if purge and not target.workspace:
        changes.purge(_ledger(context))
    return targets


def _ledger(context: Context) -> ledger.Ledger:
    return ledger.Ledger(ledger.folder_of(context.folders.state, context.project.path), context.project.path)


def discard(context: Context, sandbox: Sandbox, *, salvage: bool) -> None:
    """Remove all of a sandbox that is not in the store, without asking."""
    with context.folders.changing(sandbox):
        launch_cache.withdraw(sandbox.project.path, sandbox.workspace)
        context.runtime.remove(sandbox, salvage=salvage)
