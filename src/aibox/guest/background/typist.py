"""Type a line into a program so that it arrives as one, and is then entered."""

import asyncio
from collections.abc import Callable

from aibox.core.errors import Refused
from aibox.guest.background.terminal import Terminal
from aibox.guest.screen.emulator import Emulator
from aibox.guest.screen.modes import PASTE

_LONGEST_LINE = 4095  # the kernel drops the rest, unless the program reads key by key
_LONGEST_TYPED = 256
_SHORTEST_BURST = 3
_PATIENCE = 5  # seconds
_PAUSE = 0.25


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
                raise Refused(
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
        await _until(lambda: not self._terminal.has_unread_input, _PATIENCE)
        # A busy program reads keys long before it acts on them, and only its screen tells when it has.
        if takes_pastes and not pasted and len(ending) >= _SHORTEST_BURST:
            await _until(lambda: self._times_shown(ending) > before, _PATIENCE)
        await asyncio.sleep(_PAUSE if text else 0)

    def _times_shown(self, letters: str) -> int:
        return "".join(self._screen.text().split()).count(letters)


async def _until(condition: Callable[[], bool], seconds: float) -> None:
    for _ in range(int(seconds / 0.02)):
        await asyncio.sleep(0.02)
        if condition():
            return
