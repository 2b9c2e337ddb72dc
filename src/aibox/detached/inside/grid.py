"""Rows of cells, and a cursor."""

import re
import unicodedata
from functools import lru_cache

# Its text and its style. The right half of a wide character has no text.
Cell = tuple[str, str]
BLANK: Cell = (" ", "")
_MAX_CELL = 32  # characters, with combining marks

_ATTRIBUTE = re.compile(r"[345]8;5;\d*|[345]8;2;\d*;\d*;\d*|[\d:]+|(?<![\d:])(?=;|$)")
# An attribute replaces any other in its slot. Those not named here have a slot of their own.
_SLOTS = {
    **dict.fromkeys([*range(30, 39), *range(90, 98)], 38),
    **dict.fromkeys([*range(40, 49), *range(100, 108)], 48),
    21: 4,
}
_RESETS = {22: (1, 2), 23: (3,), 24: (4,), 25: (5, 6), 27: (7,), 28: (8,), 29: (9,), 39: (38,), 49: (48,)}
_RESETS |= {55: (53,), 59: (58,)}


@lru_cache(maxsize=4096)
def width(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me", "Cf") or "\u1160" <= char <= "\u11ff":
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


class Grid:
    """A row is only as long as what was put in it. Narrowing the grid cuts none, so no text is lost."""

    def __init__(self, rows: int, columns: int) -> None:
        self.rows: list[list[Cell]] = [[] for _ in range(rows)]
        self.columns = columns
        self.y = self.x = 0  # x is `columns` when the next character starts a new row
        self.top, self.bottom = 0, rows - 1  # the rows that scroll
        self.style = ""
        self._saved = (0, 0, "")

    def lines(self) -> list[str]:
        """Its text, less the blanks at the right and at the bottom."""
        lines = ["".join(text for text, _ in row).rstrip(" ") for row in self.rows]
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def write(self, text: str, *, wrap: bool = True, insert: bool = False) -> None:
        cells = [(char, self.style) for char in text] if text.isascii() else self._cells(text)
        done = 0
        while done < len(cells):
            end = min(done + self.columns - self.x, len(cells))
            end -= end < len(cells) and not cells[end][0]
            if end > done:
                if insert:
                    self.insert(end - done)
                self._put(self.x, cells[done:end])
                self.x, done = self.x + end - done, end
            elif wrap:
                self.x = 0
                self.down()
            else:
                last = cells[-1:] if cells[-1][0] else cells[-2:]
                self._put(self.columns - len(last), last)
                return

    def move(self, y: int, x: int) -> None:
        self.y, self.x = max(0, min(y, len(self.rows) - 1)), max(0, min(x, self.columns - 1))

    def down(self) -> None:
        if self.y == self.bottom:
            self.scroll(self.top, 1)
        elif self.y < len(self.rows) - 1:
            self.y += 1

    def up(self) -> None:
        if self.y == self.top:
            self.scroll(self.top, -1)
        elif self.y:
            self.y -= 1

    def scroll(self, first: int, count: int) -> None:
        """Move the rows from `first` to the bottom margin up, or with a negative count down."""
        if self.top <= first <= self.bottom:
            leaves, comes = (first, self.bottom) if count > 0 else (self.bottom, first)
            for _ in range(min(abs(count), len(self.rows))):
                del self.rows[leaves]
                self.rows.insert(comes, [])

    def erase(self, start: int, end: int) -> None:
        """Blank these columns of the cursor's row."""
        blank = (" ", background(self.style))
        self._put(start, [blank] * (min(end, self.columns) - start))
        if end >= self.columns:
            del self.rows[self.y][start if blank == BLANK else self.columns :]

    def erase_rows(self, start: int, end: int) -> None:
        colour = background(self.style)
        for y in range(start, end):
            self.rows[y] = [(" ", colour)] * self.columns if colour else []

    def insert(self, count: int) -> None:
        row = self.rows[self.y]
        row[self.x : self.x] = [BLANK] * min(count, self.columns)
        del row[self.columns :]

    def delete(self, count: int) -> None:
        del self.rows[self.y][self.x : self.x + count]

    def save(self) -> None:
        self._saved = (self.y, self.x, self.style)

    def restore(self) -> None:
        y, x, self.style = self._saved
        self.move(y, x)

    def resize(self, rows: int, columns: int) -> None:
        """Rows go from below the cursor first, and then from the top."""
        del self.rows[max(rows, self.y + 1) :]
        lost = max(len(self.rows) - rows, 0)
        self.rows = self.rows[lost:] + [[] for _ in range(rows - len(self.rows))]
        self.columns, self.top, self.bottom = columns, 0, rows - 1
        self.move(self.y - lost, self.x)

    def _put(self, x: int, cells: list[Cell]) -> None:
        row, end = self.rows[self.y], x + len(cells)
        if x >= len(row):
            row += [BLANK] * (x - len(row)) + cells
            return
        # A wide character that loses one half loses both.
        if x and not row[x][0]:
            row[x - 1] = BLANK
        if end < len(row) and not row[end][0]:
            row[end] = BLANK
        row[x:end] = cells

    def _cells(self, text: str) -> list[Cell]:
        cells: list[Cell] = []
        for char in text:
            if columns := width(char):
                cells += [(char, self.style), ("", self.style)][:columns]
                continue
            # A mark joins the character before it, which an earlier write may have put there.
            row, at = (cells, len(cells) - 1) if cells else (self.rows[self.y], self.x - 1)
            if 0 <= at < len(row):
                at -= not row[at][0]
                row[at] = ((row[at][0] + char)[:_MAX_CELL], row[at][1])
        return cells


@lru_cache(maxsize=4096)
def apply(style: str, parameters: str) -> str:
    """The style after an SGR sequence with these parameters."""
    slots: dict[int, str] = {}
    for attribute in _ATTRIBUTE.findall(f"{style};{parameters}"):
        code = _code(attribute)
        if code == 0:
            slots.clear()
        elif code in _RESETS:
            slots = {slot: value for slot, value in slots.items() if slot not in _RESETS[code]}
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
