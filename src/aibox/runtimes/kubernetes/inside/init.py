"""The first process of a sandbox's container. usage: pod.init TOOLBOX UID GID

It runs the entrypoint that Docker has too, collects orphans, and says what runs. When the pod is deleted, by
whomever, it saves what was put outside the mounts.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aibox.core import inside
from aibox.runtimes.kubernetes.inside import report

_READY = Path(inside.RUN, "ready")
_BRIDGE = Path(inside.GATEWAY, "socket")
_LOOK_EVERY_S, _AS_IT_STARTS_S = 0.5, 0.04
_SET_UP_NS = 3600 * 10**9  # far more than a container takes from its making until it is ready
_SIGNALS = {signal.SIGTERM, signal.SIGCHLD}


def main(args: list[str]) -> int:
    toolbox, uid, gid = args
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    _READY.parent.mkdir(exist_ok=True)
    _READY.parent.chmod(0o1777)
    # The container `network` makes this once its rules are in force. If it cannot, nothing ever runs here.
    while not _BRIDGE.exists():
        time.sleep(_AS_IT_STARTS_S)
    start = [f"{toolbox}/bin/aibox-start", uid, gid]
    env = os.environ | {"AIBOX_RELAY": "--no-ports"}
    entrypoint = os.posix_spawn(start[0], start, env, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))
    while not _READY.exists():
        if entrypoint in _collect():
            return 1
        time.sleep(_AS_IT_STARTS_S)
    set_up_ns = _READY.stat().st_ctime_ns

    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    programs = report.Report()
    while entrypoint not in _collect():
        programs.renew()
        if (received := signal.sigtimedwait(_SIGNALS, _LOOK_EVERY_S)) and received.si_signo == signal.SIGTERM:
            _READY.unlink(missing_ok=True)
            os.kill(entrypoint, signal.SIGTERM)  # it gives the programs a moment to end
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGKILL)
    _save_system_files(set_up_ns)
    return 0


def _collect() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def _save_system_files(since_ns: int) -> None:
    from aibox.core import mounts
    from aibox.runtimes.inside import salvage
    from aibox.store.inside.job import Job

    table = mounts.current()
    # On overlayfs, a write brings every folder above the file into this container, so old ones need no look.
    made_ns = since_ns - _SET_UP_NS if table[Path("/")].file_system == b"overlay" else 0

    def changed(folder: str) -> Iterator[str]:
        with suppress(OSError, RecursionError), os.scandir(folder) as entries:
            for entry in entries:
                if Path(entry.path) in table or not salvage.worth_a_look(entry.path):
                    continue
                when_ns = entry.stat(follow_symlinks=False).st_ctime_ns
                if entry.is_dir(follow_symlinks=False):
                    yield from changed(entry.path) if when_ns >= made_ns else ()
                elif when_ns > since_ns:
                    yield entry.path

    if paths := list(changed("/")):
        saved = salvage.salvage(Job(Path(inside.HOME), sys.stdin.buffer, sys.stdout.buffer), paths)
        report.leave_packages(saved.packages)
