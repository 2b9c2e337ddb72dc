"""`aibox update` and `aibox version`."""

import os
import sys
from typing import Annotated

import typer

from aibox import __version__
from aibox.app.update import update_aibox, update_sandboxes
from aibox.console.options import context_of
from aibox.core.errors import AiboxError
from aibox.core.text import one_line
from aibox.host.self_command import AIBOX


def update(
    cli: typer.Context,
    no_self: Annotated[bool, typer.Option("--no-self", help="Leave aibox itself as it is.")] = False,
) -> None:
    """Update aibox from where it was installed, then the image and the agents.

    Images that nothing uses are cleared. Running programs are left alone.
    """
    context = context_of(cli)
    if not no_self and update_aibox(context):
        os.execv(AIBOX[0], [*AIBOX, *sys.argv[1:], "--no-self"])  # the new code does the rest
    update_sandboxes(context)


def version(cli: typer.Context) -> None:
    """Show aibox's version, and the version and state of the runtime."""
    print(f"aibox {__version__}")
    try:
        print(one_line(context_of(cli).runtime.describe()))
    except AiboxError as error:
        print(one_line(error.message))
