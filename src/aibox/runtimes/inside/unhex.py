"""Run a command line that came in hex, because it is not UTF-8."""

import os
import signal

from aibox.core import inside


def main(args: list[str]) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(inside.ENTER, [inside.ENTER.encode(), *map(bytes.fromhex, args)])
