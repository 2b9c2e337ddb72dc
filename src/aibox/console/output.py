"""Results, on stdout. Every cell is plain text, whoever wrote it."""

import json
import os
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
    from rich.table import Table

Cell = str | tuple[str, str]  # with a Rich style
Line = list[tuple[str, str]]  # pieces of text, each with a Rich style
_IDS = ("ID", "ATTACH")  # headers of what is copied into a command, and so must not wrap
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

    return Console(width=_columns(), highlight=False, markup=False, emoji=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, cut_last: bool = False) -> "Table":
    """Cells wrap on a narrow terminal. With `cut_last`, those of the last column are cut instead."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold", show_header=any(headers))
    for header in headers:
        grid.add_column(header, overflow="fold", no_wrap=header in _IDS)
    for row in rows:
        texts = [Text(text, style) for text, style in _pieces(row)]
        if cut_last:
            texts[-1].no_wrap, texts[-1].overflow = True, "ellipsis"
        grid.add_row(*texts)
    return grid


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]], *, cut_last: bool = False) -> None:
    """Rich's tables are slow to import and to draw, so they serve only where cells must wrap."""
    lines = aligned(headers, rows := list(rows))
    if all(_width("".join(text for text, _ in line)) <= _columns() for line in lines):
        print_lines(lines)
        return
    out = console()
    with out.capture() as drawn:
        out.print(table(headers, rows, cut_last=cut_last))
    print("\n".join(line.rstrip(" ") for line in drawn.get().split("\n")), end="")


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
    if sys.stdout.isatty():
        lines = ([(_styled(text, style), "") for text, style in _cut(line, _columns())] for line in lines)
    print("".join("".join(text for text, _ in line) + "\n" for line in lines), end="", flush=True)


def shortened(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def _pieces(row: Sequence[Cell]) -> Line:
    cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
    return [(text if text.isprintable() else one_line(text), style) for text, style in cells]


def _columns() -> int:
    """In a pipe nothing is cut or wrapped, so that grep finds whole paths."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000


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
