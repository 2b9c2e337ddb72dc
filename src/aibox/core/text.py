"""Format text for the user: make it safe to print, and spell out sizes, times and suggestions."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

_MAX_LINES = 20

# Control characters but tab and newline, lone surrogates, and those that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Make text safe to print, whoever wrote it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "\\n").replace("\t", " ")


def lines(items: Sequence[str]) -> list[str]:
    """An indented list, cut short."""
    shown = [f"  {one_line(item)}" for item in items[:_MAX_LINES]]
    return shown + [f"  ... and {len(items) - _MAX_LINES} more"] * (len(items) > _MAX_LINES)


def listed(items: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    return one_line(", ".join(items[:most])) + f" and {len(items) - most} more" * (len(items) > most)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence with the nearest choice and a space after it, or nothing."""
    from difflib import get_close_matches

    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f"Did you mean {nearest[0]}? " if nearest else ""


def size(count: int) -> str:
    amount = float(count)
    for unit in ("B", "kB", "MB", "GB"):
        if amount < 999.5:
            return f"{amount:.1f} {unit}" if amount < 10 and unit != "B" else f"{amount:.0f} {unit}"
        amount /= 1000
    return f"{amount:.1f} TB"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{int(seconds // length)}{unit}"
    return f"{max(int(seconds), 0)}s"


def tally(names: Iterable[str]) -> str:
    """Such as "vite, node x3"."""
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in Counter(names).items())


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
