"""`aibox rc-resume`."""

import sys
from typing import Annotated

import segno
import typer

from aibox.app.conversations import phone
from aibox.app.conversations.catalog import Catalog
from aibox.console.options import Yes, context_of


def rc_resume(
    cli: typer.Context,
    id: Annotated[str, typer.Argument(help="A conversation's id, or the start of it.")],
    yes: Yes = False,
) -> None:
    """Resume a Claude conversation in the background with Remote Control, and print its claude.ai link."""
    context = context_of(cli)
    with context.ui.step("Reading conversations") as step:
        conversation = Catalog.of(context, step=step).listing().find(id)
    link = phone.resume(context, conversation, context.ui.confirm)
    segno.make_qr(link).terminal(sys.stderr, border=2, compact=True)
    print(link)
