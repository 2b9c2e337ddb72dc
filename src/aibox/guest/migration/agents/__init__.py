"""One module for each agent that records paths in its home, or has files that can be merged."""

import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Protocol

from aibox.guest.migration.draft import Draft
from aibox.guest.migration.maps import Maps

# Adds a file to the one of that name in the draft, and says whether that changed it. None if it cannot.
Combine = Callable[[Draft, Path, str], bool | None]
ANY_HOME = r"projects/[^/]+/home/"


class Mover(Protocol):
    COMBINED: Mapping[str, Combine]  # by a pattern of names in the store

    def follow(self, draft: Draft, home: str, old: str, maps: Maps) -> None:
        """Map the paths that the agent has recorded in a home of the project `old`."""


@cache
def movers() -> list[Mover]:
    return [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
