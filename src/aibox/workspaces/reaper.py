"""Cleans up after a `--copy` whose aibox died, or that is slow to delete. usage: PROJECT RUNTIME CONTEXT"""

import sys


def main(project: str, runtime: str, engine: str) -> None:
    sys.stdin.buffer.read()  # returns when aibox closes the pipe, or dies

    # Imported only now, since most reapers are never needed.
    from aibox.console.terminal import Terminal
    from aibox.context import Context
    from aibox.core.arguments import Options
    from aibox.workspaces import copies

    options = Options()
    options.directory, options.runtime, options.context = project, runtime, engine or None
    copies.reap(Context(options, Terminal()))


if __name__ == "__main__":
    main(*sys.argv[1:])
