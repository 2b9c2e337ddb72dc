"""Lay settings over one another, and keep track of where each comes from."""

from typing import Any

from aibox.config.model import Settings
from aibox.core.plan import NETS

Values = dict[str, Any]

ADDING = ("hide", "read_only", "deny_hosts")  # these lists add up over all layers


class Layers:
    def __init__(self) -> None:
        self.values: Values = {}
        self.origins: dict[str, list[str]] = {}

    def lay(self, origin: str, layer: Values) -> None:
        """The new layer wins, but for what adds up."""
        for key, value in layer.items():
            self._put(key, value, [origin])

    def narrow(self, origin: str, layer: Values) -> None:
        """The new layer wins only where it allows less."""
        for key, value in layer.items():
            self._narrow(key, value, [origin])

    def narrow_by(self, other: "Layers") -> None:
        for key, value in other.values.items():
            self._narrow(key, value, other.origins[key])

    def get(self, key: str) -> Any:
        return _checked(key, self.values[key]) if key in self.values else Settings.model_fields[key].default

    def _put(self, key: str, value: Any, origins: list[str]) -> None:
        old = self.values.get(key)
        if old and key in ADDING:
            # Of two equal patterns the later one counts, as a `!` may stand between them.
            value = [*(item for item in old if item not in value), *value]
            origins = [*dict.fromkeys([*self.origins[key], *origins])]
        elif old and isinstance(value, dict):
            value = old | value
        elif old and isinstance(value, list) and origins[0].startswith("--"):
            value = [*dict.fromkeys([*old, *value])]
        self.values[key], self.origins[key] = value, origins

    def _narrow(self, key: str, value: Any, origins: list[str]) -> None:
        if key in ADDING:
            self._put(key, value, origins)
        elif (narrower := _narrower(key, self.get(key), _checked(key, value))) != self.get(key):
            self._put(key, narrower, origins)


def _narrower(key: str, old: Any, new: Any) -> Any:
    if key == "net":
        return min(old, new, key=NETS.index)
    if key == "inject_keys":
        return old or new
    return tuple(item for item in old if item in new)


def _checked(key: str, value: Any) -> Any:
    return getattr(Settings.model_validate({key: value}), key)
