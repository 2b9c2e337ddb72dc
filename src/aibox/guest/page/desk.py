"""What the page needs from whoever serves it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from aibox.guest.conversations.model import Conversation, Listing, Message
from aibox.guest.conversations.usage import Row

Action = Literal["terminal", "phone", "resume", "stop"]


@dataclass(frozen=True)
class Place:
    """A sandbox in which a conversation can start."""

    project: str
    workspace: str | None = None


@dataclass(frozen=True)
class Outcome:
    message: str
    id: str | None = None
    link: str | None = None
    qr: Sequence[Sequence[int]] | None = None  # the link, as rows of light and dark


class Desk(Protocol):
    """Any method may raise Refused, which the page shows."""

    @property
    def project(self) -> str | None:
        """The one project that it shows, if it is not for all."""

    @property
    def starts(self) -> Sequence[Action]:
        """The ways in which it can start a new conversation."""

    @property
    def options(self) -> Sequence[str]:
        """What aibox needs on its command line to reach the same store."""

    def listing(self, query: str | None) -> Listing: ...

    def messages(self, conversation: Conversation) -> Iterable[Message]: ...

    def usage(self) -> list[Row]: ...

    def places(self) -> list[Place]: ...

    def actions(self, conversation: Conversation) -> list[Action]:
        """What it can do with a conversation, in the state that it is in."""

    def act(self, action: Action, conversation: Conversation) -> Outcome: ...

    def start(self, action: Action, place: Place) -> Outcome: ...
