"""Whether an agent has come to rest, by its processes.

Time is counted in looks, and a look at an agent that waits for the CPU or the disk does not count.
So a loaded machine gives the same answers, only later.
"""

import os
from collections import deque
from contextlib import suppress

from aibox.core import processes

LOOK_S = 0.5  # between looks
QUIET_S = 5  # asleep behind the same screen
_TIMEOUT_S = 120  # for an agent that neither takes up its input nor comes to rest
_BUSY_SHARE, _BUSY_LOOKS = 0.1, 4  # of a core, over the latest looks


class Rest:
    def __init__(self, pid: int) -> None:
        self._pid, self._given, self._drawn = pid, 0.0, 0.0
        self._own_s = self._quiet_s = self._cpu_s = 0.0
        self._cpu_asleep: deque[float] = deque(maxlen=_BUSY_LOOKS + 1)
        self._is_quiet = False

    def look(self, given: float, drawn: float) -> bool:
        """The times are those of its last input and of the last change on its screen, which is 0 if blank."""
        if (given, drawn) != (self._given, self._drawn):
            self._own_s = self._own_s if given == self._given else 0
            self._given, self._drawn, self._quiet_s, self._is_quiet = given, drawn, 0, False
        if not self._is_quiet and self._own_s < _TIMEOUT_S:
            self._measure()
        return self._is_quiet or self._own_s >= _TIMEOUT_S

    def _measure(self) -> None:
        family = processes.family(self._pid)
        before, self._cpu_s = self._cpu_s, sum(member.cpu_seconds for member in family)
        if not _is_asleep(family):
            self._own_s += min(max(self._cpu_s - before, 0), LOOK_S)
            return
        self._own_s += LOOK_S
        self._quiet_s += LOOK_S
        self._cpu_asleep.append(self._cpu_s)
        busy = self._cpu_s - self._cpu_asleep[0] >= _BUSY_SHARE * _BUSY_LOOKS * LOOK_S
        self._is_quiet = bool(self._drawn) and self._quiet_s >= QUIET_S and not busy


class Stall:
    """Detects an agent that waits for approval: it has called a tool, but has started no new process."""

    _LOOKS = 3  # since a command takes a moment to start

    def __init__(self, pid: int) -> None:
        self._pid, self._quiet = pid, 0
        self._before: set[int] = set()

    def look(self, *, called: bool) -> bool:
        family = processes.family(self._pid)
        pids = {member.pid for member in family}
        if not called:
            self._before = pids
        if not (called and all(map(processes.is_an_agents, pids - self._before))):
            self._quiet = 0
        elif self._quiet < self._LOOKS:
            # The agent and its launcher, and not a command that it left running, which may never sleep.
            self._quiet += _is_asleep([it for it in family[:2] if it.session == family[0].session])
        return self._quiet >= self._LOOKS


def _is_asleep(family: list[processes.Process]) -> bool:
    for member in family:
        with suppress(OSError):  # it has just ended
            for thread in os.listdir(f"/proc/{member.pid}/task"):
                if member.read(f"task/{thread}/stat").rpartition(b") ")[2].startswith((b"R", b"D")):
                    return False
    return True
