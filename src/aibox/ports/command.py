"""`aibox ports`."""

import shlex
import signal
from contextlib import AbstractContextManager, suppress
from typing import Annotated, ClassVar

import typer

from aibox.console.options import Json, context_of
from aibox.console.output import Cell, Item, Report, print_table
from aibox.core.names import Project, Sandbox
from aibox.ports import servers
from aibox.ports.servers import Route
from aibox.runtimes.protocol import Found, Runtime

app = typer.Typer(rich_markup_mode=None)


class PortItem(Item):
    port: int
    url: str | None
    program: str | None


class PortsReport(Report):
    command: ClassVar[str] = "ports"
    ports: list[PortItem]


@app.callback(invoke_without_command=True)
def ports(cli: typer.Context, json: Json = False) -> None:
    """List what is listening in this project's sandbox, with its program and its URL."""
    if cli.invoked_subcommand:
        return
    context = context_of(cli)
    found = servers.running(context)
    base = servers.url_base(context, found) if found else None
    listening = servers.listening(context, found, base) if found else []
    if json:
        PortsReport(ports=[PortItem(**vars(one)) for one in listening]).print()
        return
    if listening:
        rows: list[list[Cell]] = [[str(one.port), one.program or "?", link(one.url)] for one in listening]
        print_table(["PORT", "PROGRAM", "URL"], rows)
    elif found:
        example = servers.url(found, base, "PORT")
        where = f" A server that starts there is at {example}" if example else ""
        print(f"Nothing is listening in {found.sandbox.name}.{where}")
    else:
        print(f"The sandbox {context.sandbox.name} is not running, so nothing is listening in it.")
    for other in [] if listening else servers.running_nearby(context):
        if other != context.sandbox:
            context.ui.say(f"{other.name} is running. For its ports: {_command_for(other, context.project)}")
    if found and (note := _note(found, base, context.runtime)):
        context.ui.say(note)


@app.command()
def forward(
    cli: typer.Context,
    routes: Annotated[list[str], typer.Argument(metavar="[HOST_PORT:]PORT...", show_default=False)],
) -> None:
    """Carry plain TCP from this machine's loopback to a port in the sandbox, until Ctrl-C.

    For databases, debuggers, and clients that cannot resolve *.localhost. Nothing is restarted.
    """
    parsed = [Route.parse(text) for text in routes]
    with _until_interrupted():
        servers.forward(context_of(cli), parsed)


@app.command("import")
def import_(
    cli: typer.Context,
    numbers: Annotated[list[int], typer.Argument(metavar="PORT...", min=2, max=65535, show_default=False)],
) -> None:
    """Make a port of this machine's loopback the sandbox's own localhost:PORT, until Ctrl-C.

    For a local database, model or MCP server, under any `net`. The setting `host_ports` does so for good.
    """
    with _until_interrupted():
        servers.import_ports(context_of(cli), [*dict.fromkeys(numbers)])


def _until_interrupted() -> AbstractContextManager[None]:
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's `&` would have it ignore the first
        signal.signal(number, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def link(url: str | None) -> Cell:
    """It stays clickable where a narrow terminal breaks it over two lines."""
    return (url, f"link {url}") if url else ""


def _command_for(sandbox: Sandbox, here: Project) -> str:
    folder = ["-C", sandbox.project.path] if sandbox.project != here else []
    workspace = ["--workspace", sandbox.workspace] if sandbox.workspace else []
    return shlex.join(["aibox", *folder, *workspace, "ports"])


def _note(found: Found, base: str | None, runtime: Runtime) -> str | None:
    machine = runtime.machine
    way_in = "`aibox ports forward [HOST_PORT:]PORT` brings a port here."
    if found.localhost is not None:
        return None
    if "shared_sidecars" not in runtime.features:
        return f"The {runtime.name} runtime has no dev URLs. {way_in}"
    if not base:
        return f"There are no URLs under `--net none`, or while the proxy is not running. {way_in}"
    return f"These URLs answer on {machine.name}. {way_in}" if machine and machine.remote else None
