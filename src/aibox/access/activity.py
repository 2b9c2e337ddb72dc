"""Tell whether a sandbox could have made a change. File events do not say who wrote.

It could not, if none of its processes has had the CPU. None is left out, since root can replace any or attach
to it. A virtual machine can pass a write on late, so there it also could for as long as any program is left.
"""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.core import processes
from aibox.runtimes.protocol import Live

_TICK_S = 0.01  # by which a running process's clock, or a file's time, can lag

Clocks = dict[int, int] | int  # the CPU time of each process, or else of them all


class Activity:
    live: Live

    def __init__(self, folder: Path) -> None:
        self._file = folder / "busy"
        self.busy = self._file.exists()  # from the start of a run until no program is left
        self.judged: Clocks | None = None  # all that it had written by then has been dealt with
        self._was_left = (folder / "watched").exists()  # running, by a watcher that was killed

    @property
    def busy_since_ns(self) -> int:
        return self._file.stat().st_ctime_ns

    def begin(self) -> None:
        self.busy, self.judged = True, None
        if not self._file.exists():
            self._file.touch()

    def end(self) -> None:
        self.busy = False
        self._file.unlink(missing_ok=True)

    def clocks(self) -> Clocks:
        if (pids := self.live.pids()) is None:
            return -time.monotonic_ns() if (total := self.live.cpu_ns()) is None else total
        found = {}
        for pid in pids:
            found[pid] = -time.monotonic_ns()  # equal to no other reading, if it ends meanwhile
            with suppress(OSError):
                found[pid] = time.clock_gettime_ns(~pid << 3 | 2)  # the id that clock_getcpuclockid gives
        return found

    def could_have_written(self) -> bool:
        """Ask after the file was read."""
        if (now := self.clocks()) != self.judged:
            return True
        if isinstance(now, int) and (self.busy or self.live.has_programs()):
            return True
        time.sleep(_TICK_S)
        return self.clocks() != now

    def ran_at_change_of(self, path: Path, folders: Iterable[Path]) -> bool:
        """For a time with no watcher: the sandbox's start, or its stop as the machine shuts down."""
        started, stopped = self.live.start_and_stop()
        with suppress(OSError):
            if sys.platform == "linux" and (pids := self.live.pids()):  # which tell it more exactly
                ticks = processes.Process(pids[0]).started
                age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / processes.TICKS_PER_S
                started = time.time() - age_s
        with suppress(OSError):
            if self._was_left and os.lstat(path).st_ctime <= stopped:
                return True
            return any(os.lstat(one).st_ctime >= started - _TICK_S for one in (path, *folders))
        return False
