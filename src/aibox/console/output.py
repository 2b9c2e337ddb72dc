"""Results, on stdout. Every cell is plain text, whoever wrote it."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar, Literal, dataclass_transform

from rich.cells import cell_len, set_cell_size

from aibox.core.text import harmless, one_line

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

Cell = str | tuple[str, str]  # with a Rich style
Line = list[tuple[str, str]]  # pieces of text, each with a Rich style
_WORD = re.compile(r"\S*://\S* *|[~/]*[^ /]+/? *|[/ ]+")  # a path may wrap after a slash, but no URL
_MIN_CUT = 12  # cells of a column that is cut
_COLOURS = {"+": "32", "-": "31", "@": "36", "d": "1"}


@dataclass_transform(kw_only_default=True)
class Item:
    """A part of some `--json` output. Keys are only ever added."""

    __pydantic_config__: ClassVar = {"json_schema_serialization_defaults_required": True}  # for its schema

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, eq=False, repr=False)


class Report(Item):
    """The whole `--json` output of `command`."""

    command: ClassVar[str]
    schema: Literal[1] = 1

    def json(self, indent: int | None = None) -> str:
        return json.dumps(self, indent=indent, default=_as_json)

    def print(self) -> None:
        print(self.json(indent=2))


def _as_json(value: Item | datetime) -> object:
    return vars(value) if isinstance(value, Item) else value.isoformat().replace("+00:00", "Z")


def console() -> "Console":
    from rich.console import Console

    return Console(width=min(_columns(), 10_000), highlight=False, markup=False, emoji=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> "Text":
    """For a view that Rich draws."""
    from rich.text import Text

    return Text("\n").join(Text.assemble(*line) for line in _fitted(headers, [*map(_pieces, rows)]))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, cut_last: bool = False) -> None:
    """Cells wrap on a narrow terminal. With `cut_last`, those of the last column are cut instead."""
    _print(_fitted(headers, [*map(_pieces, rows)], cut_last))


def _fitted(headers: Sequence[str], rows: list[Line], cut_last: bool = False) -> list[Line]:
    """No word is split. Where the columns have no room for that, each row is a block with a cell a line."""
    grid = [[(header, "bold") for header in headers]] * any(headers) + rows
    columns = [[text for text, _ in column] for column in zip_longest(*grid, fillvalue=("", ""))]
    room, widths = _columns() - 2 * (len(columns) - 1), [max(map(_width, column)) for column in columns]
    if sum(widths) <= room:
        return aligned(headers, rows)
    least = [max(_width(line) for text in column for line in _wrapped(text, 1)) for column in columns]
    if cut_last:
        least[-1] = min(widths[-1], _MIN_CUT)
    if sum(least) > room and any(headers):
        blocks = ([[name, cell] for name, cell in zip(grid[0], row, strict=False) if cell[0]] for row in rows)
        return _fitted([], [line for block in blocks for line in ([], *block)][1:])
    widths = [max(low, min(width, room)) for low, width in zip(least, widths, strict=True)]
    while sum(widths) > room and (loose := [at for at, low in enumerate(least) if widths[at] > low]):
        widths[max(loose, key=widths.__getitem__)] -= 1
    lines: list[Sequence[Cell]] = []
    for row in grid:
        if cut_last:
            row = [*row[:-1], (shortened(row[-1][0], widths[-1]), row[-1][1])]
        cells = (
            [(line, style) for line in _wrapped(text, width if sum(least) <= room else room - widths[0])]
            for (text, style), width in zip(row, widths, strict=False)
        )
        lines += zip_longest(*cells, fillvalue=("", "")) if row else [[]]
    return aligned([], lines)


def _wrapped(text: str, width: int) -> list[str]:
    lines = [""]
    for word in _WORD.findall(text):
        if lines[-1] and _width(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    return [line.rstrip() for line in lines]


def aligned(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> list[Line]:
    """A line for the headers, if there are any, and one for each row."""
    grid = [[(header, "bold") for header in headers]] * any(headers) + [*map(_pieces, rows)]
    widths = [max(_width(text) for text, _ in column) for column in zip_longest(*grid, fillvalue=("", ""))]
    lines = []
    for cells in grid:
        line: Line = []
        for (text, style), width in zip(cells, widths, strict=False):
            line += [(text, style), (" " * (width + 2 - _width(text)), "")]
        while line and not line[-1][0].strip():
            line.pop()
        lines.append(line)
    return lines


def print_lines(lines: Iterable[Line]) -> None:
    """On a terminal they are styled, and cut to its width."""
    _print((_cut(line, _columns()) for line in lines) if sys.stdout.isatty() else lines)


def _print(lines: Iterable[Iterable[tuple[str, str]]]) -> None:
    if sys.stdout.isatty():
        lines = ([(_styled(text, style), "") for text, style in line] for line in lines)
    print("".join("".join(text for text, _ in line) + "\n" for line in lines), end="", flush=True)


def shortened(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _pieces(row: Sequence[Cell]) -> Line:
    cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
    return [(text if text.isprintable() else one_line(text), style) for text, style in cells]


def _columns() -> int:
    """In a pipe nothing is cut or wrapped, so that grep finds whole paths."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _cut(line: Line, width: int) -> Iterator[tuple[str, str]]:
    rest = shortened("".join(text for text, _ in line), width)
    for text, style in line:
        yield rest[: len(text)], style
        rest = rest[len(text) :]


def _styled(text: str, style: str) -> str:
    if not style or os.environ.get("TERM") in ("dumb", "unknown"):
        return text
    from rich.style import Style

    parsed = Style.parse(style)
    return (parsed.without_color if os.environ.get("NO_COLOR") else parsed).render(text)


def print_patch(patch: IO[bytes]) -> None:
    """In colour on a terminal, and unchanged in a pipe."""
    patch.seek(0)
    if sys.stdout.isatty():
        sys.stdout.writelines(map(_for_terminal, patch))
    else:
        sys.stdout.buffer.writelines(patch)
    sys.stdout.flush()


def _for_terminal(line: bytes) -> str:
    text = harmless(line.decode(errors="backslashreplace").removesuffix("\n").removesuffix("\r"))
    colour = None if os.environ.get("NO_COLOR") else _COLOURS.get(text[:1])
    return f"\x1b[{colour}m{text}\x1b[0m\n" if colour else f"{text}\n"


def short(path: str) -> str:
    """A path as people write it."""
    home = str(Path.home())
    return "~" + path.removeprefix(home) if path.startswith(f"{home}/") else path
