"""A running bubblewrap sandbox, for the watcher."""

import math
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from aibox.core import mounts, processes
from aibox.core.errors import AiboxError
from aibox.core.plan import Mount
from aibox.runtimes.bwrap.init import Init
from aibox.runtimes.bwrap.spawn import Target

_COVER = Path(__file__).parents[1] / "inside/cover.py"


class LiveSandbox:
    def __init__(self, *entrance: str) -> None:
        target = Target(*entrance)
        self._init = Init(target.init, target.birth)

    def is_running(self) -> bool:
        return self._init.process is not None

    def has_programs(self) -> bool:
        return not self._init.is_alone()

    def pids(self) -> list[int] | None:
        return processes.with_descendants(one.pid for one in self._init.everyone()) or None

    def cpu_ns(self) -> int | None:
        return 0  # with no pids, it has stopped

    def start_and_stop(self) -> tuple[float, float]:
        return math.inf, 0  # its pids tell of its start, and it has no root

    def cover(self, wanted: Sequence[Mount], *, hold: bool) -> None:
        """Each run has mounts of its own. This is about as quick as to stop its processes first."""
        done = set()
        for process in self._init.others():
            with suppress(OSError):  # it has ended
                if (namespace := processes.namespace(process.pid, "mnt")) not in done:
                    self._cover_run(process, wanted)
                    done.add(namespace)

    def shares_kernel(self) -> bool:
        return True

    def unmounted(self, paths: Sequence[str]) -> list[str]:
        return []

    def could_replace(self, mounts: Sequence[Mount]) -> list[Mount]:
        return []

    def pause(self) -> None:
        for process in self._init.others():
            process.signal(signal.SIGSTOP)

    def disown(self, root: str, names: Sequence[str]) -> None:
        """A sandbox has no sudo, so these files are not its doing."""

    def _cover_run(self, process: processes.Process, wanted: Sequence[Mount]) -> None:
        table = mounts.parse(process.read("mountinfo"))
        seen = f"/proc/{process.pid}/root"
        missing = [
            one for one in wanted if Path(one.target) not in table and os.path.lexists(seen + one.target)
        ]
        if words := [word for one in missing for word in (one.mode, one.source, one.target)]:
            argv = [sys.executable, "-I", "-S", str(_COVER), str(process.pid), *words]
            if (done := subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)).returncode:
                processes.namespace(process.pid, "mnt")
                raise AiboxError(done.stderr.decode(errors="replace").strip())
