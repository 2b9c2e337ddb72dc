"""The processes that this one can see, from /proc."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from aibox.guest import inside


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
