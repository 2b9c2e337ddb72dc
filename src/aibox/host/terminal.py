"""The user's terminal, while a program in a sandbox has it. On the warm path, so it imports little."""

import fcntl
import os
import sys
import termios
from collections.abc import Callable
from select import select

TYPE_CHECKING = False  # `typing` is too slow to import
if TYPE_CHECKING:
    from typing import Any

POLL_S = 0.2  # `fg` sends no signal to a job that is running
_LINES = termios.ICANON | termios.ECHO

# Each part does nothing to a terminal that is in its usual state.
_RESET = (
    b"\x1b[?2026l"  # show output as it comes
    b"\x1b[?1049h\x1b[<99u\x1b[?1049l"  # the main screen. Leaving without entering would move the cursor
    b"\x1b[<99u\x1b[>4m\x1b[?1l\x1b>"  # plain keys. Each screen has its own stack of kitty's flags
    b"\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l"  # no mouse reports
    b"\x1b[?1004l\x1b[?2004l\x1b[?2031l"  # nor of the focus, a paste or the theme
    b"\x1b7\x1b[r\x1b8\x1b[?7h\x1b[m"  # the whole screen scrolls, and text is plain
    b"\x1b[?25h\x1b[0 q\x1b[J"  # the usual cursor, with nothing left below it
)


def tell(text: str, end: str = "\n") -> None:
    """Print on stderr. If that is closed or full, the command and its exit code matter more."""
    try:
        print(text, end=end, file=sys.stderr, flush=True)
    except OSError:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115  or Python tries again as it exits, and gives 120


def write(stream: int, data: bytes) -> None:
    """All of it, also to a stream that another program has made non-blocking."""
    while data:
        try:
            data = data[os.write(stream, data) :]
        except BlockingIOError:
            select([], [stream], [])


def show(stream: int, data: bytes, shown: Callable[[bytes], bytes]) -> None:
    """A sandbox's output: through the filter to a terminal, and exact to a pipe or a file."""
    write(stream, shown(data) if os.isatty(stream) else data)


def find() -> int | None:
    """The first standard stream that is a terminal."""
    return next(filter(os.isatty, (0, 1, 2)), None)


def output() -> int:
    """The stream by which to write on it."""
    return next(filter(os.isatty, (1, 2, 0)), 1)


def in_foreground(stream: int = 0) -> bool:
    """False in a background job, which the kernel stops if it reads the terminal."""
    try:
        return os.tcgetpgrp(stream) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so job control does not apply


def is_ours() -> bool:
    """In a pipeline or the background, the terminal belongs to another program."""
    return os.isatty(0) and os.isatty(1) and in_foreground()


def takes_lines() -> bool:
    """Whether stdin is the terminal, and no pager or password prompt has that."""
    try:
        return bool(termios.tcgetattr(0)[3] & _LINES == _LINES)
    except termios.error:
        return False


def has_line() -> bool:
    """Whether one waits there for us. The mode comes first: a prompt restores it after it has read."""
    return in_foreground() and takes_lines() and bool(select([0], [], [], 0)[0])


def can_ask(_: object = None) -> bool:
    """Whether the user could answer a question now. The argument lets it be a check of the launch cache."""
    return os.isatty(0) and os.isatty(2) and in_foreground()


def size() -> tuple[int, int]:
    """Rows and columns."""
    raw = fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))
    return int.from_bytes(raw[0:2], sys.byteorder), int.from_bytes(raw[2:4], sys.byteorder)


class SavedMode:
    """The terminal's mode before a program runs. A program that is killed cannot restore it itself."""

    def __init__(self) -> None:
        self._mode = termios.tcgetattr(1) if is_ours() else None

    def __bool__(self) -> bool:
        return self._mode is not None

    def restore(self, code: int) -> None:
        """After the program has ended with this code."""
        if self._mode and in_foreground():
            self._reset(self._mode, reset=code > 128)

    def rescue(self) -> None:
        """From a watchdog. The shell is back by now, and may have set the mode for its own prompt."""
        try:
            if self._mode:
                still_raw = not termios.tcgetattr(1)[3] & termios.ISIG
                self._reset(self._mode if still_raw else None, reset=True)
        except termios.error:
            return  # it was closed

    @staticmethod
    def _reset(mode: "list[Any] | None", *, reset: bool) -> None:
        try:
            if mode:
                termios.tcsetattr(1, termios.TCSANOW, mode)
            if reset and os.environ.get("TERM") != "dumb":
                os.write(1, _RESET)
        except (OSError, termios.error):
            return  # it was closed


class RawMode:
    """Pass every key on as it is typed: the terminal on the other side edits lines and raises signals."""

    def __init__(self, stream: int = 0, *, shared: bool = False) -> None:
        """Output stays as it is on a terminal that is `shared` with the rest of a pipeline."""
        self._stream, self._shared = stream, shared

    def __enter__(self) -> None:
        self._saved = termios.tcgetattr(self._stream)
        mode = termios.tcgetattr(self._stream)
        mode[0] &= ~(
            termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.ISTRIP | termios.IXON
        )
        if not self._shared:
            mode[1] &= ~termios.OPOST
        mode[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
        termios.tcsetattr(self._stream, termios.TCSANOW, mode)

    def __exit__(self, *_: object) -> None:
        try:
            termios.tcsetattr(self._stream, termios.TCSANOW, self._saved)
        except termios.error:
            return  # it was closed
