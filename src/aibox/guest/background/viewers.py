"""The terminals that are attached to a program. All see its output, and the last one used sets its size."""

import asyncio
from contextlib import suppress

from aibox.core.errors import Refused
from aibox.guest.background import wire
from aibox.guest.background.terminal import Terminal
from aibox.guest.background.wire import Kind
from aibox.guest.screen import paint
from aibox.guest.screen.emulator import Emulator

_BACKLOG = 1 << 20  # bytes that a viewer may fall behind
_LARGEST = 1000  # rows or columns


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
            writer.write(wire.pack(Kind.OUTPUT, output))
            if writer.transport.get_write_buffer_size() > _BACKLOG:
                writer.write(wire.pack(Kind.OUTPUT, paint.leave(self._screen)))
                self._catching_up[writer] = asyncio.create_task(self._catch_up(writer))

    def end(self, code: int) -> None:
        for writer in list(self._writers):
            self._dismiss(writer, wire.pack(Kind.ENDED, bytes([code])))

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, size: bytes) -> None:
        self._fit(size)
        writer.write(wire.pack(Kind.OUTPUT, paint.arrive(self._screen)))
        self._writers.add(writer)
        try:
            while (message := await wire.read(reader))[0] != Kind.DETACH:
                kind, body = message
                size = body if kind == Kind.RESIZE else size
                self._fit(size)
                if kind == Kind.KEYS:
                    with suppress(Refused):  # a real terminal drops keys too, once nothing reads them
                        await self._terminal.press(body)
            self._dismiss(writer, wire.pack(Kind.DONE))
        finally:
            self._writers.discard(writer)

    async def _catch_up(self, writer: asyncio.StreamWriter) -> None:
        """A stalled terminal must not hold the program up. It skips ahead, to the screen as it is by then."""
        with suppress(OSError):
            await writer.drain()
            if writer in self._writers:
                writer.write(wire.pack(Kind.OUTPUT, paint.arrive(self._screen)))
        del self._catching_up[writer]

    def _dismiss(self, writer: asyncio.StreamWriter, last: bytes) -> None:
        if writer in self._writers:
            self._writers.remove(writer)
            missed = paint.arrive(self._screen) if writer in self._catching_up else b""
            writer.write(wire.pack(Kind.OUTPUT, missed + paint.leave(self._screen)) + last)

    def _fit(self, size: bytes) -> None:
        rows, columns = (min(count, _LARGEST) for count in wire.SIZE.unpack(size))
        grid = self._screen.grid
        if min(rows, columns) > 1 and (rows, columns) != (len(grid.rows), grid.columns):
            self._screen.resize(rows, columns)
            self._terminal.resize(rows, columns)
