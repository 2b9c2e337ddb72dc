"""A machine's gateway, on either runtime."""

import signal

from aibox.core import processes
from aibox.runtimes.bwrap import daemon
from tests.support.machine import docker


def _family(machine):
    """On bwrap: its daemon, two processes of bubblewrap's, the courier and the program."""
    found = daemon.find(machine.state_folder / "bwrap-sidecars/gateway")
    return processes.family(found.pid) if found else []


def is_running(machine):
    return bool(machine.containers("gateway") if machine.runtime == "docker" else _family(machine))


def crash(machine):
    """Kill the program, and nothing that would start it again."""
    if machine.runtime == "docker":
        (gateway,) = machine.containers("gateway")
        # Until it is gone, its socket still takes connections, which then die with it.
        line = "pid=1; for _ in 1 2; do read pid _ </proc/$pid/task/$pid/children; done; "
        line += "while kill -9 $pid; do sleep 0.01; done"
        docker("exec", gateway, "sh", "-c", line, check=False)
    else:
        _family(machine)[4].signal(signal.SIGKILL)


def what_shows(machine):
    """All that this machine's tools tell of it: its settings, command lines, variables and log."""
    if machine.runtime == "bwrap":
        return str([process.read(name) for process in _family(machine) for name in ("cmdline", "environ")])
    (gateway,) = machine.containers("gateway")
    inside = docker("exec", gateway, "sh", "-c", "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline")
    return inside + docker("inspect", gateway, *machine.containers()) + docker("logs", gateway)
