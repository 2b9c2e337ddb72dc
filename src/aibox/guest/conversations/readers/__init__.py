"""One module for each agent, under the agent's name, that knows its transcripts."""

import pkgutil
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Protocol

from aibox.guest.conversations.events import Belongs, Event, Json


class Reader(Protocol):
    FOLDER: str  # the agent's own folder in a home
    FOLDER_VARIABLE: str  # the variable that moves it
    SOURCES: tuple[str, ...]  # the files and folders in there that hold conversations

    def owner(self, path: str) -> Belongs | None:
        """What a file's path says about its conversation, or None if it is not to be read."""

    def is_bulk(self, line: bytes) -> bool:
        """Whether a line is surely just boilerplate or a tool's output, which the index need not parse."""

    def read(self, record: Json, memo: Json) -> Iterator[Event]:
        """Interpret a line of a `.jsonl` file, or the whole of a `.json` file.

        `memo` is the reader's own, from one record of a file to the next, and is saved as JSON.
        """


@cache
def readers() -> dict[str, Reader]:
    modules = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: import_module(f"{__name__}.{name}") for name in modules}
