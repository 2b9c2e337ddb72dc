"""Run a program that the user's shell started with `&`, and tell the host when it first reads.

The host must stop then, and no sooner. No pipe tells of a reader, but a terminal does: the kernel stops a
background job that reads it. So the program's stdin is a terminal, whose session this process leads.
"""

import fcntl
import os
import signal
import termios
from contextlib import suppress
from threading import Thread

from aibox.core import inside

_FORWARDED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGPIPE)
_END_OF_INPUT = b"\x04" * 256  # a terminal's is good for one read


def main(args: list[str]) -> int:
    """The first argument is a pipe to make, which gets "r" if the program reads, and else "e" at its end."""
    os.mkfifo(args[0])
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    mode = termios.tcgetattr(slave)
    mode[3] &= ~termios.ECHO  # the user's terminal does that
    termios.tcsetattr(slave, termios.TCSANOW, mode)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # the program may set the mode, which is its alone
    signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
    with open(args[0], "wb", buffering=0) as host:
        os.unlink(args[0])
        program = os.posix_spawn(
            inside.ENTER,
            [inside.ENTER, *args[1:]],
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, slave, 0)],
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these
        )
        Thread(target=_copy, args=(0, master, _END_OF_INPUT), daemon=True).start()
        Thread(target=_copy, args=(master, 2), daemon=True).start()  # a prompt on /dev/tty
        Thread(target=_forward_signals, args=(program,), daemon=True).start()
        while os.WIFSTOPPED(status := os.waitpid(program, os.WUNTRACED)[1]):
            if os.WSTOPSIG(status) == signal.SIGTTIN and not host.closed:
                with suppress(OSError), host:
                    host.write(b"r")
                os.tcsetpgrp(slave, program)
                os.killpg(program, signal.SIGCONT)
        with suppress(OSError, ValueError):  # it was closed
            host.write(b"e")
    with suppress(OSError):
        os.tcsetpgrp(slave, os.getpid())  # or what the program left running would get a SIGHUP
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _copy(source: int, sink: int, last: bytes = b"") -> None:
    with suppress(OSError):
        while data := os.read(source, 4096):
            os.write(sink, data)
        os.write(sink, last)


def _forward_signals(program: int) -> None:
    with suppress(ProcessLookupError):
        while True:
            os.killpg(program, signal.sigwait(_FORWARDED))
