"""What listens in a sandbox, and at which URL."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from aibox.context import Context
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.names import Sandbox
from aibox.core.processes import Command, name_programs
from aibox.runtimes import entry
from aibox.runtimes.protocol import Found

_Commands = dict[Annotated[int, Field(ge=1, le=65535)], str]


@dataclass(frozen=True)
class Open:
    port: int
    url: str | None
    program: str | None


def running(context: Context) -> Found | None:
    everything = context.runtime.find()
    return next((found for found in everything if found.sandbox == context.sandbox and found.running), None)


def running_nearby(context: Context) -> list[Sandbox]:
    """Those that the user may have meant: the project's copies, and the projects that hold this folder."""
    everything = (found.sandbox for found in context.runtime.find() if found.running)
    return [sandbox for sandbox in everything if beneath(context.project.path, [sandbox.project.path])]


def url(found: Found, port: int | str) -> str | None:
    if found.on_host_network:
        return f"http://localhost:{port}"
    return f"http://{port}.{found.url_base}" if found.url_base else None


def listening(context: Context, found: Found) -> list[Open]:
    if not (entrance := context.runtime.entrance(found.sandbox)):
        return []
    argv = [inside.GUEST, "ports.listing", *([] if found.on_host_network else ["--all"])]
    _, printed, said = entry.call(entrance, argv)
    try:
        commands = TypeAdapter(_Commands).validate_json(printed)
    except ValidationError as error:
        raise AiboxError(
            "the sandbox did not list its ports",
            "It may be from an older aibox. After `aibox stop`, the next run renews it.",
            log=said[-2000:].decode(errors="replace"),
        ) from error
    return [Open(port, url(found, port), _program(command)) for port, command in sorted(commands.items())]


def _program(command: str) -> str | None:
    return next(iter(name_programs([Command(0, command)])), None)
