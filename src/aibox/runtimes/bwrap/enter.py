"""Run a program in a bubblewrap sandbox, with the job control of the user's shell. On the warm path."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from aibox.core import inside, processes
from aibox.host import terminal
from aibox.runtimes.bwrap import redirects
from aibox.runtimes.bwrap.pty import Pty
from aibox.runtimes.bwrap.spawn import Run, Target
from aibox.runtimes.entry import Filters, Gate, Streams, Watchdog

_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def run(
    entrance: tuple[str, ...],
    argv: list[str],
    env: dict[str, str],
    streams: Streams | None,
    started: Callable[[], None],
    filters: Filters,
    gate: Gate,
) -> int:
    target = Target(*entrance)
    if streams is None:
        with redirects.piped() as streams:
            return _foreground(target, argv, env, streams, started, filters, gate)
    command = Run(target, [inside.ENTER, *argv], env, streams, own_session=True)
    try:
        return command.outcome(os.waitpid(command.pid, 0)[1])
    except KeyboardInterrupt:
        _Job(command).hang_up()
        raise


def _foreground(
    target: Target,
    argv: list[str],
    env: dict[str, str],
    streams: Streams,
    started: Callable[[], None],
    filters: Filters,
    gate: Gate,
) -> int:
    # One that is ignored, as by nohup, stays so.
    forwarded: set[int] = {number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN}
    # These would end `bwrap`, so it inherits them blocked. `env` frees them for the program.
    awaited = {*forwarded, signal.SIGCHLD}
    argv = ["/usr/bin/env", f"--default-signal={','.join(map(str, awaited))}", inside.ENTER, *argv]
    saved = terminal.SavedMode()
    pty = None if (user := terminal.find()) is None else Pty(user, streams)  # none gets the user's own
    streams = pty.streams if pty else streams

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        waiting, word = os.pipe()
        with open(waiting), open(word, "wb", buffering=0) as opening:
            lead = pty.lead if pty else None
            spawned = Run(target, argv, env, streams, own_session=not pty, lead=lead, gate=waiting)
            # Nothing is forwarded yet. If a signal ends this process, the pipe's end ends the program.
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            try:
                for step in gate:
                    step()
            except BaseException:
                opening.write(inside.NO_GO)
                os.waitpid(spawned.pid, 0)
                raise
            signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
            signal.raise_signal(signal.SIGCHLD)  # in case it has ended meanwhile
            opening.write(inside.GO)
        job = _Job(spawned, pty)

        def hang_up() -> None:
            job.hang_up()
            saved.rescue()

        with Watchdog(hang_up, keep_stdout=bool(saved)) as watchdog:
            started()
            status = _carry(pty, job, forwarded, filters) if pty else _wait(spawned, job, awaited)
            watchdog.cancel()
        if pty:
            job.leave(pty.slave)
        code = spawned.outcome(status)
        saved.restore(code)  # a shell resets the mode only if its own child dies of a signal
        return code
    finally:
        if pty:
            pty.hang_up()
            os.close(pty.slave)
        while signal.sigtimedwait(awaited, 0):
            pass  # meant for the program, which has ended
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _carry(pty: Pty, job: "_Job", forwarded: set[int], filters: Filters) -> int:
    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGWINCH:
            pty.resize()
        elif number == signal.SIGTSTP:  # Ctrl-Z in a pipeline. This process follows once that has stopped
            with suppress(ProcessLookupError):
                os.killpg(pty.group, number)
        elif number == signal.SIGHUP:
            job.hang_up()
        else:
            job.signal(number)

    stops = [signal.SIGTSTP] if signal.getsignal(signal.SIGTSTP) != signal.SIG_IGN else []
    before = {number: signal.signal(number, on_signal) for number in (*forwarded, *stops, signal.SIGWINCH)}
    mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, forwarded)
    try:
        pty.resize()
        pty.carry(filters)
        pty.hang_up()
        return os.waitpid(pty.session, 0)[1]
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in before.items():
            signal.signal(number, handler)


def _wait(spawned: Run, job: "_Job", awaited: set[int]) -> int:
    def report_end(waiter: int) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, spawned.pid, os.WEXITED | os.WNOWAIT)
            signal.pthread_kill(waiter, signal.SIGCHLD)

    if "threading" in sys.modules:  # a thread from before SIGCHLD was blocked may take the kernel's
        from threading import Thread, get_ident

        Thread(target=report_end, args=(get_ident(),), daemon=True).start()
    while True:
        # If a handler runs past its timeout, Python's sigtimedwait returns a signal that never came.
        caught = signal.sigwaitinfo(awaited)
        if caught.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(spawned.pid, os.WNOHANG)
            if ended:
                return status
        elif caught.si_signo == signal.SIGHUP:
            job.hang_up()
        else:
            job.signal(caught.si_signo)


class _Job:
    """The processes of one run, which are those in its mount namespace."""

    def __init__(self, spawned: Run, pty: Pty | None = None) -> None:
        self._mounts, self._program = spawned.mounts, spawned.program
        group, session = (pty.group, pty.session) if pty else (os.getpgrp(), os.getsid(0))
        self._groups, self._sessions = (group, spawned.program), (session, spawned.program)

    def signal(self, number: int) -> None:
        for process in processes.within("mnt", self._mounts):
            if process.group in self._groups or process.pid == self._program:
                process.signal(number)

    def hang_up(self) -> None:
        for process in processes.within("mnt", self._mounts):
            if process.session in self._sessions or process.pid == self._program:
                process.signal(signal.SIGHUP)
                process.signal(signal.SIGCONT)

    def leave(self, tty: int) -> None:
        """End what stays behind with the terminal open, as it would with a window that is closed."""
        device = os.fstat(tty).st_rdev
        for process in processes.within("mnt", self._mounts):
            if process.holds(device):
                process.signal(signal.SIGKILL)
