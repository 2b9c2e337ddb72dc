"""Colours and emphasis. A style is the parameters of the one SGR sequence that sets it from nothing."""

import re
from functools import lru_cache

_ATTRIBUTE = re.compile(r"[345]8;5;\d*|[345]8;2;\d*;\d*;\d*|[\d:]+|(?<![\d:])(?=;|$)")
# An attribute replaces any other in its slot. Those not named here have a slot of their own.
_SLOTS = {
    **dict.fromkeys([*range(30, 39), *range(90, 98)], 38),
    **dict.fromkeys([*range(40, 49), *range(100, 108)], 48),
    21: 4,
}
_ENDS = {22: (1, 2), 23: (3,), 24: (4,), 25: (5, 6), 27: (7,), 28: (8,), 29: (9,), 39: (38,), 49: (48,)}
_ENDS |= {55: (53,), 59: (58,)}


@lru_cache(maxsize=4096)
def apply(style: str, parameters: str) -> str:
    slots: dict[int, str] = {}
    for attribute in _ATTRIBUTE.findall(f"{style};{parameters}"):
        code = _code(attribute)
        if code == 0:
            slots.clear()
        elif code in _ENDS:
            slots = {slot: value for slot, value in slots.items() if slot not in _ENDS[code]}
        elif code < 108:
            slots[_SLOTS.get(code, code)] = attribute
    return ";".join(slots.values())


@lru_cache(maxsize=256)
def background(style: str) -> str:
    """What is left of a style in a cell that is erased."""
    return next((part for part in _ATTRIBUTE.findall(style) if _SLOTS.get(_code(part)) == 48), "")


def sequence(style: str) -> str:
    return f"\x1b[0;{style}m" if style else "\x1b[m"


def _code(attribute: str) -> int:
    return int(re.split("[;:]", attribute)[0] or 0)
