"""How a use case talks to the user, without knowing about terminals."""

from contextlib import AbstractContextManager
from typing import Protocol


class Step(Protocol):
    def note(self, line: str) -> None:
        """Show what is happening right now."""

    def progress(self, done: int, total: int | None = None) -> None:
        """Show bytes done."""


class Ui(Protocol):
    """All of it goes to stderr, with control characters made harmless."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def step(self, label: str, *, routine: bool = False) -> AbstractContextManager[Step]:
        """Show that slow work is going on. Quick work shows nothing, nor does `routine` work in a log."""

    def confirm(self, question: str) -> None:
        """Return if the user agrees or gave `--yes`, else raise Declined."""

    def ask(self, question: str) -> bool | None:
        """The user's yes or no to an offer, or None if there is no terminal to ask on."""
