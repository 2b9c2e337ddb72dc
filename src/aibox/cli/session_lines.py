"""Conversations as lines of text. Rich's tables would take seconds for thousands of rows."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from itertools import pairwise

from rich.cells import cell_len, set_cell_size

from aibox.console.output import console, short
from aibox.core.text import duration, one_line
from aibox.guest.conversations.model import Conversation, Match
from aibox.guest.conversations.shelves import SANDBOX

_HEADERS = ["ID", "AGE", "STATE", "AGENT", "PROJECT", "MSGS", "TITLE"]
_STYLES = {"working": "green", "waiting": "yellow"}
_WIDEST_PROJECT = 24

Line = list[tuple[str, str]]  # pieces of text, each with a Rich style


def show(conversations: Sequence[Conversation], all_ids: Sequence[str]) -> None:
    """A terminal gets short ids, names and lines. A pipe gets everything whole."""
    fitted = sys.stdout.isatty()
    lengths = _telling_lengths(all_ids) if fitted else {}
    rows = [_HEADERS, *(_cells(each, lengths.get(each.id), fitted) for each in conversations)]
    widths = [max(map(_width, column)) for column in list(zip(*rows, strict=True))[:-1]]
    lines = [_line(rows[0], widths, ["bold"] * len(_HEADERS))]
    for each, cells in zip(conversations, rows[1:], strict=True):
        lines.append(_line(cells, widths, ["dim", "", _STYLES.get(each.state, ""), "", "cyan", "", ""]))
        if each.match:
            lines.append(_match(each.match, fitted))
    if not fitted:
        print("\n".join("".join(text for text, _ in line) for line in lines), flush=True)
        return
    from rich.text import Text

    console().print(
        Text("\n").join(Text.assemble(*line) for line in lines), no_wrap=True, overflow="ellipsis"
    )


def _cells(conversation: Conversation, id_length: int | None, fitted: bool) -> list[str]:
    project = conversation.project or "-"
    place = os.path.basename(project) or project if fitted else project
    if conversation.workspace:
        place += f":{conversation.workspace}"
    if fitted and cell_len(place) > _WIDEST_PROJECT:
        place = set_cell_size(place, _WIDEST_PROJECT - 1) + "…"
    if conversation.origin != SANDBOX:
        place += f" ({short(conversation.origin)})"
    if conversation.machine:
        place += f" on {conversation.machine}"
    cells = [
        conversation.id[:id_length],
        duration(time.time() - conversation.updated),
        conversation.state if conversation.live else "-",
        conversation.agent,
        place,
        str(conversation.messages),
        conversation.title,
    ]
    return [cell if cell.isprintable() else one_line(cell) for cell in cells]


def _line(cells: list[str], widths: list[int], styles: list[str]) -> Line:
    padded = [cell + " " * (width + 2 - _width(cell)) for cell, width in zip(cells, widths, strict=False)]
    return list(zip([*padded, cells[-1]], styles, strict=True))


def _width(cell: str) -> int:
    return len(cell) if cell.isascii() else cell_len(cell)


def _match(match: Match, fitted: bool) -> Line:
    before, room = one_line(match.before), shutil.get_terminal_size().columns // 5
    if fitted and len(before) > room:
        before = "…" + before[-room:]
    found = one_line(match.text)
    return [(f"    {match.role}: {before}", "dim"), (found, "bold yellow"), (one_line(match.after), "dim")]


def _telling_lengths(ids: Sequence[str]) -> dict[str, int]:
    """How much of each id tells it from the others. Codex's ids start with the time, so some need more."""
    lengths = dict.fromkeys(ids, 8)
    for pair in pairwise(sorted(ids)):
        shared = len(os.path.commonprefix(pair))  # noqa: RUF071 (these are no paths)
        for name in pair:
            lengths[name] = max(lengths[name], shared + 1)
    return lengths
