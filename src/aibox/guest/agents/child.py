"""Run an agent as a child that gets the signals and the terminal, and outlast it."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress

from aibox.core.errors import Refused
from aibox.guest.agents import orphans

_TERMINAL = 0


def run(argv: list[str], env: dict[str, str], started: Callable[[int], None]) -> int:
    # An agent that suspends itself waits for `fg`. Where no shell could ever say that, this process is its
    # shell: in a job of its own the agent really stops, and can be sent on at once.
    as_job = os.getsid(0) == os.getpid() and _has_terminal()
    child, stopped = None, False

    def pass_on(number: int, _: object) -> None:
        nonlocal stopped
        stopped = stopped or number not in (signal.SIGUSR1, signal.SIGUSR2)
        with suppress(ProcessLookupError):
            if child and as_job:
                os.killpg(child.pid, number)
            elif child and number == signal.SIGTERM:  # the others come to the whole group anyway
                os.kill(child.pid, number)

    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, pass_on)
    orphans.adopt()
    try:
        child = subprocess.Popen(argv, env=env, close_fds=False, process_group=0 if as_job else None)
    except OSError as error:
        raise Refused(f"cannot start {argv[0]}: {error}", "`aibox update` installs it again.") from error
    signal.signal(signal.SIGTERM, pass_on)
    if as_job:
        with suppress(OSError):  # it has already ended
            os.tcsetpgrp(_TERMINAL, child.pid)
    started(child.pid)
    with orphans.ended_if(lambda: stopped):
        child.returncode = _wait(child.pid, as_job)
        code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        stopped = stopped or code > 128
    return code


def _wait(agent: int, as_job: bool) -> int:
    """Adopted processes are collected on the way."""
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == agent and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid == agent and as_job:
            os.killpg(agent, signal.SIGCONT)


def _has_terminal() -> bool:
    try:
        return os.tcgetpgrp(_TERMINAL) == os.getpgrp()
    except OSError:
        return False
