"""`aibox status --watch`: every running agent, and whether it needs the user."""

import sys
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, ClassVar, Self

from aibox.agents.inside.status import Live, State
from aibox.app import status as use_case
from aibox.app.machines import Machines
from aibox.console.output import Cell, Item, Report, console, short, table
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.text import duration, one_line, plural, size

if TYPE_CHECKING:
    from rich.console import RenderableType

_PAUSE = 1.5  # seconds between looks


class AgentItem(Item):
    agent: str
    path: str
    workspace: str | None
    machine: str | None
    state: State
    since: datetime
    conversation: str | None
    program: str | None
    memory_bytes: int
    cpu_percent: int

    @classmethod
    def of(cls, sandbox: Sandbox, live: Live, machine: str | None) -> Self:
        return cls(
            agent=live.agent,
            path=sandbox.project.path,
            workspace=sandbox.workspace,
            machine=machine,
            state=live.state,
            since=datetime.fromtimestamp(live.since, UTC),
            conversation=live.conversation or None,
            program=live.program,
            memory_bytes=live.memory_bytes,
            cpu_percent=live.cpu_percent,
        )


class WatchReport(Report):
    command: ClassVar[str] = "status --watch"
    agents: list[AgentItem]


def follow(context: Context, machines: Machines | None, *, json: bool) -> None:
    """With no terminal to keep up to date, it prints the view once."""
    agents = _agents(context, machines)
    if sys.stdout.isatty() and not json:
        with suppress(KeyboardInterrupt):
            _keep_showing(context, machines, agents)
        return
    for warning in machines.warnings if machines else []:
        context.ui.warn(warning)
    if json:
        WatchReport(agents=agents).print()
    else:
        console().print(_view(agents))


def _keep_showing(context: Context, machines: Machines | None, agents: list[AgentItem]) -> None:
    from rich.console import Console

    failure: list[str] = []
    with Console(highlight=False, markup=False, emoji=False).screen() as screen:
        while True:
            problems = [*failure, *(machines.warnings if machines else [])]
            screen.update(
                *(f"warning: {one_line(text)}" for text in problems), _view(agents, " Ctrl-C quits.")
            )
            time.sleep(_PAUSE)
            try:
                agents, failure = _agents(context, machines), []
            except AiboxError as error:  # the engine may be restarting
                failure = [f"this view is out of date: {error.message}"]


def _agents(context: Context, machines: Machines | None) -> list[AgentItem]:
    """Those that wait come first, the longest wait at the top."""
    answers = (
        machines.ask(lambda there: use_case.agents(there.runtime)).items()
        if machines
        else [(None, use_case.agents(runtime)) for runtime in context.runtimes]
    )
    items = [AgentItem.of(sandbox, live, machine) for machine, found in answers for sandbox, live in found]
    return sorted(items, key=lambda item: (item.state != "waiting", item.since))


def _view(agents: list[AgentItem], more: str = "") -> "RenderableType":
    from rich.console import Group

    if not agents:
        return f"No agent is running.{more}"
    waiting = sum(item.state == "waiting" for item in agents)
    summary = f"{plural(len(agents), 'agent')}: {waiting} waiting for you, {len(agents) - waiting} working."
    headers = ["PROJECT", "AGENT", "STATE", "FOR", "MEMORY", "CPU", "ATTACH"]
    return Group(summary + more, "", table(headers, map(_row, agents)))


def _row(item: AgentItem) -> list[Cell]:
    return [
        short(item.path)
        + (f" ({item.workspace})" if item.workspace else "")
        + (f" on {item.machine}" if item.machine else ""),
        item.agent,
        (item.state, "bold yellow" if item.state == "waiting" else "green"),
        duration(time.time() - item.since.timestamp()),
        size(item.memory_bytes),
        f"{item.cpu_percent}%",
        item.program or "",
    ]
