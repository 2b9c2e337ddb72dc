"""What the watcher says on a run's terminal while the run goes on."""

import os
import shlex
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

from aibox.access.ledger import Ledger
from aibox.core.text import listed, one_line

DELAY_S = 0.5  # a run that ends sooner names what was set aside by itself
_NAMED = 3


class Alerts:
    def __init__(self) -> None:
        self.runs: dict[socket.socket, str] = {}  # each with its terminal
        self.untold: dict[str, float] = {}  # what was set aside, and when
        self._last_terminal = ""  # for news of a program that its run has left behind

    def add_run(self, connection: socket.socket, terminal: str) -> None:
        self.runs[connection], self._last_terminal = terminal, terminal or self._last_terminal

    def note_set_aside(self, paths: Iterable[str]) -> None:
        self.untold |= dict.fromkeys(paths, time.monotonic())

    def tell_set_aside(self, ledger: Ledger) -> None:
        """Soon, since it may be a file that the user has just saved."""
        if not self.untold or time.monotonic() - min(self.untold.values()) < DELAY_S:
            return
        still, self.untold = sorted(self.untold.keys() & ledger.set_aside), {}
        if names := [os.path.relpath(name, ledger.project) for name in still]:
            review = ["aibox", "-C", ledger.project, "review", *(names if len(names) <= _NAMED else ())]
            self.tell(
                f"held back, in case the sandbox wrote it: {listed(names, _NAMED)}",
                f"If it is yours, this brings it back: {shlex.join(review)}",
            )

    def tell(self, news: str, advice: str, *, paused: bool = False) -> None:
        """With a bell, since the user may be in another window."""
        first, second = f"aibox: {one_line(news)}", one_line(advice)
        if self.runs and not paused:  # over the top rows, and the cursor stays where the program has it
            text = f"\a\x1b7\x1b[H\x1b[0;7m{first}\x1b[K\r\n{second}\x1b[K\x1b8"
        else:
            text = f"\a\r\n{first}\r\n{second}\r\n"
        flags = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK
        for terminal in {*self.runs.values()} - {""} or {self._last_terminal}:
            with suppress(OSError), open(os.open(terminal, flags), "w") as screen:
                screen.write(text)
