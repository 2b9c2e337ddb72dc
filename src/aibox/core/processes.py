"""Linux's process table, from /proc. The warm path of bubblewrap uses it, so it imports little."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from aibox.core import inside

_SHELLS = ("sh", "dash", "bash", "zsh", "sudo", "env", "nohup")
_INTERPRETERS = ("node", "python", "python3", *_SHELLS)
TICKS_PER_S, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")


class Process:
    """A process as it was when this was made. Raises OSError if there is none."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        if not (fields := self.read("stat").rpartition(b") ")[2].split()):
            raise ProcessLookupError(pid)
        self.is_zombie, self.is_stopped = fields[0] in b"ZX", fields[0] == b"T"
        self.parent, self.group, self.session = map(int, fields[1:4])
        self.terminal, self.foreground = map(int, fields[4:6])  # a device, and the group that has it
        self.cpu_seconds = sum(map(int, fields[11:15])) / TICKS_PER_S  # with its reaped children's
        self.started = int(fields[19])  # in ticks since boot
        self.memory_bytes = int(fields[21]) * _PAGE_BYTES

    @property
    def birth(self) -> str:
        """Tells it from every other process that has had its pid, or will. Raises OSError for a zombie."""
        if self.is_zombie:
            raise ProcessLookupError(self.pid)
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            return f"{boot.read().decode().strip()}/{self.started}"

    def read(self, name: str) -> bytes:
        with open(f"/proc/{self.pid}/{name}", "rb") as file:
            return file.read()

    def command_line(self) -> str:
        return self.read("cmdline").replace(b"\0", b" ").decode(errors="replace")

    def holds(self, device: int) -> bool:
        """Whether it has this device open."""
        for link in descriptors(self.pid):
            with suppress(OSError):
                if os.stat(link).st_rdev == device:
                    return True
        return False

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, number)


def pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def table() -> list[Process]:
    found = []
    for pid in pids():
        with suppress(OSError):  # it has just ended
            found.append(Process(pid))
    return found


def family(pid: int) -> list[Process]:
    """A process and its descendants, parents first."""
    everything = table()
    found = [process for process in everything if process.pid == pid]
    for member in found:
        found += [process for process in everything if process.parent == member.pid]
    return found


def children(pid: int) -> list[int]:
    """Those of all its threads, zombies included. Raises OSError if it has ended."""
    found: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
            found += map(int, file.read().split())
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Quicker than `family`, since it reads no other process."""
    found = list(dict.fromkeys(pids))
    seen = set(found)
    for pid in found:
        with suppress(OSError):  # it has just ended
            found += (new := [child for child in children(pid) if child not in seen])
            seen.update(new)
    return found


def namespace(pid: int, kind: str) -> int:
    return os.stat(f"/proc/{pid}/ns/{kind}").st_ino


def within(kind: str, wanted: int) -> list[Process]:
    """The live processes in a namespace, oldest first."""
    found = []
    for pid in pids():
        with suppress(OSError):  # another user's, or it has just ended
            if namespace(pid, kind) == wanted and not (process := Process(pid)).is_zombie:
                found.append(process)
    return sorted(found, key=lambda process: process.started)


def descriptors(pid: int) -> list[str]:
    """The links in /proc to its open files. None if it has ended, or is another user's."""
    with suppress(OSError):
        return [f"/proc/{pid}/fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
    return []


def open_files(pid: int) -> list[str]:
    paths = []
    for link in descriptors(pid):
        with suppress(OSError):
            paths.append(os.readlink(link))
    return paths


class Command:
    """A process's command line, from /proc or from an engine's listing."""

    def __init__(self, session: int, command: str) -> None:
        self.session, self.command = session, command


def name_programs(processes: Iterable[Command]) -> tuple[str, ...]:
    """One name for each session: that of its first process which is more than a shell.

    A process chooses its command line, and so can keep out of this. `Live.has_programs` does not use it.
    """
    sessions: dict[int, list[str]] = {}
    for process in processes:
        words = [word for word in process.command.split() if not word.startswith("--require=")]
        own = any(
            word.startswith((inside.TOOLBOX, "/.aibox/lib", "/.aibox/bin/aibox-")) for word in words[:4]
        )
        is_entering = inside.ENTER in words or process.command.strip().endswith("runc init")
        if words and not (own or is_entering):
            sessions.setdefault(process.session, []).append(_name(words))
    return tuple(
        next((name for name in names if name not in _SHELLS), names[0]) for names in sessions.values()
    )


def _name(words: list[str]) -> str:
    name = os.path.basename(words[0]).strip("-:")
    if name in _INTERPRETERS and len(words) > 1 and not words[1].startswith("-"):
        return os.path.basename(words[1]) or name
    return name


def is_an_agents(pid: int) -> bool:
    with suppress(OSError):
        if inside.OWN_KERNEL in os.environ:  # gVisor shows a process's program to itself alone
            return Process(pid).command_line().startswith(f"{inside.AGENTS}/")
        return os.readlink(f"/proc/{pid}/exe").startswith(f"{inside.AGENTS}/")
    return False


class Meter:
    """The memory and CPU that a process and its descendants use."""

    def __init__(self, pid: int) -> None:
        self._pid, self._time, self._cpu = pid, time.monotonic(), 0.0

    def read(self) -> tuple[int, int]:
        """Bytes of memory now, and percent of one core since the last reading."""
        members, now = family(self._pid), time.monotonic()
        cpu = sum(member.cpu_seconds for member in members)
        share = (cpu - self._cpu) / max(now - self._time, 1)
        self._time, self._cpu = now, cpu
        return sum(member.memory_bytes for member in members), max(round(100 * share), 0)
