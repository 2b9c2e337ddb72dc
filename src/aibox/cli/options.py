"""What several commands share."""

from typing import Annotated

import typer

from aibox.app.context import Context


def context_of(cli: typer.Context) -> Context:
    context: Context = cli.obj
    return context


def _agree(cli: typer.Context, value: bool) -> bool:
    if value and cli.obj:
        cli.obj.ui.agreed = True
    return value


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
AllContexts = Annotated[bool, typer.Option("--all-contexts", help="Cover every Docker context's machine.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Agree without being asked.", callback=_agree)]
