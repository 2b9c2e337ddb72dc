"""The jobs that put each detached program beside its agent, and tell whether it needs the user."""

import time
from dataclasses import dataclass

from aibox.agents.inside import status
from aibox.agents.inside.rest import QUIET_S
from aibox.agents.inside.status import LiveAgent
from aibox.detached.inside import records
from aibox.detached.inside.records import Program
from aibox.store.inside.job import Job

_POLL_S = 0.2


@dataclass(frozen=True)
class Detached:
    path: str
    workspace: str | None
    program: Program
    agent: LiveAgent | None
    needs_user: bool  # it has ended, or its agent waits


def survey(job: Job) -> list[Detached]:
    """The programs of all sandboxes, oldest first."""
    agents = {each.live.program: each.live for each in status.everywhere(job.root)}
    found = []
    for each in records.everywhere(job):
        program = each.program
        agent = agents.get(program.id) if program.running else None
        waits = agent is not None and has_settled(agent, program, time.time())
        found.append(Detached(each.path, each.workspace, program, agent, waits or not program.running))
    return found


def wait(job: Job, names: list[str], seconds: float) -> list[Detached]:
    """These programs, as soon as one needs the user, or else after that time."""
    deadline = time.monotonic() + seconds
    while True:
        found = {each.program.id: each for each in survey(job)}
        if missing := next((name for name in names if name not in found), None):
            raise records.unknown(missing)
        wanted = [found[name] for name in names]
        if any(each.needs_user for each in wanted) or time.monotonic() >= deadline:
            return wanted
        time.sleep(_POLL_S)


def has_settled(agent: LiveAgent, program: Program, now: float) -> bool:
    """Whether it waits, and not just for the moment between getting a prompt and showing that it works."""
    if agent.state == "working":
        return False
    given = max(agent.started, program.typed)
    if agent.since > given:
        return True
    if not program.drawn:
        return False  # it is still starting
    # It has no prompt, or what was typed began no turn.
    if agent.rested is None:
        return now - max(given, program.drawn) > QUIET_S
    return agent.rested >= given
