"""Waits beside a `--copy`, and concludes it if its aibox dies. usage: PROJECT RUNTIME CONTEXT"""

import sys


def main(project: str, runtime: str, engine: str) -> None:
    sys.stdin.buffer.read()  # ends when the other end is closed, by whatever cause

    # Imported only now, since most reapers are never needed.
    from aibox.app.context import Context
    from aibox.app.work import copies
    from aibox.cli.terminal import Terminal
    from aibox.core.arguments import Options

    options = Options()
    options.directory, options.runtime, options.context = project, runtime, engine or None
    copies.sweep(Context(options, Terminal()), tell=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
