"""Start a detached program, from a process that is split off the `aibox` command.

The fork comes first, since on macOS a process that has used threads cannot fork safely. Until it is released,
the child has the terminal, for its progress, its questions and its errors. It then stays for as long as the
program does, like any other run: it holds the same locks, and has the same companions.
"""

import os
import sys
from collections.abc import Callable
from tempfile import TemporaryFile
from threading import Event, Thread

from aibox.core import inside
from aibox.core.errors import LAUNCH_FAILED
from aibox.core.text import harmless
from aibox.detached.inside import records
from aibox.host.terminal import tell
from aibox.runtimes import entry
from aibox.runtimes.entry import Run

_LOG_BYTES = 1 << 16
_to_parent = -1


def split() -> None:
    """Returns in the child. The parent prints the line given to `_release`, or exits as the child does."""
    global _to_parent
    from_child, _to_parent = os.pipe()
    if not (child := os.fork()):
        os.closerange(3, _to_parent)  # or a caller that waits for EOF on an inherited pipe would hang
        os.closerange(_to_parent + 1, 256)
        return
    os.close(_to_parent)
    while True:
        try:
            if line := os.read(from_child, 4096):
                os.write(1, line)
                if os.isatty(1) and os.isatty(2):
                    os.write(2, b"`aibox attach` joins it, and `aibox peek` shows its screen.\n")
                os._exit(0)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            os._exit(code if code >= 0 else 128 - code)
        except KeyboardInterrupt:
            if os.getsid(child) == child:  # the child has left the terminal, and got no SIGINT
                os._exit(130)


def detached(run: Run, started: Callable[[], None]) -> int:
    """Run the program on a terminal of its own, print its id, and return its exit code."""
    if os.getsid(0) != os.getpid():
        os.setsid()  # neither Ctrl-C nor a closed terminal now reaches this process or its children
    pty_host = [inside.GUEST, "background.keeper", inside.HOME, run.env.pop("AIBOX_TAG", ""), *run.argv]
    heard, told = os.pipe()
    running = Event()

    def listen() -> None:
        with open(heard, errors="replace") as output:
            name = output.readline(100).strip()
            if records.sandbox_of(name) == run.env["AIBOX_SANDBOX"]:
                run.program_id = name
                _tell_log(log.fileno())  # what came before the program, such as a dev container's commands
                _release(name)
                running.set()
                started()
            while output.read(4096):
                pass

    listener = Thread(target=listen, daemon=True)
    with open(os.devnull, "rb") as nothing, TemporaryFile() as log:
        listener.start()
        try:
            code = entry.run(run.entrance, pty_host, run.env, (nothing.fileno(), told, log.fileno()))
        finally:
            os.close(told)
        listener.join(5)
        if running.is_set():
            return code
        _tell_log(log.fileno())
        return code or LAUNCH_FAILED


def _release(line: str) -> None:
    """Close the standard streams, and let the parent print this line and exit."""
    sys.stderr.flush()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    try:
        os.write(_to_parent, f"{line}\n".encode())
    except BrokenPipeError:
        return  # the parent was killed, and `aibox ps` shows the program


def _tell_log(log: int) -> None:
    """Its end, which is where a failure stands."""
    end = os.pread(log, _LOG_BYTES, max(0, os.fstat(log).st_size - _LOG_BYTES))
    tell(harmless(end.decode(errors="replace")), end="")
