"""A pod writes what runs in it to the claim, where activity.py reads it. Each start pays for its imports."""

import json
import re
import time
from contextlib import suppress
from pathlib import Path

from aibox.core import processes

FOLDER = "/.aibox/activity"
NOW, PACKAGES = "now.json", "packages.json"
_MEMORY_EVERY_S = 10


class Report:
    def __init__(self) -> None:
        self._programs: tuple[str, ...] | None = None
        self._written = 0.0

    def renew(self) -> None:
        now = programs()
        if now != self._programs or time.monotonic() - self._written > _MEMORY_EVERY_S:
            self._programs, self._written = now, time.monotonic()
            _write(NOW, {"programs": now, "memory_bytes": _memory_bytes()})


def programs() -> tuple[str, ...]:
    """Not what the entrypoint has started, which is part of the sandbox itself."""
    table = sorted((one for one in processes.table() if not one.is_zombie), key=lambda one: one.started)
    own = {one.session for one in table if one.pid == 1}
    for one in table:  # parents come first
        if any(parent.pid == one.parent != 1 and parent.session in own for parent in table):
            own.add(one.session)
    commands = []
    for one in (one for one in table if one.session not in own):
        with suppress(OSError):  # it has just ended
            commands.append(processes.Command(one.session, one.command_line()))
    return processes.name_programs(commands)


def print_programs(_: list[str]) -> int:
    print(*programs())
    return 0


def leave_packages(packages: list[str]) -> None:
    _write(PACKAGES, {"packages": packages})


def _write(name: str, record: object) -> None:
    """In place: on NFS, another node may go on seeing the file that a rename has replaced."""
    with suppress(OSError):
        Path(FOLDER, name).write_text(json.dumps(record))


def _memory_bytes() -> int | None:
    """Less the idle file cache, as `kubectl top` counts it."""
    for folder, used in (
        ("/sys/fs/cgroup", "memory.current"),
        ("/sys/fs/cgroup/memory", "memory.usage_in_bytes"),
    ):
        with suppress(OSError, ValueError):
            idle = re.findall(r"inactive_file (\d+)", Path(folder, "memory.stat").read_text())
            return int(Path(folder, used).read_text()) - max(map(int, idle))
    return None
