"""A pseudo-terminal between the user's terminal and a program, with job control. On the warm path.

The kernel stops a job on Ctrl-Z only if its parent is in its session. So a forked leader owns the terminal
as a shell would, and tells this process when to stop too.

In a pipeline or the background, other programs share the user's terminal. There the program starts in the
background of its own, so the kernel stops it when it reads or sets the mode. Only then does it get the keys.
"""

import fcntl
import os
import signal
import termios
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from select import select

from aibox.host import terminal
from aibox.runtimes.entry import Filters, Streams

_BLOCK = 1 << 16
_WANTS_TERMINAL = (signal.SIGTTIN, signal.SIGTTOU)
_TO_FRONT, _GO_ON = b"f", b"."


class Pty:
    def __init__(self, user: int, streams: Streams) -> None:
        """`user` is a stream of the user's terminal."""
        self._user, self._output, self._shared = user, terminal.output(), not terminal.is_ours()
        self._has_keys = not self._shared
        self._master, self.slave = os.openpty()
        os.set_blocking(self._master, False)
        mode = termios.tcgetattr(self.slave if self._shared else user)  # or it may be that of a prompt
        if self._shared:
            mode[1] &= ~termios.OPOST  # the user's terminal does that
        termios.tcsetattr(self.slave, termios.TCSANOW, mode)
        self.resize()
        stdin, stdout, stderr = (self.slave if os.isatty(stream) else stream for stream in streams)
        self.streams = stdin, stdout, stderr
        self.session = self.group = 0
        self._unsent, self._files = b"", [self._master]
        self._echo = b""  # about to come, of lines that the user's terminal has shown already

    def resize(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self._output, termios.TIOCGWINSZ, bytes(8))
            fcntl.ioctl(self.slave, termios.TIOCSWINSZ, size)

    def lead(self, spawn: Callable[[], int]) -> int:
        """Fork the leader, which ends as its child does. `spawn` starts that in a group of its own."""
        (self._stops, stopped), (resumed, self._resume) = os.pipe(), os.pipe()
        if not (leader := os.fork()):
            try:
                _lead(self.slave, spawn, stopped, resumed, in_front=self._has_keys)
            finally:
                os._exit(1)
        self._files += (self._stops, self._resume)
        os.close(stopped)
        os.close(resumed)
        self.session, self.group = leader, int.from_bytes(os.read(self._stops, 4))
        return leader

    def carry(self, filters: Filters) -> None:
        """Copy both ways until the leader ends, or the user's terminal is closed."""
        with suppress(OSError, termios.error):
            while True:
                in_front = terminal.in_foreground(self._user)
                is_raw = in_front and self._has_keys
                with terminal.RawMode(self._user, shared=self._shared) if is_raw else nullcontext():
                    if not self._copy(filters, in_front=in_front):
                        continue
                    self._show(filters, blocks=64)  # bounded: what it left behind may write for ever
                if not (stop := os.read(self._stops, 1)):
                    return
                os.write(self._resume, self._follow(stop[0]))
                while self._shared and self._has_keys and terminal.has_line():
                    self._take_line(filters)  # in raw mode, a Ctrl-D from before would be a NUL

    def _follow(self, stop: int) -> bytes:
        """Stop as the program did, and return how it is to go on."""
        wants_keys = stop in _WANTS_TERMINAL
        if not (wants_keys and terminal.in_foreground(self._user)):
            if callable(handler := signal.getsignal(signal.SIGTSTP)):
                signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.kill(0, stop if wants_keys else signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
            self.resize()
        if wants_keys and terminal.in_foreground(self._user):
            self._has_keys = True
            return _TO_FRONT
        if wants_keys:
            time.sleep(terminal.POLL_S)  # the kernel does not stop a job whose shell has gone
        return _GO_ON

    def hang_up(self) -> None:
        while self._files:
            os.close(self._files.pop())

    def _copy(self, filters: Filters, *, in_front: bool) -> bool:
        """Returns True when the job stops or ends, and False when it moves to the front or the back."""
        typed, _ = filters
        while terminal.in_foreground(self._user) == in_front:
            listens = in_front and not self._unsent and (self._has_keys or terminal.takes_lines())
            sources = [self._master, self._stops, *([self._user] if listens else [])]
            sinks = [self._master] if self._unsent else []
            readable, _, _ = select(sources, sinks, [], None if in_front else terminal.POLL_S)
            if self._stops in readable:
                return True
            if self._user in readable and self._has_keys:
                if not (data := os.read(self._user, _BLOCK)):
                    raise ConnectionResetError
                self._unsent = typed(data)
            elif self._user in readable and terminal.has_line():
                self._take_line(filters)  # for a program that reads only once it can
            if self._unsent:
                with suppress(BlockingIOError):
                    self._unsent = self._unsent[os.write(self._master, self._unsent) :]
            if self._master in readable:
                self._show(filters, blocks=1)
        return False

    def _take_line(self, filters: Filters) -> None:
        typed, _ = filters
        self._unsent += (line := typed(os.read(0, _BLOCK) or b"\x04"))
        if termios.tcgetattr(self.slave)[3] & termios.ECHO:
            self._echo += line.removesuffix(b"\x04")

    def _show(self, filters: Filters, blocks: int) -> None:
        _, shown = filters
        with suppress(OSError):  # there is no more, or a job has outlived its terminal
            for _ in range(blocks):
                data, self._echo = os.read(self._master, _BLOCK).removeprefix(self._echo), b""
                if data:
                    terminal.write(self._output, shown(data))


def _lead(slave: int, spawn: Callable[[], int], stopped: int, resumed: int, *, in_front: bool) -> None:
    os.setsid()
    fcntl.ioctl(slave, termios.TIOCSCTTY, 0)
    for number in _WANTS_TERMINAL:
        signal.signal(number, signal.SIG_DFL)  # a shell ignores them in `$(...)`
    child = spawn()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
    if in_front:
        os.tcsetpgrp(slave, child)
    # `bwrap` starts only now, when the pipe of its options ends.
    for file in {int(name) for name in os.listdir("/proc/self/fd")} - {slave, stopped, resumed}:
        with suppress(OSError):
            os.close(file)
    os.write(stopped, child.to_bytes(4))
    while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        with suppress(OSError):
            os.write(stopped, bytes([os.WSTOPSIG(status)]))
        if os.read(resumed, 1) == _TO_FRONT:
            os.tcsetpgrp(slave, child)
        os.killpg(child, signal.SIGCONT)
    with suppress(OSError):
        os.tcsetpgrp(slave, os.getpid())  # or what the program left running would get a SIGHUP
    if os.WIFSIGNALED(status):
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
