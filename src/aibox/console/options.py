"""The options and completers that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

import typer

from aibox.console.terminal import Terminal
from aibox.context import Context
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError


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


def completer(names: Callable[[Context], list[str]]) -> Callable[[], list[str]]:
    """For the shell's completion. Whatever goes wrong, there are just no names."""

    def complete() -> list[str]:
        with suppress(AiboxError, OSError):
            return names(Context(Options(), Terminal()))
        return []

    return complete
