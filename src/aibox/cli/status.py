"""`aibox status`."""

from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

import typer

from aibox.access import watched_files
from aibox.app import status as use_case
from aibox.app.machines import Machines
from aibox.app.status import Listed
from aibox.console.options import AllContexts, Json, context_of
from aibox.console.output import Cell, Item, Report, print_table, short
from aibox.core.text import duration, harmless, size
from aibox.ssh import hosts
from aibox.workspaces import expiry


class SandboxItem(Item):
    name: str
    path: str
    workspace: str | None
    runtime: str
    machine: str | None
    state: Literal["running", "stopped"]
    container: str | None
    ssh_host: str | None
    url_base: str | None
    urls: list[str]
    programs: list[str]
    memory_bytes: int | None
    disk_bytes: int
    started: datetime | None
    folder_exists: bool
    host_runs_changed: list[str]

    @classmethod
    def of(cls, listed: Listed) -> Self:
        found = listed.found
        return cls(
            name=found.sandbox.name,
            path=found.sandbox.project.path,
            workspace=found.sandbox.workspace,
            runtime=listed.runtime,
            machine=listed.machine,
            state="running" if found.running else "stopped",
            container=found.container,
            ssh_host=listed.ssh_host,
            url_base=found.url_base,
            urls=[f"http://{port}.{found.url_base}" for port in found.ports],
            programs=list(found.programs),
            memory_bytes=found.memory_bytes,
            disk_bytes=listed.disk_bytes,
            started=found.since,
            folder_exists=listed.folder_exists,
            host_runs_changed=listed.host_runs_changed,
        )


class StatusReport(Report):
    command: ClassVar[str] = "status"
    sandboxes: list[SandboxItem]
    disk_totals: dict[str, int]
    warnings: list[str]


def status(
    cli: typer.Context,
    json: Json = False,
    all_contexts: AllContexts = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Follow every agent: is it working, or waiting for you?")
    ] = False,
) -> None:
    """List every project's sandbox: its state, uptime, live programs, memory and disk."""
    context = context_of(cli)
    machines = Machines(context) if all_contexts else None
    if watch:
        from aibox.cli.watch import follow

        follow(context, machines, json=json)
        return
    if machines:
        result = use_case.combined(machines.ask(lambda there: use_case.status([there.runtime])).values())
    else:
        if any(expiry.markers(context).glob("*")):
            from aibox.workspaces import copies

            copies.sweep(context)
        result = use_case.status(context.runtimes)
    for warning in (warnings := machines.warnings if machines else []):
        context.ui.warn(warning)
    if json:
        items = [SandboxItem.of(listed) for listed in result.sandboxes]
        StatusReport(sandboxes=items, disk_totals=dict(result.disk_totals), warnings=warnings).print()
    else:
        _print(result, ["MACHINE"] * all_contexts + ["SSH"] * hosts.is_set_up(context))


def _print(result: use_case.Status, more: list[str]) -> None:
    """`more` are the heads of the columns that are not always there."""
    items = [SandboxItem.of(listed) for listed in result.sandboxes]
    if len({item.runtime for item in items}) > 1:
        more = ["RUNTIME", *more]
    if items:
        rows = zip(items, result.sandboxes, strict=True)
        print_table(
            ["NAME", "STATE", "PROGRAMS", "MEMORY", "DISK", "FOLDER", *more],
            ([*_row(item, listed.removed), *_places(item, more)] for item, listed in rows),
        )
    else:
        print("No sandbox yet. Run `aibox` in a project's folder.")
    if urls := [row for item in items for row in _urls(item)]:
        print()
        print_table(["NAME", "URL"], urls)
    for item in items:
        if item.host_runs_changed:
            print(harmless(f"\nIn {short(item.path)}, {watched_files.describe(item.host_runs_changed)}"))
    if totals := [f"{kind.replace('_', ' ')} {size(used)}" for kind, used in result.disk_totals.items()]:
        print(f"\nDocker's disk: {', '.join(totals)}")


def _row(item: SandboxItem, removed: bool) -> list[Cell]:
    uptime = f" {duration((datetime.now(UTC) - item.started).total_seconds())}" if item.started else ""
    return [
        item.name,
        ("home only" if removed else item.state + uptime, "green" if item.state == "running" else "dim"),
        ", ".join(item.programs),
        size(item.memory_bytes) if item.memory_bytes else "",
        size(item.disk_bytes),
        short(item.path) if item.folder_exists else (f"{short(item.path)} (gone)", "red"),
    ]


def _places(item: SandboxItem, heads: list[str]) -> list[Cell]:
    cells = {"RUNTIME": item.runtime, "MACHINE": item.machine, "SSH": item.ssh_host}
    return [cells[head] or "" for head in heads]


def _urls(item: SandboxItem) -> list[list[Cell]]:
    """In a table of their own, where they have room to stay whole."""
    if item.state == "running" and item.url_base and not item.urls:
        return [[item.name, (f"http://<port>.{item.url_base}", "dim")]]
    return [[item.name, (url, f"link {url}")] for url in item.urls]
