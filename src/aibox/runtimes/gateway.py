"""A sandbox's gateway, as the use cases see it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from aibox.core.egress import Registries
from aibox.guest.gateway.messages import Crossing

Tap = Callable[[str, str, bytes], None]  # takes a route's token, and a request's path and body


@dataclass
class Seen:
    """What a watch found. It is complete once the watch has ended."""

    refused: list[Crossing] = field(default_factory=list)
    cut_short: bool = False  # the gateway stopped before the watch did


class Gateway(Protocol):
    def running(self) -> bool: ...

    def amend(self, allow: Sequence[str], deny: Sequence[str], registries: Registries) -> None:
        """Add entries to the rules of a running gateway, and return once they are in force."""

    def watch(self, tokens: Sequence[str], tap: Tap | None) -> AbstractContextManager[Seen]:
        """Note refusals for as long as the block runs, and tap the routes with these tokens."""

    def log(self, *, follow: bool = False) -> Iterator[Crossing]:
        """Oldest first. Following goes on through restarts, and never ends."""
