"""What a program has switched on in its terminal, so that it can be put on another one, and taken off."""

ORIGIN, WRAP, CURSOR, PASTE = 6, 7, 25, 2004
ALTERNATE = (47, 1047, 1049)
# Also: cursor keys, the mouse, focus, and changes of theme.
_CARRIED = (ORIGIN, WRAP, CURSOR, PASTE, 1, 1000, 1002, 1003, 1004, 1006, 1007, 1015, 1016, 2031)
_USUALLY_ON = frozenset({WRAP, CURSOR})


class Modes:
    def __init__(self) -> None:
        self.keypad = False
        self._on = set(_USUALLY_ON)
        # Two ways in which a program asks to tell Shift+Enter from Enter: kitty's stack, and xterm's level.
        self._key_flags: list[int] = []
        self._other_keys = 0
        self._cursor_shape = 0

    def on(self, mode: int) -> bool:
        return mode in self._on

    def switch(self, mode: int, on: bool) -> None:
        if mode in _CARRIED:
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
        """What brings a terminal from its usual state to this one, or back."""
        changed = sorted(self._on ^ _USUALLY_ON)
        parts = [f"\x1b[?{mode}{'h' if self.on(mode) != undo else 'l'}" for mode in changed]
        parts += ["\x1b[<u" if undo else f"\x1b[>{flags}u" for flags in self._key_flags]
        if self._other_keys:
            parts.append("\x1b[>4m" if undo else f"\x1b[>4;{self._other_keys}m")
        if self._cursor_shape:
            parts.append(f"\x1b[{0 if undo else self._cursor_shape} q")
        if self.keypad:
            parts.append("\x1b>" if undo else "\x1b=")
        return "".join(parts)
