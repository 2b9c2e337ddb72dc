"""A sandbox's init: its first process. When that ends, the kernel ends all the others."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from aibox.core import debug, inside, processes
from aibox.core.processes import Command, Process, name_programs
from aibox.runtimes.bwrap import bubblewrap
from aibox.runtimes.bwrap.bubblewrap import CONFINED, PROC
from aibox.runtimes.bwrap.netns import Namespace
from aibox.runtimes.bwrap.seccomp import seccomp_filter
from aibox.runtimes.bwrap.spawn import AS_IS, piped

_GRACE_S = 0.5
# As in a container, any program may take a low port, and send a ping.
_SYSCTL = "cd /proc/sys/net/ipv4 && echo 0 >ip_unprivileged_port_start; echo $0 $0 >ping_group_range"


@dataclass(frozen=True)
class Init:
    pid: int
    birth: str

    @property
    def process(self) -> Process | None:
        with suppress(OSError):
            if (process := Process(self.pid)).birth == self.birth:
                return process
        return None

    @property
    def since(self) -> datetime:
        started = int(self.birth.partition("/")[2]) / os.sysconf("SC_CLK_TCK")
        return datetime.now(UTC) - timedelta(seconds=time.clock_gettime(time.CLOCK_BOOTTIME) - started)

    def everyone(self) -> list[Process]:
        try:
            namespace = processes.namespace(self.pid, "pid")
        except OSError:
            return []
        return processes.within("pid", namespace) if self.process else []

    def others(self) -> list[Process]:
        """Every process in the sandbox but this one and its resident, which alone have its mounts."""
        found = []
        for process in self.everyone():
            with suppress(OSError):
                if processes.namespace(process.pid, "mnt") != processes.namespace(self.pid, "mnt"):
                    found.append(process)
        return found

    def is_alone(self) -> bool:
        """Whether at most its resident runs beside it. A zombie counts, since its threads may live on."""
        try:
            own, members = processes.namespace(self.pid, "pid"), []
            for pid in processes.pids():
                with suppress(OSError):  # another user's, or it has just ended
                    if processes.namespace(pid, "pid") == own:
                        members.append(pid)
            with suppress(OSError):  # an orphan that keeps forking can slip through the scan
                members += processes.children(self.pid)
            alone = len({*members}) <= 2 and len({processes.namespace(pid, "mnt") for pid in members}) == 1
        except OSError:
            alone = False
        return alone or not self.process

    def programs(self) -> tuple[str, ...]:
        found = []
        for process in self.others():
            with suppress(OSError):
                # Runs from one terminal share its session, but each has its own mounts.
                run = hash((process.session, processes.namespace(process.pid, "mnt")))
                found.append(Command(run, process.command_line()))
        return name_programs(found)


def memory_bytes(members: Iterable[Process]) -> int:
    """Pages that they share with others count in part."""
    total = 0
    for process in members:
        with suppress(OSError, IndexError):
            total += int(process.read("smaps_rollup").partition(b"\nPss:")[2].split()[0]) * 1024
    return total


def start(options: list[str], resident: Sequence[str] = (), *, own_network: bool = False) -> Init:
    """It keeps the command `resident` running. With `own_network` it holds a network for the runs too."""
    if not own_network:
        return _spawn([], options, resident)
    # bubblewrap cannot join a network. `nsenter` can, from the user namespace that owns it, and bubblewrap
    # can only go on from there into one below that. So the init that stays is made inside the first.
    first = _spawn([], [*options, "--unshare-net"], ())
    try:
        with closing(Namespace(first.pid, first.birth)) as namespace:
            namespace.administer(["/bin/sh", "-c", _SYSCTL, str(os.getgid())])
        joining = [bubblewrap.nsenter(), f"--target={first.pid}", "--user", "--net", AS_IS]
        return _spawn(joining, options, resident)
    finally:
        stop([first])


def _spawn(wrapper: list[str], options: list[str], resident: Sequence[str]) -> Init:
    """Programs in the sandbox can reach into it, so it must get nothing that a later run might hide."""
    with ExitStack() as opened:
        info, log, words = (opened.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        opened.callback(os.close, rules := piped(seccomp_filter()))
        # No /dev: for that, bubblewrap nests a second user namespace, which would not own the pids.
        options = [*options, *CONFINED, *PROC, "--dev-bind", os.devnull, os.devnull]
        options += ["--unshare-user", "--unshare-pid", "--as-pid-1"]
        options += ["--info-fd", str(info.fileno()), "--seccomp", str(rules)]
        os.pwrite(words.fileno(), os.fsencode("\0".join(options) + "\0"), 0)
        keep = [f"{inside.BIN}/aibox-keep", *resident]
        with subprocess.Popen(
            [*wrapper, bubblewrap.find(), "--args", str(words.fileno()), "--", *keep],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=(info.fileno(), rules, words.fileno()),
            cwd="/",
            env={},
            start_new_session=True,
        ) as outer:
            with debug.Timed("bwrap: start a sandbox"):
                up = outer.stdout and outer.stdout.read(1)
            outer.kill()  # it would only wait for the init
        if not up:
            raise bubblewrap.cannot_start(os.pread(log.fileno(), 4096, 0).decode(errors="replace"))
        process = Process(json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"])
    return Init(process.pid, process.birth)


def stop(inits: Sequence[Init]) -> None:
    """Programs get a moment to write out their state."""

    def live() -> list[Process]:
        return [process for init in inits for process in init.others()]

    parents = {process.parent for process in live()}
    for process in live():
        process.signal(signal.SIGTERM)
        process.signal(signal.SIGCONT)
    _wait_until(lambda: not live(), _GRACE_S)
    left = [*live(), *filter(None, (init.process for init in inits))]
    for process in reversed(left):
        process.signal(signal.SIGKILL)
    # An init ends only once all are reaped, and a suspended job's `bwrap` reaps nothing.
    for pid in parents:
        with suppress(OSError):
            if (parent := Process(pid)).is_stopped:
                parent.signal(signal.SIGCONT)
    ending = [Init(process.pid, process.birth) for process in left]
    _wait_until(lambda: not any(one.process for one in ending), 2)


def _wait_until(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
