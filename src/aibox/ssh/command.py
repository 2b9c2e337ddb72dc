"""`aibox setup`."""

from typing import Annotated

import typer

from aibox.console.options import context_of
from aibox.console.output import short
from aibox.ssh import hosts

app = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Connect aibox to your other tools.")


@app.command()
def ssh(
    cli: typer.Context,
    remove: Annotated[bool, typer.Option("--remove", help="Take the line out again.")] = False,
) -> None:
    """Make every Docker sandbox an SSH host, for editors: ssh NAME.aibox

    It adds one Include line to ~/.ssh/config, and changes nothing else there.
    """
    context, config = context_of(cli), short(str(hosts.user_config()))
    if remove:
        removed = hosts.tear_down(context)
        context.ui.say(
            f"Took aibox's line out of {config}." if removed else f"{config} has no line of aibox."
        )
        return
    done = f"Added one line to {config}." if hosts.set_up(context) else f"{config} is set up already."
    context.ui.say(f"{done} `ssh NAME.aibox` enters a sandbox, and `aibox status` lists the names.")
