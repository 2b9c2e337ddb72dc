"""The names that the shell can complete. Whatever goes wrong, there are just none."""

from contextlib import suppress

from aibox.app.context import Context
from aibox.app.work import names
from aibox.cli.terminal import Terminal
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError


def workspaces() -> list[str]:
    with suppress(AiboxError, OSError):
        return names.in_project(_here())
    return []


def programs() -> list[str]:
    from aibox.app import background

    with suppress(AiboxError, OSError):
        return [program.id for _, program in background.listed(_here()) if program.running]
    return []


def kits() -> list[str]:
    from aibox.app.kits import choosing

    with suppress(AiboxError, OSError):
        return [*choosing.known(_here()), choosing.NONE]
    return []


def _here() -> Context:
    return Context(Options(), Terminal())
