"""`aibox ps` and `wait`: detached programs, and what their agents wait for."""

import math
import shlex
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, ClassVar, Literal, Self

import typer

from aibox.agents.inside import attention
from aibox.agents.inside.attention import Detached
from aibox.agents.inside.events import SEVERAL, WaitingFor
from aibox.agents.inside.status import LiveAgent, State
from aibox.console.options import Json, completer, context_of
from aibox.console.output import Cell, Item, Report, print_table, short, shortened
from aibox.core.errors import UsageError
from aibox.core.names import Project, Sandbox
from aibox.core.text import duration, one_line
from aibox.detached import client
from aibox.detached.inside import records
from aibox.runtimes.protocol import Runtime
from aibox.ssh import elsewhere

TIMED_OUT = 124  # as timeout(1) exits
_JOB_S = 5  # a job holds the store's lock, so a long wait is many short ones
_MAX_COMMAND, _MAX_LAST_WORDS, _MAX_QUESTION = 60, 120, 300


class ProgramItem(Item):
    id: str
    path: str
    workspace: str | None
    command: list[str]
    state: Literal["running", "ended"]
    exit_code: int | None
    started: datetime
    agent: str | None
    agent_state: State | None
    waiting_for: WaitingFor | None
    question: str | None

    @classmethod
    def of(cls, detached: Detached) -> Self:
        program, agent = detached.program, detached.agent
        return cls(
            id=program.id,
            path=detached.path,
            workspace=detached.workspace,
            command=program.argv,
            state="running" if program.running else "ended",
            exit_code=program.exit_code,
            started=datetime.fromtimestamp(program.started, UTC),
            agent=agent.agent if agent else None,
            agent_state=agent.state if agent else None,
            waiting_for=agent.waiting_for if agent else None,
            question=agent.question if agent else None,
        )


class PsReport(Report):
    command: ClassVar[str] = "ps"
    programs: list[ProgramItem]


class WaitReport(Report):
    command: ClassVar[str] = "wait"
    programs: list[ProgramItem]


def ps(
    cli: typer.Context,
    everything: Annotated[bool, typer.Option("--all", "-a", help="Also list those that have ended.")] = False,
    json: Json = False,
) -> None:
    """List the detached programs of every project, and what each agent waits for."""
    context = context_of(cli)
    found = [each for runtime in context.runtimes for each in runtime.store.listing(attention.survey)]
    found.sort(key=lambda each: each.program.started)
    shown = [each for each in found if everything or each.program.running]
    if json:
        PsReport(programs=[ProgramItem.of(each) for each in shown]).print()
    elif shown:
        print_table(["ID", "STATE", "STARTED", "FOLDER", "COMMAND"], map(_row, shown), cut_last=True)
        for line in questions((each.program.id, each.agent) for each in shown if each.agent):
            print(line)
    else:
        hint = "`aibox ps --all` lists those that have ended" if found else "`aibox --detach` starts one"
        print(f"No detached program is running. {hint}.", flush=True)
        elsewhere.say(context, asked=context.runtimes)


def wait(
    cli: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID",
            help="Programs' ids, or workspaces' names. By default, this project's one detached program.",
            autocompletion=completer(client.running_names),
        ),
    ] = None,
    any_one: Annotated[bool, typer.Option("--any", help="Wait for the first of them, not for all.")] = False,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, metavar="SECONDS", help="Give up after this long, and exit with 124."),
    ] = None,
    json: Json = False,
) -> None:
    """Wait until a detached program ends, or its agent is done, needs a permission or asks a question.

    It prints a line for each, and exits with the code of the first that failed, or else with 0.

    \b
    aibox wait login search             two workspaces
    aibox wait --any --timeout 600 "$one" "$other"
    """
    if timeout is not None and math.isnan(timeout):
        raise UsageError("--timeout should be a number of seconds", "For example: --timeout 600")
    context, deadline = context_of(cli), time.monotonic() + (math.inf if timeout is None else timeout)
    found = [client.find(context, name) for name in names] if names else [client.find(context, None)]
    pending = {name: runtime for runtime, name in found}
    ready: list[Detached] = []
    while pending:
        for each in _next_ready(pending, deadline):
            del pending[each.program.id]
            ready.append(each)
            if not json:
                print(_outcome(each), flush=True)
        if any_one and ready:
            break
        if pending and time.monotonic() >= deadline:
            context.ui.say(f"Still running after {timeout:g} seconds: {', '.join(pending)}.")
            raise typer.Exit(TIMED_OUT)
    if json:
        WaitReport(programs=[ProgramItem.of(each) for each in ready]).print()
    raise typer.Exit(next(filter(None, (each.program.exit_code for each in ready)), 0))


def place(sandbox: Sandbox) -> str:
    return short(sandbox.project.path) + (f" ({sandbox.workspace})" if sandbox.workspace else "")


def state_cell(agent: LiveAgent) -> Cell:
    return agent.label, "bold yellow" if agent.is_blocked else "green" if agent.state == "working" else "cyan"


def questions(agents: Iterable[tuple[str, LiveAgent]]) -> list[str]:
    """Lines for below a table, where a question has room. Each agent comes with what to call it."""
    lines = [_in_words(name, agent) for name, agent in agents if agent.is_blocked and agent.question]
    return ["", *lines] if lines else []


def _next_ready(pending: dict[str, Runtime], deadline: float) -> Iterator[Detached]:
    """Those that need the user now or within a few seconds. Several runtimes take short turns."""
    names: dict[Runtime, list[str]] = {}
    for name, runtime in pending.items():
        names.setdefault(runtime, []).append(name)
    for runtime, its in names.items():
        if not runtime.store.exists():
            raise records.unknown(its[0])
        seconds = max(min(deadline - time.monotonic(), _JOB_S if len(names) == 1 else 0.5), 0)
        yield from (each for each in runtime.store.call(attention.wait, its, seconds) if each.needs_user)


def _outcome(detached: Detached) -> str:
    program, agent = detached.program, detached.agent
    if agent is None:
        return f"{program.id} ended ({program.exit_code})"
    return _in_words(program.id, agent)


def _in_words(name: str, agent: LiveAgent) -> str:
    """One line. In a command a line break matters, so only there is it spelled out."""
    said = agent.question or ""
    said = said.replace("\n• ", " • ") if said.startswith(SEVERAL) else said
    said = one_line(said if agent.waiting_for == "permission" else " ".join(said.split()))
    said = shortened(said, _MAX_QUESTION if agent.is_blocked else _MAX_LAST_WORDS)
    return f"{one_line(name)} {agent.label}" + (f": {said}" if said else "")


def _row(detached: Detached) -> list[Cell]:
    program = detached.program
    state = ("running", "green") if program.running else (f"ended ({program.exit_code})", "dim")
    return [
        program.id,
        state_cell(detached.agent) if detached.agent else state,
        f"{duration(time.time() - program.started)} ago",
        place(Sandbox(Project(detached.path), detached.workspace)),
        shortened(shlex.join(program.argv), _MAX_COMMAND),
    ]
