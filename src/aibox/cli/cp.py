"""`aibox cp`."""

from typing import Annotated

import typer

from aibox.access import watched_files
from aibox.app import transfer
from aibox.console.options import context_of
from aibox.core.text import plural
from aibox.workspaces import messages


def cp(
    cli: typer.Context,
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A file or a folder.")],
    dest: Annotated[str, typer.Argument(metavar="DEST", help="Its new name, or a folder to put it in.")],
) -> None:
    """Copy a file or a folder into or out of a sandbox, running or not.

    :PATH is in this project's sandbox, and NAME:PATH in a workspace or a kept copy. Such a path starts at the
    project, or with ~ at the sandbox's home. For example: aibox cp login:out/report.md .
    """
    context = context_of(cli)
    copied = transfer.copy_files(context, source, dest)
    if left_out := [f"{path}: {why}" for path, why in copied.left_out.items()]:
        context.ui.warn("\n".join([f"left out {plural(len(left_out), 'path')}:", *messages.lines(left_out)]))
    if copied.host_runs:
        context.ui.warn(watched_files.describe(copied.host_runs))
