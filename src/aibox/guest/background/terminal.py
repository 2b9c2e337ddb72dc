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

from aibox.guest.errors import Refused
from aibox.guest.live import processes

_IUTF8 = 0x4000  # so that Backspace takes a whole character
_LONGEST_LINE = 4095  # the kernel drops the rest, unless the program reads key by key
_PATIENCE = 10  # seconds, for a program to take some of its input
# Agents take keys that come in a burst for a paste, and an Enter within it for a line break.
_PAUSE_BEFORE_ENTER = 0.25


class Terminal:
    def __init__(self, argv: list[str], env: Mapping[str, str], rows: int, columns: int) -> None:
        # The program's end stays open here too, which shows how much input it has yet to read.
        self.file, self._inner = os.openpty()
        os.set_blocking(self.file, False)
        mode = termios.tcgetattr(self._inner)
        mode[0] |= _IUTF8
        termios.tcsetattr(self._inner, termios.TCSANOW, mode)
        self.resize(rows, columns)
        self._typing = asyncio.Lock()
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

    async def type_line(self, text: bytes, *, takes_pastes: bool) -> None:
        by_line = termios.tcgetattr(self._inner)[3] & termios.ICANON
        if by_line and max(map(len, text.splitlines()), default=0) > _LONGEST_LINE:
            raise Refused(
                f"this program's terminal takes lines of up to {_LONGEST_LINE} bytes",
                "Nothing was typed. Put the text in a file in the project, and send its name.",
            )
        # Typed, a line break would send half of the text, and a tab would complete a word.
        if takes_pastes and b"\x1b" not in text and (len(text) > 256 or set(text) & set(b"\t\r\n")):
            text = b"\x1b[200~" + text + b"\x1b[201~"
        async with self._typing:
            await self.press(text)
            if text and not by_line:
                await self._taken()
                await asyncio.sleep(_PAUSE_BEFORE_ENTER)
            await self.press(b"\r")
            await self._taken(seconds=0.2)

    def signal_all(self, *numbers: signal.Signals) -> None:
        """Signal everything on this terminal, whatever process group a shell has put it in."""
        for process in processes.table():
            for number in numbers if process.session == self.process.pid else ():
                with suppress(OSError):
                    os.kill(process.pid, number)

    async def _taken(self, seconds: float = _PATIENCE) -> None:
        for _ in range(int(seconds * 100)):
            await asyncio.sleep(0.01)
            if not any(fcntl.ioctl(self._inner, termios.FIONREAD, bytes(4))):
                return

    def _spawn(self, argv: list[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(argv, env=env, preexec_fn=self._take_over)

    def _take_over(self) -> None:
        os.login_tty(self._inner)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # whoever started us may ignore them
            signal.signal(number, signal.SIG_DFL)
