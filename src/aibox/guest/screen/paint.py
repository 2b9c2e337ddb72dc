"""Make a real terminal show what an emulator holds, and give it back afterwards."""

from itertools import groupby

from aibox.guest.screen import style
from aibox.guest.screen.emulator import Emulator
from aibox.guest.screen.grid import Grid
from aibox.guest.screen.modes import ORIGIN

_CANCEL = "\x18"  # ends a sequence that was cut off


def arrive(screen: Emulator) -> bytes:
    """After this, the terminal can be given the rest of the program's output as it comes."""
    grid = screen.grid
    parts = ["\n" * len(grid.rows), _cells(screen.main)]  # what it showed before goes to its scrollback
    if grid is not screen.main:
        parts += [_place(screen.main.y, screen.main.x), "\x1b[?1049h", _cells(grid)]
    if (grid.top, grid.bottom) != (0, len(grid.rows) - 1):
        parts.append(f"\x1b[{grid.top + 1};{grid.bottom + 1}r")
    origin = grid.top if screen.modes.on(ORIGIN) else 0
    parts += [screen.modes.sequence(), _place(grid.y - origin, grid.x), style.sequence(grid.style)]
    return "".join(parts).encode() + screen.unfinished


def leave(screen: Emulator) -> bytes:
    """Undo the program's modes, and put the cursor on a free line below what it wrote."""
    parts = [_CANCEL if screen.unfinished else "", screen.modes.sequence(undo=True)]
    if screen.grid is not screen.main:
        parts.append("\x1b[?1049l")
    used = len(screen.main.lines())
    parts += ["\x1b[r\x1b(B", style.sequence(""), _place(max(used - 1, 0), 0), "\r\n" if used else ""]
    return "".join(parts).encode()


def _cells(grid: Grid) -> str:
    parts = ["\x1b[m\x1b[H\x1b[J"]
    for y, row in enumerate(grid.rows):
        fits = grid.columns - (len(row) > grid.columns and not row[grid.columns][0])
        parts.append(_place(y, 0) if row else "")
        for look, cells in groupby(row[:fits], key=lambda cell: cell[1]):
            parts += [style.sequence(look), *(text for text, _ in cells)]
    return "".join(parts) + style.sequence("")


def _place(y: int, x: int) -> str:
    return f"\x1b[{y + 1};{x + 1}H"
