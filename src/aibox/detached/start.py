"""Run a program under a keeper, in a process that `host.daemon` has split off.

That process stays for as long as the program does, like any other run: it holds the same locks, and what
follows a run still follows.
"""

import os
import sys
from tempfile import TemporaryFile
from threading import Event, Thread

from aibox.core import inside
from aibox.core.errors import LAUNCH_FAILED
from aibox.core.text import harmless
from aibox.detached import daemon
from aibox.detached.inside import records
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance


def run(entrance: Entrance, argv: list[str], env: dict[str, str]) -> int:
    daemon.leave_terminal()
    keeper = [inside.GUEST, "background.keeper", inside.HOME, env.pop("AIBOX_TAG", ""), *argv]
    heard, told = os.pipe()
    started = Event()
    listener = Thread(target=_listen, args=(heard, env["AIBOX_SANDBOX"], started), daemon=True)
    listener.start()
    with open(os.devnull, "rb") as nothing, TemporaryFile() as log:
        try:
            code = entry.run(entrance, keeper, env, (nothing.fileno(), told, log.fileno()))
        finally:
            os.close(told)
        listener.join(5)
        if started.is_set():
            return code
        log.seek(0)
        print(harmless(log.read(1 << 16).decode(errors="replace")), end="", file=sys.stderr, flush=True)
        return code or LAUNCH_FAILED


def _listen(pipe: int, sandbox: str, started: Event) -> None:
    with open(pipe, errors="replace") as keeper:
        name = keeper.readline(100).strip()
        if records.sandbox_of(name) == sandbox:
            daemon.release(name)
            started.set()
        while keeper.read(4096):
            pass
