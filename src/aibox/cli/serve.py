"""`aibox serve`."""

import typer

from aibox.app.conversations import serve as use_case
from aibox.console.options import context_of
from aibox.core.text import plural

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def serve(cli: typer.Context) -> None:
    """Keep a page of this project's conversations running in its sandbox, and print its address.

    From the page, conversations are started and resumed for the phone. The address holds its secret.
    """
    if cli.invoked_subcommand is None:
        print(use_case.start(context_of(cli)))


@app.command()
def stop(cli: typer.Context) -> None:
    """End the page, and the agents that it started."""
    context = context_of(cli)
    pages, agents = use_case.stop(context)
    said = "Stopped the page." if pages else "The page was not running."
    context.ui.say(f"{said} Ended {plural(agents, 'agent')} that it started." if agents else said)
