"""The process table, from /proc, and the names of the programs in it."""

import os
import os.path
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from aibox.core import inside

_SHELLS = ("sh", "dash", "bash", "zsh", "sudo", "env", "nohup")
_INTERPRETERS = ("node", "python", "python3", *_SHELLS)


@dataclass(frozen=True)
class Command:
    session: int
    command: str


def name_programs(processes: Iterable[Command]) -> tuple[str, ...]:
    """One name for each session: that of its first process which is more than a shell."""
    sessions: dict[int, list[str]] = {}
    for process in processes:
        words = process.command.split()
        own = any(
            word.startswith((inside.TOOLBOX, "/.aibox/lib", "/.aibox/bin/aibox-")) for word in words[:4]
        )
        if words and not own and inside.ENTER not in words:
            sessions.setdefault(process.session, []).append(_name(words))
    return tuple(
        next((name for name in names if name not in _SHELLS), names[0]) for names in sessions.values()
    )


def _name(words: list[str]) -> str:
    name = os.path.basename(words[0]).strip("-:")
    if name in _INTERPRETERS and len(words) > 1 and not words[1].startswith("-"):
        return os.path.basename(words[1]) or name
    return name


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    cpu_seconds: float  # with that of the children which it has waited for
    memory_bytes: int


def table() -> list[Process]:
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
            cpu = sum(map(int, fields[11:15])) / ticks
            found.append(Process(int(name), int(fields[1]), int(fields[3]), cpu, int(fields[21]) * page))
    return found


def family(pid: int) -> list[Process]:
    """A process and all below it, parents first."""
    everything = table()
    found = [process for process in everything if process.pid == pid]
    for member in found:
        found += [process for process in everything if process.parent == member.pid]
    return found


def open_files(pid: int) -> list[str]:
    paths = []
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                paths.append(os.readlink(link))
    return paths


class Stall:
    """Tells that an agent waits for consent: it has called for a command, and nothing new runs below it."""

    _LOOKS = 3  # in a row, since a command takes a moment to start

    def __init__(self, pid: int) -> None:
        self._pid, self._quiet = pid, 0
        self._before: set[int] = set()

    def look(self, *, called: bool) -> bool:
        pids = {member.pid for member in family(self._pid)}
        if not called:
            self._before = pids
        self._quiet = self._quiet + 1 if called and all(map(is_an_agents, pids - self._before)) else 0
        return self._quiet >= self._LOOKS


def is_an_agents(pid: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/exe").startswith(f"{inside.AGENTS}/")
    return False


class Meter:
    """What a process and all below it use."""

    def __init__(self, pid: int) -> None:
        self._pid, self._time, self._cpu = pid, time.monotonic(), 0.0

    def read(self) -> tuple[int, int]:
        """Bytes of memory now, and percent of one core since the last reading."""
        members, now = family(self._pid), time.monotonic()
        cpu = sum(member.cpu_seconds for member in members)
        share = (cpu - self._cpu) / max(now - self._time, 1)
        self._time, self._cpu = now, cpu
        return sum(member.memory_bytes for member in members), max(round(100 * share), 0)
