"""A detached program's pseudo-terminal, and what reaches it: attached terminals, and lines to type."""

import asyncio
import errno
import fcntl
import os
import signal
import socket
import struct
import subprocess
import termios
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import TYPE_CHECKING

from aibox.core import processes
from aibox.core.errors import AiboxError
from aibox.detached.inside import emulator
from aibox.detached.inside.emulator import PASTE, Emulator

_IUTF8 = 0x4000  # so that Backspace takes a whole character
_INPUT_TIMEOUT_S = 10  # seconds, for a program to take some of its input

_BACKLOG = 1 << 20  # bytes that a viewer may fall behind
_LARGEST = 1000  # rows or columns

_LONGEST_LINE = 4095  # the kernel drops the rest, unless the program reads key by key
_LONGEST_TYPED = 256
_SHORTEST_BURST = 3
_ECHO_TIMEOUT_S = 5  # seconds
_PAUSE = 0.25

if TYPE_CHECKING:
    from asyncio import StreamReader

HEADER = struct.Struct("!BI")
SIZE = struct.Struct("!HH")  # rows and columns
LONGEST_TEXT = 1_000_000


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
                if (waited := waited + 0.01) > _INPUT_TIMEOUT_S:
                    raise AiboxError(
                        "the program is not reading its input", "Part of it was typed."
                    ) from None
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


class Viewers:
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
            if writer.transport.get_write_buffer_size() > _BACKLOG:
                writer.write(pack(Kind.OUTPUT, emulator.leave(self._screen)))
                self._catching_up[writer] = asyncio.create_task(self._catch_up(writer))

    def end(self, code: int) -> None:
        for writer in list(self._writers):
            self._dismiss(writer, pack(Kind.ENDED, bytes([code])))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: bytes) -> None:
        self._fit(size)
        writer.write(pack(Kind.OUTPUT, emulator.arrive(self._screen)))
        self._writers.add(writer)
        try:
            while (message := await read(reader))[0] != Kind.DETACH:
                kind, body = message
                size = body if kind == Kind.RESIZE else size
                self._fit(size)
                if kind == Kind.KEYS:
                    with suppress(AiboxError):  # a real terminal drops keys too, once nothing reads them
                        await self._terminal.press(body)
            self._dismiss(writer, pack(Kind.DONE))
        finally:
            self._writers.discard(writer)

    async def _catch_up(self, writer: asyncio.StreamWriter) -> None:
        """A stalled terminal must not hold the program up. It skips ahead, to the screen as it is by then."""
        with suppress(OSError):
            await writer.drain()
            if writer in self._writers:
                writer.write(pack(Kind.OUTPUT, emulator.arrive(self._screen)))
        del self._catching_up[writer]

    def _dismiss(self, writer: asyncio.StreamWriter, last: bytes) -> None:
        if writer in self._writers:
            self._writers.remove(writer)
            missed = emulator.arrive(self._screen) if writer in self._catching_up else b""
            writer.write(pack(Kind.OUTPUT, missed + emulator.leave(self._screen)) + last)

    def _fit(self, size: bytes) -> None:
        rows, columns = (min(count, _LARGEST) for count in SIZE.unpack(size))
        grid = self._screen.grid
        if min(rows, columns) > 1 and (rows, columns) != (len(grid.rows), grid.columns):
            self._screen.resize(rows, columns)
            self._terminal.resize(rows, columns)


class Typist:
    def __init__(self, terminal: Terminal, screen: Emulator) -> None:
        self._terminal, self._screen = terminal, screen
        self._turn = asyncio.Lock()

    async def enter(self, text: bytes) -> None:
        terminal = self._terminal
        async with self._turn:
            if not terminal.edits_lines:
                await self._type_and_pause(text)
            elif max(map(len, text.splitlines()), default=0) <= _LONGEST_LINE:
                await terminal.press(text)
            else:
                raise AiboxError(
                    f"this program's terminal takes lines of up to {_LONGEST_LINE} bytes",
                    "Nothing was typed. Put the text in a file in the project, and send its name.",
                )
            await terminal.press(b"\r")
            await _until(lambda: not terminal.has_unread_input, _PAUSE)

    async def _type_and_pause(self, text: bytes) -> None:
        """Agents take a burst of keys for a paste, and an Enter soon after it for a line break."""
        takes_pastes = self._screen.modes.on(PASTE) and b"\x1b" not in text
        # Typed, a line break would send half of the text, and a tab would complete a word.
        pasted = takes_pastes and (len(text) > _LONGEST_TYPED or bool(set(text) & set(b"\t\r\n")))
        ending = "".join(text.decode(errors="replace").split())[-8:]
        before = self._times_shown(ending)
        await self._terminal.press(b"\x1b[200~" + text + b"\x1b[201~" if pasted else text)
        await _until(lambda: not self._terminal.has_unread_input, _ECHO_TIMEOUT_S)
        # A busy program reads keys long before it acts on them, and only its screen tells when it has.
        if takes_pastes and not pasted and len(ending) >= _SHORTEST_BURST:
            await _until(lambda: self._times_shown(ending) > before, _ECHO_TIMEOUT_S)
        await asyncio.sleep(_PAUSE if text else 0)

    def _times_shown(self, letters: str) -> int:
        return "".join(self._screen.text().split()).count(letters)


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    for _ in range(int(seconds / 0.02)):
        await asyncio.sleep(0.02)
        if condition():
            return


class Kind(IntEnum):
    # A client's first message says what it wants.
    PEEK = 1
    SEND = 2
    STOP = 3
    ATTACH = 4  # with its size
    # From an attached client.
    KEYS = 5
    RESIZE = 6
    DETACH = 7
    # From the keeper.
    OUTPUT = 8
    DONE = 9
    REFUSED = 10  # with the reason, and a hint on the next line
    ENDED = 11  # with the exit code


def pack(kind: Kind, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body


async def read(reader: "StreamReader") -> tuple[Kind, bytes]:
    """Raises EOFError if the client has gone."""
    kind, length = HEADER.unpack(await reader.readexactly(HEADER.size))
    return Kind(kind), await reader.readexactly(length)


def receive(connection: socket.socket) -> tuple[Kind, bytes]:
    """Raises ConnectionError if the keeper has gone."""
    kind, length = HEADER.unpack(_exactly(connection, HEADER.size))
    return Kind(kind), _exactly(connection, length)


def _exactly(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data
