"""How a use case talks to the user, without knowing about terminals."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from aibox.core.errors import Declined


class Offer(NamedTuple):
    """What aibox found, and would bring into the sandbox if the user agrees. See cli/offers.py."""

    # A first launch does not repeat an offer whose key was declined. Put the project's path in it if the
    # offer is about one project.
    key: str
    lines: list[str]  # what was found, and where it would go
    accept: Callable[[], object]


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


class Silent:
    """For work that goes on while a program has the terminal. It shows nothing, and agrees to nothing."""

    def say(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def note(self, line: str) -> None: ...

    def progress(self, done: int, total: int | None = None) -> None: ...

    def step(self, label: str, *, routine: bool = False) -> AbstractContextManager[Step]:
        return nullcontext(self)

    def confirm(self, question: str) -> None:
        raise Declined(f"this needs your answer: {question}", "Nothing was changed. Run it on the host.")

    def ask(self, question: str) -> bool | None:
        return None
