"""`aibox doctor`."""

import typer

from aibox.app.doctor import examine
from aibox.console.options import context_of
from aibox.console.output import console
from aibox.core.errors import FAILED
from aibox.core.text import harmless


def doctor(cli: typer.Context) -> None:
    """Check the settings, runtime and store, and try a real sandbox. Each failure comes with a fix."""
    out, failed = console(), False
    for check in examine(context_of(cli)):
        failed |= check.fix is not None
        out.print(
            "ok  " if check.fix is None else "FAIL", style="green" if check.fix is None else "red", end=" "
        )
        out.print(harmless(f"{check.name}: {check.detail}"), soft_wrap=True)
        if check.fix:
            out.print(
                harmless(f"     Fix: {check.fix.removeprefix('Nothing was changed. ')}"), soft_wrap=True
            )
    if failed:
        raise typer.Exit(FAILED)
