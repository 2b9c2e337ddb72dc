"""The board in each home, on which every running agent has a notice. Readers trust none of it."""

import os
import re
import signal
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from aibox.core import inside, presence
from aibox.core.files import folder_beneath
from aibox.core.names import hash6
from aibox.detached.inside import records
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job

FOLDER = ".aibox/live"  # in a home
State = Literal["working", "waiting"]
_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)


@dataclass(frozen=True)
class Live:
    agent: str
    conversation: str  # empty until the agent has one
    state: State
    pid: int  # as the agent itself sees it
    program: str | None  # its id, if it is detached
    remote: str | None  # the conversation's id at the agent's own site
    memory_bytes: int
    cpu_percent: int  # of one core
    started: float
    since: float  # when it entered this state


@dataclass(frozen=True)
class Placed:
    path: str
    workspace: str | None
    live: Live


def read(root: Path = Path(inside.HOME), home: str = "") -> list[Live]:
    """The agents that are running with one home, oldest first."""
    folder = os.path.join(home, FOLDER)
    try:
        with folder_beneath(root, folder) as opened:
            names = [name.removesuffix(".lock") for name in os.listdir(opened) if name.endswith(".lock")]
    except OSError:
        return []
    held = [name for name in names if presence.is_held(root, f"{folder}/{name}.lock")]
    notices = (presence.read_record(root, f"{folder}/{name}.json") for name in held)
    return sorted(filter(None, map(_checked, notices)), key=lambda live: live.started)


def stop(live: Live) -> None:
    """Ask an agent to end, detached or not. Only from inside its sandbox, where its pid has a meaning."""
    with suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGCONT) if live.pid > 1 else ():
            os.kill(live.pid, number)


def everywhere(root: Path) -> list[Placed]:
    """The agents of all sandboxes in a store."""
    return [
        Placed(path, workspace, _own(live, hash6(path) + (f"-{workspace}" if workspace else "")))
        for path, workspace in projects.sandboxes(root)
        for live in read(root, layout.home(path, workspace))
    ]


def survey(job: Job) -> list[Placed]:
    return everywhere(job.root)


def _checked(notice: dict[str, object]) -> Live | None:
    if not (agent := _name(notice.get("agent"))):
        return None
    return Live(
        agent,
        conversation=_name(notice.get("conversation")),
        state="working" if notice.get("state") == "working" else "waiting",
        pid=int(presence.number(notice.get("pid"))),
        program=_name(notice.get("program")) or None,
        remote=_name(notice.get("remote")) or None,
        memory_bytes=int(presence.number(notice.get("memory_bytes"))),
        cpu_percent=int(presence.number(notice.get("cpu_percent"))),
        started=presence.number(notice.get("started")),
        since=presence.number(notice.get("since")),
    )


def _own(live: Live, sandbox: str) -> Live:
    """Stopping an agent must not stop a program of another sandbox, whose id it gave as its own."""
    return live if records.sandbox_of(live.program or "") == sandbox else replace(live, program=None)


def _name(value: object) -> str:
    return value if isinstance(value, str) and _NAME.fullmatch(value) else ""
