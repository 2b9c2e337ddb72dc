"""How an agent reaches its provider's models."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Part = tuple[str, Any]  # of a request: its name for people, and its JSON


class KeyVariable(NamedTuple):
    name: str
    header: str  # in lower case
    prefix: str = ""  # of the header's value


@dataclass(frozen=True)
class Api:
    base_variable: str  # holds the base URL
    upstream: str  # the base URL unless that is set
    keys: tuple[KeyVariable, ...]
    requests: tuple[str, ...]  # how the paths of model requests end
    parts: Callable[[dict[str, Any]], Iterator[Part]]  # of such a request
    # Other base URLs that it uses while that variable is not set, by a header that only their requests have.
    detours: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)  # keeps it as it is without a base URL
