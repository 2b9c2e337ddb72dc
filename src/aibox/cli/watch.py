"""`aibox status --watch`: every running agent, and whether it needs the user."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, ClassVar, Self

from aibox.app import live as use_case
from aibox.app.context import Context
from aibox.cli.output import Cell, Item, Report, console, short, table
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.text import duration, harmless, plural, size
from aibox.guest.live.board import Live, State

if TYPE_CHECKING:
    from rich.console import RenderableType

_PAUSE = 1.5  # seconds between looks


class AgentItem(Item):
    agent: str
    path: str
    workspace: str | None
    state: State
    since: datetime
    conversation: str | None
    program: str | None
    memory_bytes: int
    cpu_percent: int

    @classmethod
    def of(cls, sandbox: Sandbox, live: Live) -> Self:
        return cls(
            agent=live.agent,
            path=sandbox.project.path,
            workspace=sandbox.workspace,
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


def follow(context: Context, *, json: bool) -> None:
    """With no terminal to keep up to date, it prints the view once."""
    agents = _agents(context)
    if json:
        WatchReport(agents=agents).print()
    elif not sys.stdout.isatty():
        console().print(_view(agents))
    else:
        from rich.console import Console
        from rich.live import Live as Display

        screen = Console(highlight=False, markup=False, emoji=False)  # follows the window's size
        with Display(
            _view(agents, " Ctrl-C quits."), console=screen, screen=True, auto_refresh=False
        ) as display, suppress(KeyboardInterrupt):
            display.refresh()
            for view in _later_views(context):
                display.update(view, refresh=True)


def _later_views(context: Context) -> Iterator["RenderableType"]:
    while True:
        time.sleep(_PAUSE)
        try:
            yield _view(_agents(context), " Ctrl-C quits.")
        except AiboxError as error:  # the engine may be restarting
            yield harmless(f"error: {error.message}\nTrying again. Ctrl-C quits.")


def _agents(context: Context) -> list[AgentItem]:
    """Those that wait come first, the longest wait at the top."""
    items = [AgentItem.of(sandbox, live) for sandbox, live in use_case.agents(context.runtime)]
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
        short(item.path) + (f" ({item.workspace})" if item.workspace else ""),
        item.agent,
        (item.state, "bold yellow" if item.state == "waiting" else "green"),
        duration(time.time() - item.since.timestamp()),
        size(item.memory_bytes),
        f"{item.cpu_percent}%",
        item.program or "",
    ]
