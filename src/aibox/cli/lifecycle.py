"""`aibox create`, `stop` and `rm`."""

from typing import Annotated, ClassVar

import typer

from aibox.app import lifecycle, status
from aibox.cli.status import SandboxItem
from aibox.console.options import Json, Yes, completer, context_of
from aibox.console.output import Report
from aibox.core.errors import UsageError
from aibox.detached import client


class CreateReport(Report):
    command: ClassVar[str] = "create"
    sandboxes: list[SandboxItem]


def create(cli: typer.Context, json: Json = False, yes: Yes = False) -> None:
    """Make and start this project's sandbox, and run nothing in it. It needs no terminal."""
    context = context_of(cli)
    lifecycle.create(context)
    if json:
        made = [item for item in status.sandboxes(context.runtime) if item.found.sandbox == context.sandbox]
        CreateReport(sandboxes=[SandboxItem.of(item) for item in made]).print()
    else:
        context.ui.say(f"The sandbox {context.sandbox.name} is ready.")


def stop(
    cli: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="ID",
            help="End only this detached program.",
            autocompletion=completer(client.running_ids),
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Stop every project's sandbox.")] = False,
) -> None:
    """Stop this project's sandbox and its programs. The next run starts it again, with nothing lost."""
    context = context_of(cli)
    if name is not None:
        if everything:
            raise UsageError("`aibox stop` takes an id or --all, not both", "Nothing was stopped.")
        ended = client.stop(client.runtime_of(context, name), name)
        context.ui.say(f"{name} has ended, with exit code {ended.exit_code}.")
        return
    names = ", ".join(sandbox.name for sandbox in lifecycle.stop(context, everything=everything))
    context.ui.say(f"Stopped {names}." if names else "Nothing was running.")


def rm(
    cli: typer.Context,
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete its home, conversations and workspaces too.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Remove this project's sandbox. Its home is kept, and the project's folder is never touched.

    For a project whose folder is gone, give its old path: aibox -C PATH rm --purge
    """
    context = context_of(cli)
    names = ", ".join(sandbox.name for sandbox in lifecycle.remove(context, purge=purge))
    also = ", with all that the store had of it" if purge else ""
    context.ui.say(f"Removed {names}{also}." if names else f"There is no sandbox {context.sandbox.name}.")
