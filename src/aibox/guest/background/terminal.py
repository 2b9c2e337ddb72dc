"""A program on a pseudo-terminal of its own."""

import asyncio
import errno
import fcntl
import os
import signal
import struct
import subprocess
import termios
from collections.abc import Mapping
from contextlib import suppress

from aibox.core import processes
from aibox.core.errors import Refused

_IUTF8 = 0x4000  # so that Backspace takes a whole character
_PATIENCE = 10  # seconds, for a program to take some of its input


class Terminal:
    def __init__(self, argv: list[str], env: Mapping[str, str], rows: int, columns: int) -> None:
        # The program's end stays open here too, which shows how much input it has yet to read.
        self.file, self._inner = os.openpty()
        os.set_blocking(self.file, False)
        mode = termios.tcgetattr(self._inner)
        mode[0] |= _IUTF8
        termios.tcsetattr(self._inner, termios.TCSANOW, mode)
        self.resize(rows, columns)
        try:
            self.process = self._spawn(argv, env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            self.process = self._spawn(["/usr/bin/env", "--", *argv], env)  # a script with no #! line

    def read(self) -> bytes:
        """What the program has written by now, in one piece of a bounded size."""
        data = b""
        with suppress(OSError):
            while len(data) < 1 << 16 and (more := os.read(self.file, 1 << 16)):
                data += more
        return data

    def resize(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.file, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def answer(self, reply: bytes) -> None:
        with suppress(OSError):
            os.write(self.file, reply)

    async def press(self, keys: bytes) -> None:
        waited = 0.0
        while keys:
            try:
                keys, waited = keys[os.write(self.file, keys) :], 0
            except BlockingIOError:
                if (waited := waited + 0.01) > _PATIENCE:
                    raise Refused("the program is not reading its input", "Part of it was typed.") from None
                await asyncio.sleep(0.01)

    @property
    def edits_lines(self) -> bool:
        """Whether the kernel gathers each line, rather than the program reading key by key."""
        return bool(termios.tcgetattr(self._inner)[3] & termios.ICANON)

    @property
    def has_unread_input(self) -> bool:
        return any(fcntl.ioctl(self._inner, termios.FIONREAD, bytes(4)))

    def signal_all(self, *numbers: signal.Signals) -> None:
        """Signal everything on this terminal, whatever process group a shell has put it in."""
        sessions = {self.process.pid}
        if signal.SIGKILL in numbers:  # which leaves it no time to end the commands that it is running
            sessions |= {member.session for member in processes.family(self.process.pid)}
        for process in processes.table():
            for number in numbers if process.session in sessions else ():
                with suppress(OSError):
                    os.kill(process.pid, number)

    def _spawn(self, argv: list[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(argv, env=env, preexec_fn=self._take_over)

    def _take_over(self) -> None:
        os.login_tty(self._inner)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # whoever started us may ignore them
            signal.signal(number, signal.SIG_DFL)
