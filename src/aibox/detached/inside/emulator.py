"""Act on a program's output as xterm does, as far as it changes what is on the screen."""

import codecs
import re
from itertools import groupby

from aibox.detached.inside.grid import Grid, apply, sequence

_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x1f\x7f-\x9f]+)"
    r"|\x1b\[(?P<kind>[<-?]?)(?P<parameters>[0-;]{0,256})(?P<command>[ -/]*[@-~])"
    r"|(?P<partial>\x1b(?:\[[ -?]*|[\]PX^_][^\x07\x1b]*\x1b?|[ -/]*)\Z)"
    r"|\x1b[\]PX^_][^\x07\x1b]*\x07?"  # titles, links and images take no cell
    r"|\x1b(?P<escape>[ -/]*[0-~])"
    r"|(?P<control>.)",
    re.DOTALL,
)
_MAX_SEQUENCE = 1 << 20
_LINE_DRAWING = str.maketrans("`afgjklmnopqrstuvwxyz{|}~", "◆▒°±┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")

ORIGIN, WRAP, CURSOR, PASTE = 6, 7, 25, 2004
ALTERNATE = (47, 1047, 1049)
# Also: cursor keys, the mouse, focus, and changes of theme.
_TRACKED = (ORIGIN, WRAP, CURSOR, PASTE, 1, 1000, 1002, 1003, 1004, 1006, 1007, 1015, 1016, 2031)
_DEFAULT_ON = frozenset({WRAP, CURSOR})

_CANCEL = "\x18"  # ends a sequence that was cut off


