"""End the commands of an agent that was stopped.

An agent gives each command a session of its own, which no signal to the agent's terminal reaches. If it
dies first, the command would go on writing to the project, unseen.
"""

import ctypes
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from aibox.core import processes
from aibox.detached.inside.control import wait

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 1
_LOOK_EVERY_S = 0.5


def adopt() -> None:
    """From now on, a process below this one becomes its child when its own parent ends."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


@contextmanager
def ended_if(stopped: Callable[[], bool]) -> Iterator[None]:
    """Around the wait for an agent. What its finished commands left running, such as a server, is spared."""
    over = threading.Event()
    looks = deque([_children()] * 2, maxlen=2)

    def watch() -> None:
        while not (over.wait(_LOOK_EVERY_S) or stopped()):
            looks.append(_children())

    threading.Thread(target=watch, daemon=True).start()
    yield
    over.set()
    if stopped():
        _end(spared=looks[0])  # the latest look may have come as the agent died


def _children() -> set[int]:
    return {process.pid for process in processes.table() if process.parent == os.getpid()}


def _end(spared: set[int]) -> None:
    """End this process's children, with all below them and all in their sessions."""
    sessions: set[int] = set()

    def left() -> set[int]:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        commands = (pid for pid in _children() - spared if not _is_agents_daemon(pid))
        found = [member for pid in commands for member in processes.family(pid)]
        sessions.update({member.session for member in found} - {os.getsid(0)})
        found += [process for process in processes.table() if process.session in sessions]
        return {process.pid for process in found}

    def none_left_after(*numbers: signal.Signals) -> bool:
        for pid in (pids := left()):
            for number in numbers:
                with suppress(OSError):
                    os.kill(pid, number)
        return not pids

    if not none_left_after(signal.SIGTERM, signal.SIGCONT) and not wait(none_left_after, _GRACE_S):
        wait(lambda: none_left_after(signal.SIGKILL), _GRACE_S)


def _is_agents_daemon(pid: int) -> bool:
    """Such as the one that keeps Claude's background sessions, which are meant to outlive a terminal."""
    with suppress(OSError):
        return os.getsid(pid) == pid and processes.is_an_agents(pid)
    return False
