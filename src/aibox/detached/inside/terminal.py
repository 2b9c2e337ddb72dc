"""A detached program's pseudo-terminal, and its attached viewers."""

import asyncio
import errno
import fcntl
import os
import re
import signal
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from aibox.core import inside, processes
from aibox.core.errors import AiboxError
from aibox.detached.inside import emulator
from aibox.detached.inside.emulator import PASTE, Emulator
from aibox.detached.inside.messages import HEADER, SIZE, Kind, pack

_IUTF8 = 0x4000  # so that Backspace erases a whole character
_INPUT_TIMEOUT_S = 10  # for a program to read some of its input
_MAX_BACKLOG_BYTES = 1 << 20  # that a viewer may fall behind
_MAX_SIZE = 1000  # rows or columns

_MAX_LINE_BYTES = 4095  # in canonical mode the kernel drops the rest
_MAX_TYPED_BYTES = 256  # a longer text is pasted
_MIN_BURST = 3  # keys, from which an agent suspects a paste
_ECHO_TIMEOUT_S = 5
_PAUSE_S = 0.25


class Terminal:
    def __init__(self, argv: list[str], env: Mapping[str, str], rows: int, columns: int) -> None:
        # The slave stays open here too, so that FIONREAD can tell how much input is unread.
        self.file, self._slave = os.openpty()
        os.set_blocking(self.file, False)
        mode = termios.tcgetattr(self._slave)
        mode[0] |= _IUTF8
        termios.tcsetattr(self._slave, termios.TCSANOW, mode)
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
                if (waited := waited + 0.01) > _INPUT_TIMEOUT_S:
                    raise AiboxError(
                        "the program is not reading its input", "Part of it was typed."
                    ) from None
                await asyncio.sleep(0.01)

    @property
    def is_canonical(self) -> bool:
        """Whether the kernel gathers each line, rather than the program reading key by key."""
        return bool(termios.tcgetattr(self._slave)[3] & termios.ICANON)

    @property
    def has_unread_input(self) -> bool:
        return any(fcntl.ioctl(self._slave, termios.FIONREAD, bytes(4)))

    def signal_all(self, *numbers: signal.Signals) -> None:
        """Signal everything on this terminal, whatever process group a shell has put it in."""
        sessions = {self.process.pid}
        if signal.SIGKILL in numbers:  # a killed agent cannot end its commands, which have other sessions
            sessions |= {member.session for member in processes.family(self.process.pid)}
        for process in processes.table():
            for number in numbers if process.session in sessions else ():
                with suppress(OSError):
                    os.kill(process.pid, number)

    def _spawn(self, argv: list[str], env: Mapping[str, str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(argv, env=env, preexec_fn=self._set_up_child)

    def _set_up_child(self) -> None:
        os.login_tty(self._slave)
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # whoever started us may ignore them
            signal.signal(number, signal.SIG_DFL)


class Viewers:
    """The attached terminals."""

    def __init__(self, terminal: Terminal, screen: Emulator) -> None:
        self._terminal, self._screen = terminal, screen
        self._writers: set[asyncio.StreamWriter] = set()
        self._catching_up: dict[asyncio.StreamWriter, asyncio.Task[None]] = {}

    def show(self, output: bytes) -> None:
        replies = self._screen.feed(output)
        current = [writer for writer in self._writers if writer not in self._catching_up]
        if replies and not current:  # a real terminal answers for itself
            self._terminal.answer(replies)
        for writer in current:
            writer.write(pack(Kind.OUTPUT, output))
            if writer.transport.get_write_buffer_size() > _MAX_BACKLOG_BYTES:
                writer.write(pack(Kind.OUTPUT, emulator.reset(self._screen)))
                self._catching_up[writer] = asyncio.create_task(self._catch_up(writer))

    def end(self, code: int) -> None:
        for writer in list(self._writers):
            self._detach(writer, pack(Kind.ENDED, bytes([code])))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: bytes) -> None:
        self._resize(size)
        writer.write(pack(Kind.OUTPUT, emulator.repaint(self._screen)))
        self._writers.add(writer)
        try:
            while (message := await read(reader))[0] != Kind.DETACH:
                kind, body = message
                size = body if kind == Kind.RESIZE else size
                self._resize(size)
                if kind == Kind.KEYS:
                    with suppress(AiboxError):  # a real terminal drops keys too, once nothing reads them
                        await self._terminal.press(body)
            self._detach(writer, pack(Kind.DONE))
        finally:
            self._writers.discard(writer)

    async def _catch_up(self, writer: asyncio.StreamWriter) -> None:
        """A stalled terminal must not hold the program up. It skips ahead, to the screen as it is by then."""
        with suppress(OSError):
            await writer.drain()
            if writer in self._writers:
                writer.write(pack(Kind.OUTPUT, emulator.repaint(self._screen)))
        del self._catching_up[writer]

    def _detach(self, writer: asyncio.StreamWriter, last: bytes) -> None:
        if writer in self._writers:
            self._writers.remove(writer)
            missed = emulator.repaint(self._screen) if writer in self._catching_up else b""
            writer.write(pack(Kind.OUTPUT, missed + emulator.reset(self._screen)) + last)

    def _resize(self, size: bytes) -> None:
        rows, columns = (min(count, _MAX_SIZE) for count in SIZE.unpack(size))
        grid = self._screen.grid
        if min(rows, columns) > 1 and (rows, columns) != (len(grid.rows), grid.columns):
            self._screen.resize(rows, columns)
            self._terminal.resize(rows, columns)
            if inside.OWN_KERNEL in os.environ:  # gVisor's own terminals send none
                self._terminal.signal_all(signal.SIGWINCH)


class Sender:
    """Types the text of `aibox send`, and then Enter, or presses single keys."""

    def __init__(self, terminal: Terminal, screen: Emulator) -> None:
        self._terminal, self._screen = terminal, screen
        self._lock = asyncio.Lock()
        self.typed = 0.0  # when, just before the program could act on it

    async def press(self, keys: bytes) -> None:
        async with self._lock:
            await self._submit(keys)

    async def send(self, text: bytes) -> None:
        terminal = self._terminal
        async with self._lock:
            if not terminal.is_canonical:
                await self._type_and_pause(text)
            elif max(map(len, text.splitlines()), default=0) <= _MAX_LINE_BYTES:
                await terminal.press(text)
            else:
                raise AiboxError(
                    f"this program's terminal takes lines of up to {_MAX_LINE_BYTES} bytes",
                    "Nothing was typed. Put the text in a file in the project, and send its name.",
                )
            await self._submit(b"\r")

    async def _submit(self, keys: bytes) -> None:
        self.typed = time.time()
        await self._terminal.press(keys)
        await _until(lambda: not self._terminal.has_unread_input, _PAUSE_S, every=0.004)

    async def _type_and_pause(self, text: bytes) -> None:
        """Agents treat a burst of keys as a paste, and an Enter right after it as a line break."""
        takes_pastes = self._screen.modes.on(PASTE) and b"\x1b" not in text
        # Typed, a line break would send half of the text, and a tab would complete a word.
        pasted = takes_pastes and (len(text) > _MAX_TYPED_BYTES or bool(set(text) & set(b"\t\r\n")))
        if pasted:
            await self._type(b"\x1b[200~" + text + b"\x1b[201~", echo=b"")
            return
        typed = b""
        # Until it has drawn what came before them, Gemini CLI takes these two for its shortcuts.
        for part in filter(None, re.split(rb"(?<=.)(?=[?!])", text, maxsplit=1)):
            typed += part
            await self._type(part, echo=typed if takes_pastes else b"")

    async def _type(self, keys: bytes, echo: bytes) -> None:
        ending = "".join(echo.decode(errors="replace").split())[-8:]
        before = self._times_shown(ending)
        await self._terminal.press(keys)
        await _until(lambda: not self._terminal.has_unread_input, _ECHO_TIMEOUT_S)
        # A busy program reads keys long before it acts on them, and only its screen tells when it has.
        if len(ending) >= _MIN_BURST:
            await _until(lambda: self._times_shown(ending) > before, _ECHO_TIMEOUT_S)
        await asyncio.sleep(_PAUSE_S)

    def _times_shown(self, letters: str) -> int:
        return "".join(self._screen.text().split()).count(letters)


async def _until(condition: Callable[[], bool], seconds: float, every: float = 0.02) -> None:
    for _ in range(int(seconds / every)):
        await asyncio.sleep(every)
        if condition():
            return


async def read(reader: asyncio.StreamReader) -> tuple[Kind, bytes]:
    """Raises EOFError if the client has gone."""
    kind, length = HEADER.unpack(await reader.readexactly(HEADER.size))
    return Kind(kind), await reader.readexactly(length)