class Emulator:
    def __init__(self, rows: int, columns: int) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial = self._replies = ""
        self._reset(rows, columns)

    def feed(self, data: bytes) -> bytes:
        """Process output, and return the replies to its queries, such as for the cursor's position."""
        text = self._skip_scrolled_off(self._partial + self._decoder.decode(data))
        self._partial = self._replies = ""
        for token in _TOKEN.finditer(text):
            match token.lastgroup:
                case "text":
                    self._write(token[0])
                case "control":
                    self._control(token[0])
                case "command":
                    self._command(token["kind"] + token["command"], token["parameters"])
                case "escape":
                    self._escape(token["escape"])
                case "partial":
                    self._partial = token[0] if len(token[0]) < _MAX_SEQUENCE else token[0][:2]
        return self._replies.encode()

    @property
    def unfinished(self) -> bytes:
        """The start of a sequence or a character whose end has yet to come."""
        return self._partial.encode() + self._decoder.getstate()[0]

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.grid.lines())

    def resize(self, rows: int, columns: int) -> None:
        for grid in {self.main, self.grid}:
            grid.resize(rows, columns)

    def _reset(self, rows: int, columns: int) -> None:
        self.grid = self.main = Grid(rows, columns)
        self.modes = Modes()
        self._drawing = self._inserting = False
        self._last = " "

    def _skip_scrolled_off(self, text: str) -> str:
        """Drop plain lines that would scroll off at once, so that a flood of output stays quick."""
        height = len(self.grid.rows)
        if "\x1b" in text or (self.grid.top, self.grid.bottom) != (0, height - 1):
            return text
        gone, *kept = text.rsplit("\r\n", 2 * height)
        return "\r\n".join(["" if len(kept) == 2 * height else gone, *kept])

    def _write(self, text: str) -> None:
        text = text.translate(_LINE_DRAWING) if self._drawing else text
        self.grid.write(text, wrap=self.modes.on(WRAP), insert=self._inserting)
        self._last = text[-1]

    def _control(self, char: str) -> None:
        grid = self.grid
        if char == "\r":
            grid.x = 0
        elif char in "\n\v\f":
            grid.down()
        elif char == "\b":
            grid.move(grid.y, grid.x - 1)
        elif char == "\t" and grid.x < grid.columns:
            grid.move(grid.y, grid.x // 8 * 8 + 8)

    def _escape(self, name: str) -> None:
        grid = self.grid
        match name:
            case "7":
                grid.save()
            case "8":
                grid.restore()
            case "D" | "E":
                grid.x = 0 if name == "E" else grid.x
                grid.down()
            case "M":
                grid.up()
            case "c":
                self._reset(len(grid.rows), grid.columns)
            case "(0" | "(B":
                self._drawing = name == "(0"
            case "=" | ">":
                self.modes.keypad = name == "="

    def _command(self, name: str, parameters: str) -> None:
        grid = self.grid
        if name == "m":
            grid.style = apply(grid.style, parameters)
            return
        numbers = [int(part.partition(":")[0] or 0) for part in parameters.split(";")]
        first, second = [*numbers, 0][:2]
        match name:
            case "?h" | "?l":
                for mode in numbers:
                    self._switch(mode, name == "?h")
            case "h" | "l" if first == 4:
                self._inserting = name == "h"
            case ">u" | "<u" | "=u" | ">m" | " q":
                self.modes.note(name, first, second)
            case "s" | "u":
                self._escape("7" if name == "s" else "8")
            case "r":
                top, bottom = (first or 1) - 1, min(second or len(grid.rows), len(grid.rows)) - 1
                if top < bottom:
                    grid.top, grid.bottom = top, bottom
                    self._move("H", 1, 1)
            case "n" if first in (5, 6):
                self._replies += (
                    f"\x1b[{grid.y + 1};{min(grid.x + 1, grid.columns)}R" if first == 6 else "\x1b[0n"
                )
            case "c":
                self._replies += "\x1b[?62;22c"  # a VT220 with colour
            case "J" | "K":
                self._erase(first, whole_screen=name == "J")
            case "@" | "P" | "X" | "L" | "M" | "S" | "T" | "b":
                self._edit(name, first or 1)
            case _:
                self._move(name, first or 1, second or 1)

    def _move(self, name: str, count: int, column: int) -> None:
        grid = self.grid
        origin = grid.top if self.modes.on(ORIGIN) else 0
        # A margin stops a cursor that starts inside it.
        above = max(grid.y - count, grid.top if grid.y >= grid.top else 0)
        below = min(grid.y + count, grid.bottom if grid.y <= grid.bottom else len(grid.rows))
        places = {
            "A": (above, grid.x),
            "B": (below, grid.x),
            "C": (grid.y, grid.x + count),
            "D": (grid.y, grid.x - count),
            "E": (below, 0),
            "F": (above, 0),
            "G": (grid.y, count - 1),
            "H": (origin + count - 1, column - 1),
            "Z": (grid.y, (grid.x + 7) // 8 * 8 - 8 * count),
            "d": (origin + count - 1, grid.x),
        }
        if place := places.get({"f": "H", "`": "G"}.get(name, name)):
            grid.move(*place)

    def _edit(self, name: str, count: int) -> None:
        grid = self.grid
        match name:
            case "@":
                grid.insert(count)
            case "P":
                grid.delete(count)
            case "X":
                grid.erase(grid.x, grid.x + count)
            case "L" | "M":
                grid.scroll(grid.y, count if name == "M" else -count)
            case "S" | "T":
                grid.scroll(grid.top, count if name == "S" else -count)
            case "b":
                self._write(self._last * min(count, grid.columns))

    def _erase(self, part: int, *, whole_screen: bool) -> None:
        """Part 0 is from the cursor on, 1 is up to it, and 2 is both."""
        grid = self.grid
        if part <= 2:
            grid.erase(0 if part else grid.x, grid.x + 1 if part == 1 else grid.columns)
        if whole_screen and part in (0, 2):
            grid.erase_rows(grid.y + 1, len(grid.rows))
        if whole_screen and part in (1, 2):
            grid.erase_rows(0, grid.y)

    def _switch(self, mode: int, on: bool) -> None:
        if mode not in ALTERNATE:
            self.modes.switch(mode, on)
        elif not on:
            self.grid = self.main
        elif self.grid is self.main:
            self.grid = Grid(len(self.main.rows), self.main.columns)
            self.grid.y, self.grid.x, self.grid.style = self.main.y, self.main.x, self.main.style


class Modes:
    def __init__(self) -> None:
        self.keypad = False
        self._on = set(_DEFAULT_ON)
        # Two ways in which a program asks to tell Shift+Enter from Enter: kitty's stack, and xterm's level.
        self._key_flags: list[int] = []
        self._other_keys = 0
        self._cursor_shape = 0

    def on(self, mode: int) -> bool:
        return mode in self._on

    def switch(self, mode: int, on: bool) -> None:
        if mode in _TRACKED:
            self._on = self._on | {mode} if on else self._on - {mode}

    def note(self, command: str, first: int, second: int) -> None:
        match command:
            case ">u":
                self._key_flags = [*self._key_flags[-15:], first]
            case "<u":
                del self._key_flags[-(first or 1) :]
            case "=u":
                self._key_flags[-1:] = [first]
            case ">m" if first in (0, 4):
                self._other_keys = second
            case " q":
                self._cursor_shape = first

    def sequence(self, *, undo: bool = False) -> str:
        """The escape sequence that sets these modes on a terminal in its default state, or undoes them."""
        changed = sorted(self._on ^ _DEFAULT_ON)
        parts = [f"\x1b[?{mode}{'h' if self.on(mode) != undo else 'l'}" for mode in changed]
        parts += ["\x1b[<u" if undo else f"\x1b[>{flags}u" for flags in self._key_flags]
        if self._other_keys:
            parts.append("\x1b[>4m" if undo else f"\x1b[>4;{self._other_keys}m")
        if self._cursor_shape:
            parts.append(f"\x1b[{0 if undo else self._cursor_shape} q")
        if self.keypad:
            parts.append("\x1b>" if undo else "\x1b=")
        return "".join(parts)


def repaint(screen: Emulator) -> bytes:
    """Bring a terminal to the emulator's state, so that live output can follow."""
    grid = screen.grid
    parts = ["\n" * len(grid.rows), _cells(screen.main)]  # what it showed before goes to its scrollback
    if grid is not screen.main:
        parts += [_move_to(screen.main.y, screen.main.x), "\x1b[?1049h", _cells(grid)]
    if (grid.top, grid.bottom) != (0, len(grid.rows) - 1):
        parts.append(f"\x1b[{grid.top + 1};{grid.bottom + 1}r")
    origin = grid.top if screen.modes.on(ORIGIN) else 0
    parts += [screen.modes.sequence(), _move_to(grid.y - origin, grid.x), sequence(grid.style)]
    return "".join(parts).encode() + screen.unfinished


def reset(screen: Emulator) -> bytes:
    """Undo the program's modes, and put the cursor on a free line below what it wrote."""
    parts = [_CANCEL if screen.unfinished else "", screen.modes.sequence(undo=True)]
    if screen.grid is not screen.main:
        parts.append("\x1b[?1049l")
    used = len(screen.main.lines())
    parts += ["\x1b[r\x1b(B", sequence(""), _move_to(max(used - 1, 0), 0), "\r\n" if used else ""]
    return "".join(parts).encode()


def _cells(grid: Grid) -> str:
    parts = ["\x1b[m\x1b[H\x1b[J"]
    for y, row in enumerate(grid.rows):
        fits = grid.columns - (len(row) > grid.columns and not row[grid.columns][0])
        parts.append(_move_to(y, 0) if row else "")
        for style, cells in groupby(row[:fits], key=lambda cell: cell[1]):
            parts += [sequence(style), *(text for text, _ in cells)]
    return "".join(parts) + sequence("")


def _move_to(y: int, x: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"
