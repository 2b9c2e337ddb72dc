"""Join this terminal to a detached program, until it ends or the user leaves. usage: ID"""

import os
import re
import select
import signal
import socket
import sys
import termios
import threading
import tty
from contextlib import suppress

from aibox.detached.inside import control, messages
from aibox.detached.inside.messages import Kind

# Ctrl-\, also in the encodings of kitty's keyboard protocol and xterm's modifyOtherKeys.
DETACH_KEY = re.compile(rb"\x1c|\x1b\[92(?::\d*)*;(?:5|69|133|197)(?::1)?u|\x1b\[27;5;92~")


def main(args: list[str]) -> int:
    (name,) = args
    try:
        connection = control.connect(name)
    except OSError:  # it ended just now
        last = control.snapshot(name)
        print(last.screen, end="")
        return last.program.exit_code or 0
    saved_mode = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    try:
        code = _relay(connection)
    except OSError:  # it ended as we attached, or its pty host was killed
        code = control.recorded(name).program.exit_code
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, saved_mode)
    if code is None:
        print(f"{name} goes on in the background. `aibox attach {name}` joins it again.", file=sys.stderr)
    return code or 0


def _relay(connection: socket.socket) -> int | None:
    """Show the program's output. Returns the code to exit with, or None if the user leaves."""
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGWINCH, lambda *_: None)
    caught: list[int] = []  # such as when the sandbox stops: the terminal must still be restored
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: caught.append(128 + number))
    connection.sendall(messages.pack(Kind.ATTACH, _size()))
    threading.Thread(target=_forward_input, args=(connection, signals), daemon=True).start()
    while (message := messages.receive(connection))[0] == Kind.OUTPUT:
        sys.stdout.buffer.write(message[1])
        sys.stdout.buffer.flush()
    return message[1][0] if message[0] == Kind.ENDED else next(iter(caught), None)


def _forward_input(connection: socket.socket, signals: int) -> None:
    with suppress(OSError):
        while True:
            if signals in select.select([0, signals], [], [])[0]:
                if os.read(signals, 1)[0] != signal.SIGWINCH:
                    break
                connection.sendall(messages.pack(Kind.RESIZE, _size()))
                continue
            keys, *after = DETACH_KEY.split(os.read(0, 1 << 16))
            connection.sendall(messages.pack(Kind.KEYS, keys))
            if after or not keys:
                break
    with suppress(OSError):
        connection.sendall(messages.pack(Kind.DETACH))


def _size() -> bytes:
    columns, rows = os.get_terminal_size(0)
    return messages.SIZE.pack(rows, columns)
