"""Tell a page only what changed, since twenty thousand rows are too many to send every few seconds."""

import os
import threading
from collections.abc import Iterable

from aibox.guest.conversations.model import Conversation


class Feed:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run = os.urandom(4).hex()
        self._step = 0
        self._rows: dict[str, tuple[int, Conversation | None]] = {}  # None once it is gone

    def latest(self, name: str) -> Conversation | None:
        return self._rows.get(name, (0, None))[1]

    def since(self, revision: str, now: Iterable[Conversation]) -> tuple[str, dict[str, Conversation | None]]:
        """The new revision, and what differs from the given one. An unknown one gets everything."""
        run, _, step = revision.partition("-")
        seen = int(step) if run == self._run and step.isdecimal() and len(step) < 12 else 0
        with self._lock:
            self._step += 1
            current = dict.fromkeys(self._rows) | {each.id: each for each in now}
            for name, row in current.items():
                if row != self.latest(name):
                    self._rows[name] = (self._step, row)
            changed = {name: row for name, (at, row) in self._rows.items() if at > seen}
            return f"{self._run}-{self._step}", changed
