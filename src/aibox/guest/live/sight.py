"""How an agent's own code tells what it is doing."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Run:
    """An agent that has just been started."""

    pid: int
    args: list[str]
    home: Path
    started: float

    def has(self, *words: str) -> bool:
        return any(word in self.args for word in words)

    def value_of(self, *options: str) -> str:
        """What follows the first of these words, or nothing."""
        for word, following in zip(self.args, [*self.args[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in options:
                return value if equals else following
        return ""


@dataclass(frozen=True)
class Sight:
    working: bool = False  # or else it waits for the user: for a prompt, an answer or a permission
    conversation: str = ""
    remote: str = ""  # the conversation's id at the agent's own site


# Asked for its next sight twice a second, so it should read little.
Observer = Callable[[Run], Iterator[Sight]]


def blind(_: Run) -> Iterator[Sight]:
    while True:
        yield Sight()


def conversation_id(word: str) -> str:
    """The word, if it is a UUID. Agents also resume by a title or a number."""
    return word if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word) else ""
