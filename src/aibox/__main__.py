"""The `aibox` command: try the warm path, else the full command line."""

import gc
import os
import sys

from aibox import warm
from aibox.core import arguments
from aibox.core.errors import AiboxError

_COMPLETION = (["--install-completion"], ["--show-completion"])


def main() -> int:
    argv = sys.argv[1:]
    for stream in (0, 1, 2):
        _keep_open(stream)
    if "_AIBOX_COMPLETE" in os.environ or argv[:1] in _COMPLETION:
        from aibox.cli.completion import complete

        return complete(argv)
    invocation = None
    try:
        invocation = arguments.parse(argv)
        if invocation.launches and invocation.options.detach:
            from aibox.host import daemon

            daemon.split()
        if invocation.launches and (code := warm.launch(invocation)) is not None:
            _explain_strays(invocation, code)
            os._exit(code)  # nothing is buffered, and Python's own shutdown takes milliseconds
        # Imports make many objects and no garbage, so collecting as often as usual is wasted work.
        gc.set_threshold(200_000)
        from aibox.cli.main import run

        code = run(invocation)
        _explain_strays(invocation, code)
        return code
    except (AiboxError, OSError, KeyboardInterrupt) as error:
        from aibox.cli.failures import report

        return report(error, launching=bool(invocation and invocation.launches))
    finally:
        gc.freeze()  # nor is it worth collecting at exit


def _explain_strays(invocation: arguments.Invocation, code: int) -> None:
    for name in invocation.strays if code == 1 else ():
        print(f"note: {name} is aibox's own only before Claude's arguments.", file=sys.stderr, flush=True)


def _keep_open(stream: int) -> None:
    """If a standard stream is closed, the next file that is opened would take its number."""
    try:
        os.fstat(stream)
    except OSError:
        os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)


if __name__ == "__main__":
    sys.exit(main())
