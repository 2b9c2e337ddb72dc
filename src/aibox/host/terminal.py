"""The user's terminal, while a program in a sandbox has it. On the warm path, so it imports little."""

import fcntl
import os
import sys
import termios


def is_ours() -> bool:
    """False in a background job, which the kernel stops if it reads the terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so job control does not apply


def size() -> tuple[int, int]:
    """Rows and columns."""
    raw = fcntl.ioctl(1, termios.TIOCGWINSZ, bytes(8))
    return int.from_bytes(raw[0:2], sys.byteorder), int.from_bytes(raw[2:4], sys.byteorder)


class Raw:
    """Pass every key on as it is typed: the terminal on the other side edits lines and raises signals."""

    def __enter__(self) -> None:
        self._saved = termios.tcgetattr(0)
        mode = termios.tcgetattr(0)
        mode[0] &= ~(
            termios.BRKINT | termios.ICRNL | termios.INLCR | termios.IGNCR | termios.ISTRIP | termios.IXON
        )
        mode[1] &= ~termios.OPOST
        mode[3] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG)
        mode[6][termios.VMIN], mode[6][termios.VTIME] = 1, 0
        termios.tcsetattr(0, termios.TCSANOW, mode)

    def __exit__(self, *_: object) -> None:
        try:
            termios.tcsetattr(0, termios.TCSANOW, self._saved)
        except termios.error:
            return  # it was closed
