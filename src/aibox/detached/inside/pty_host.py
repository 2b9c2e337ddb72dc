"""Keep one detached program: its terminal, its screen, and in the end its exit code.

usage: HOME TAG PROGRAM [ARGS]. It prints the program's id once that runs, and ends when the program does.
"""

import asyncio
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aibox.core import presence
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.detached.inside import records, terminal
from aibox.detached.inside.emulator import Emulator
from aibox.detached.inside.records import Peek, Program
from aibox.detached.inside.terminal import Kind, Terminal, Typist, Viewers

ROWS, COLUMNS = 40, 120  # until someone attaches
_SAVE_EVERY = 2  # seconds: all that the last screen can lose if the keeper is killed
_GRACE = 3  # seconds, between the steps of `stop`


def main(args: list[str]) -> int:
    home, tag, *argv = args
    if not shutil.which(argv[0]):
        exists = "/" in argv[0] and os.path.exists(argv[0])
        problem = "not executable" if exists else "command not found in the sandbox"
        print(f"error: {argv[0]}: {problem}\nNothing was started.", file=sys.stderr)
        return 126 if exists else 127
    return asyncio.run(_keep(Path(home), argv, tag))


async def _keep(home: Path, argv: list[str], tag: str) -> int:
    folder = None
    try:
        folder = records.claim(os.environ["AIBOX_SANDBOX"], home)
        presence.hold(folder / records.LOCK)
        keeper = PtyHost(home, Program(folder.name, argv, tag, time.time()))
        await asyncio.start_unix_server(keeper.serve, folder / records.SOCKET)
    except OSError as error:
        if folder:
            remove_tree(folder)
        raise AiboxError(f"cannot start {argv[0]}: {error}", "Nothing was started.") from error
    with suppress(OSError):
        os.write(1, f"{folder.name}\n".encode())
    try:
        return await keeper.run()
    finally:
        (folder / records.SOCKET).unlink(missing_ok=True)


class PtyHost:
    def __init__(self, home: Path, program: Program) -> None:
        self._home, self._saved = home, Peek(program, "")
        records.write(self._saved, home)
        env = os.environ | {"AIBOX_PROGRAM": program.id}
        if env.get("TERM", "dumb") == "dumb":  # started by a script or by cron
            env["TERM"] = "xterm-256color"
        self._screen = Emulator(ROWS, COLUMNS)
        self._terminal = Terminal(program.argv, env, ROWS, COLUMNS)
        self._viewers = Viewers(self._terminal, self._screen)
        self._typist = Typist(self._terminal, self._screen)
        self._interrupted = ""
        self._ended = asyncio.Event()
        self._clients: set[asyncio.Task[object] | None] = set()

        loop = asyncio.get_running_loop()
        loop.add_reader(self._terminal.file, self._take_output)
        loop.add_signal_handler(signal.SIGCHLD, self._check)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            loop.add_signal_handler(number, self._pass_on, number)

    async def run(self) -> int:
        self._check()
        while not await self._ends_within(_SAVE_EVERY):
            self._save()
        self._terminal.signal_all(signal.SIGHUP, signal.SIGCONT)
        for _ in range(16):  # bounded, since a child that it left behind may write for ever
            self._take_output()
        status = self._terminal.process.returncode
        code = status if status >= 0 else 128 - status
        self._save(code)
        self._viewers.end(code)
        if clients := {client for client in self._clients if client}:
            await asyncio.wait(clients, timeout=_GRACE)
        return code

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(asyncio.current_task())
        try:
            kind, body = await terminal.read(reader)
            if kind == Kind.ATTACH and self._saved.program.running:
                await self._viewers.serve(reader, writer, body)
            elif kind != Kind.ATTACH:
                writer.write(await self._answer(kind, body))
            writer.close()
            await writer.wait_closed()
        except (OSError, EOFError, ValueError):
            writer.close()  # the client has left
        finally:
            self._clients.discard(asyncio.current_task())

    async def _answer(self, kind: Kind, body: bytes) -> bytes:
        try:
            if kind == Kind.SEND:
                await self._typist.enter(body)
            elif kind == Kind.STOP:
                await self._stop()
        except AiboxError as error:
            return terminal.pack(Kind.REFUSED, f"{error.message}\n{error.hint}".encode())
        self._take_output()
        return terminal.pack(Kind.DONE, self._screen.text().encode())

    async def _stop(self) -> None:
        """A shell with a prompt ignores TERM, and ends when its terminal hangs up."""
        self._note_interruption()
        for number, seconds in ((signal.SIGTERM, _GRACE), (signal.SIGHUP, 1), (signal.SIGKILL, 60)):
            self._terminal.signal_all(number, signal.SIGCONT)
            if await self._ends_within(seconds):
                return
        raise AiboxError(
            "the program does not end, even when it is killed", "`aibox stop` stops its sandbox."
        )

    def _take_output(self) -> None:
        if data := self._terminal.read():
            self._viewers.show(data)

    def _pass_on(self, number: signal.Signals) -> None:
        """The sandbox is stopping, and may not wait for long."""
        self._note_interruption()
        self._save()
        self._terminal.signal_all(number, signal.SIGCONT)

    def _note_interruption(self) -> None:
        """A full-screen program wipes its screen as it ends. Whoever stops one still wants to see it."""
        if self._screen.grid is not self._screen.main:
            self._interrupted = self._screen.text()

    def _check(self) -> None:
        if self._terminal.process.poll() is not None:
            self._ended.set()

    async def _ends_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), seconds)
        return self._ended.is_set()

    def _save(self, code: int | None = None) -> None:
        program = self._saved.program if code is None else replace(self._saved.program, exit_code=code)
        wiped = self._interrupted if self._screen.grid is self._screen.main else ""
        if (look := Peek(program, wiped + self._screen.text())) != self._saved:
            self._saved = look
            with suppress(OSError):  # a full disk must not end the program
                records.write(look, self._home)
