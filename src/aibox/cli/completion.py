"""Let the shell complete aibox's own options, which Typer otherwise never sees."""

import inspect
from typing import Annotated

import typer

from aibox.cli.commands import OPTIONS
from aibox.core.arguments import LAUNCHES


def offer_options(app: typer.Typer) -> typer.Typer:
    def stand_in() -> None:
        pass

    rows = [(*usage.split(), text) for usage, text in OPTIONS.items() if usage != "--help"]
    parameters = [
        inspect.Parameter(
            f"option_{number}",
            inspect.Parameter.KEYWORD_ONLY,
            default="" if value else False,
            annotation=Annotated[str if value else bool, typer.Option(name, help=text)],
        )
        for number, (name, *value, text) in enumerate(rows)
    ]
    stand_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    stand_in.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.callback()(stand_in)
    for command in app.registered_commands:
        if command.name in LAUNCHES:
            command.callback = stand_in
    return app
