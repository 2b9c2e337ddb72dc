"""`aibox status`: every sandbox, or with `--watch` every running agent."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, Self

import typer

from aibox.agents.inside.events import WaitingFor
from aibox.agents.inside.status import LiveAgent, State
from aibox.console.options import AllContexts, Json, context_of
from aibox.console.output import Cell, Item, Report, console, print_table, short, table
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.text import duration, harmless, one_line, plural, size, tally
from aibox.runtimes.protocol import SandboxState
from aibox.sandboxes import survey
from aibox.sandboxes.programs import place, questions, state_cell
from aibox.sandboxes.survey import Listed, Machines
from aibox.ssh import elsewhere, hosts
from aibox.workspaces import expiry

if TYPE_CHECKING:
    from rich.console import RenderableType

_REFRESH_S = 1.5


class SandboxItem(Item):
    name: str
    path: str
    workspace: str | None
    runtime: str
    machine: str | None
    state: SandboxState
    waits_for: str | None
    container: str | None
    ssh_host: str | None
    url_base: str | None
    urls: list[str]
    programs: list[str]
    memory_bytes: int | None
    disk_bytes: int
    docker_bytes: int
    started: datetime | None
    folder_exists: bool
    host_runs_changed: list[str]

    @classmethod
    def of(cls, listed: Listed) -> Self:
        found = listed.found
        return cls(
            name=listed.name,
            path=found.sandbox.project.path,
            workspace=found.sandbox.workspace,
            runtime=listed.runtime,
            machine=listed.machine,
            state=found.state,
            waits_for=found.waits_for or None,
            container=found.container,
            ssh_host=listed.ssh_host,
            url_base=listed.url_base,
            urls=[f"http://{port}.{listed.url_base}" for port in listed.ports],
            programs=list(found.programs),
            memory_bytes=found.memory_bytes,
            disk_bytes=listed.disk_bytes,
            docker_bytes=listed.docker_bytes,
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
        _watch(context, machines, json=json)
        return

    def show(sandboxes: list[Listed]) -> None:
        if not json:
            _print(sandboxes, ["MACHINE"] * all_contexts + ["SSH"] * hosts.is_set_up(context))
            sys.stdout.flush()

    if machines:
        result = survey.combined(machines.ask(lambda there: survey.status([there.runtime])).values())
        for warning in machines.warnings:
            context.ui.warn(warning)
        show(result.sandboxes)
    else:
        if any(expiry.markers(context).glob("*")):
            from aibox.workspaces import copies

            copies.sweep(context)
        result = survey.status(context.runtimes, show)
        if not json:
            empty = not result.sandboxes
            elsewhere.say(
                context, lambda one: empty or elsewhere.is_of_project(context, one), context.runtimes
            )
    if json:
        items, warnings = [*map(SandboxItem.of, result.sandboxes)], machines.warnings if machines else []
        StatusReport(sandboxes=items, disk_totals=dict(result.disk_totals), warnings=warnings).print()
    elif totals := [f"{kind.replace('_', ' ')} {size(used)}" for kind, used in result.disk_totals.items()]:
        print(f"\nDocker's disk: {', '.join(totals)}")


def _print(sandboxes: list[Listed], more: list[str]) -> None:
    """`more` are the headers of the optional columns."""
    items = [SandboxItem.of(listed) for listed in sandboxes]
    if len({item.runtime for item in items}) > 1:
        more = ["RUNTIME", *more]
    if items:
        rows = zip(items, sandboxes, strict=True)
        print_table(
            ["NAME", "STATE", "PROGRAMS", "MEMORY", "DISK", "FOLDER", *more],
            ([*_row(item, listed.removed), *_extra_cells(item, more)] for item, listed in rows),
        )
    else:
        print("No sandbox yet. Run `aibox` in a project's folder.")
    if urls := [row for item in items for row in _urls(item)]:
        print()
        print_table(["NAME", "URL"], urls)
    if waiting := [f"{item.name} waits for {item.waits_for}" for item in items if item.waits_for]:
        print("", *map(one_line, waiting), sep="\n")
    for item in items:
        if item.host_runs_changed:
            listed = "".join(f"\n  {one_line(name)}" for name in item.host_runs_changed)
            print(harmless(f"\nIn {short(item.path)}, these wait for `aibox review`:{listed}"))


def _row(item: SandboxItem, removed: bool) -> list[Cell]:
    uptime = f" {duration((datetime.now(UTC) - item.started).total_seconds())}" if item.started else ""
    state = "home only" if removed and not item.workspace else item.state + uptime
    return [
        item.name,
        (state, "green" if item.state == "running" else "dim"),
        tally(item.programs),
        size(item.memory_bytes) if item.memory_bytes else "",
        size(item.disk_bytes) + (f" (Docker {size(item.docker_bytes)})" if item.docker_bytes else ""),
        short(item.path) if item.folder_exists else (f"{short(item.path)} (gone)", "red"),
    ]


def _extra_cells(item: SandboxItem, headers: list[str]) -> list[Cell]:
    cells = {"RUNTIME": item.runtime, "MACHINE": item.machine, "SSH": item.ssh_host}
    return [cells[header] or "" for header in headers]


def _urls(item: SandboxItem) -> list[list[Cell]]:
    """In a table of their own, where they have room to stay whole."""
    return [[item.name, (url, f"link {url}")] for url in item.urls]


class Agent(NamedTuple):
    sandbox: Sandbox
    live: LiveAgent
    machine: str | None


class AgentItem(Item):
    agent: str
    path: str
    workspace: str | None
    machine: str | None
    state: State
    waiting_for: WaitingFor | None
    question: str | None
    since: datetime
    conversation: str | None
    program: str | None
    memory_bytes: int
    cpu_percent: int

    @classmethod
    def of(cls, sandbox: Sandbox, live: LiveAgent, machine: str | None) -> Self:
        return cls(
            agent=live.agent,
            path=sandbox.project.path,
            workspace=sandbox.workspace,
            machine=machine,
            state=live.state,
            waiting_for=live.waiting_for,
            question=live.question,
            since=datetime.fromtimestamp(live.since, UTC),
            conversation=live.conversation or None,
            program=live.program,
            memory_bytes=live.memory_bytes,
            cpu_percent=live.cpu_percent,
        )


class WatchReport(Report):
    command: ClassVar[str] = "status --watch"
    agents: list[AgentItem]


def _watch(context: Context, machines: Machines | None, *, json: bool) -> None:
    """Without a terminal, it prints the view once."""
    agents = _agents(context, machines)
    if sys.stdout.isatty() and not json:
        with suppress(KeyboardInterrupt):
            _keep_showing(context, machines, agents)
        return
    for warning in machines.warnings if machines else []:
        context.ui.warn(warning)
    if json:
        WatchReport(agents=[AgentItem.of(*agent) for agent in agents]).print()
    else:
        console().print(_view(agents))


def _keep_showing(context: Context, machines: Machines | None, agents: list[Agent]) -> None:
    from rich.console import Console

    failure: list[str] = []
    with Console(highlight=False, markup=False, emoji=False).screen() as screen:
        while True:
            problems = [*failure, *(machines.warnings if machines else [])]
            screen.update(
                *(f"warning: {one_line(text)}" for text in problems), _view(agents, " Ctrl-C quits.")
            )
            time.sleep(_REFRESH_S)
            try:
                agents, failure = _agents(context, machines), []
            except AiboxError as error:  # the engine may be restarting
                failure = [f"this view is out of date: {error.message}"]


def _agents(context: Context, machines: Machines | None) -> list[Agent]:
    """Those that are blocked come first, then those that are done, each with the longest wait at the top."""
    answers = (
        machines.ask(lambda there: survey.agents(there.runtime)).items()
        if machines
        else [(None, survey.agents(runtime)) for runtime in context.runtimes]
    )
    agents = [Agent(sandbox, live, machine) for machine, found in answers for sandbox, live in found]
    return sorted(agents, key=lambda it: (it.live.state != "waiting", not it.live.is_blocked, it.live.since))


def _view(agents: list[Agent], more: str = "") -> "RenderableType":
    from rich.console import Group

    if not agents:
        return f"No agent is running.{more}"
    waiting = sum(agent.live.state == "waiting" for agent in agents)
    summary = f"{plural(len(agents), 'agent')}: {waiting} waiting for you, {len(agents) - waiting} working."
    headers = ["PROJECT", "AGENT", "STATE", "FOR", "MEMORY", "CPU", "ATTACH"]
    asking = [(_place(agent), agent.live) for agent in agents]
    return Group(summary + more, "", table(headers, map(_agent_row, agents)), *questions(asking))


def _place(agent: Agent) -> str:
    return place(agent.sandbox) + (f" on {agent.machine}" if agent.machine else "")


def _agent_row(agent: Agent) -> list[Cell]:
    live = agent.live
    return [
        _place(agent),
        live.agent,
        state_cell(live),
        duration(time.time() - live.since),
        size(live.memory_bytes),
        f"{live.cpu_percent}%",
        live.program or "",
    ]
