"""The `aibox` command: try the warm path, else the full command line."""

# ruff: noqa: E402
import gc

gc.set_threshold(200_000)  # imports make many objects and no garbage, so the usual rate is wasted work

import os
import sys
from contextlib import suppress

from aibox.core import arguments, debug
from aibox.core.errors import UsageError
from aibox.host import terminal
from aibox.launch import warm
from aibox.runtimes import entry

_COMPLETION = (["--install-completion"], ["--show-completion"])


def main() -> int:
    try:
        code = _run()
    except SystemExit as end:  # Typer's way to return
        if not isinstance(end.code, int):
            raise
        code = end.code
    # Python's own shutdown is slow. It also ends a daemon thread wherever it is, which can abort the process.
    threading = sys.modules.get("threading")
    others = [one for one in threading.enumerate() if one is not threading.main_thread()] if threading else []
    if not others or any(one.daemon for one in others):
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        _exit(code)
    return code


def _exit(code: int) -> None:
    """A shell leaves a loop on Ctrl-C only if its child ends by that signal. It shows the same code."""
    if code == 130 and terminal.find() is not None:
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if entry.last_key_was_ctrl_c() and terminal.in_foreground():
            os.kill(0, signal.SIGINT)  # a script goes on unless it has had the signal too
        signal.raise_signal(signal.SIGINT)
    os._exit(code)


def _run() -> int:
    argv = sys.argv[1:]
    _open_closed_streams()
    invocation = None
    try:
        if "_AIBOX_COMPLETE" in os.environ or argv[:1] in _COMPLETION:
            from aibox.cli.completion import complete

            return complete(argv)

        invocation = _parse(argv)
        if invocation.launches and invocation.options.detach:
            from aibox.detached import start

            start.split()
        if invocation.launches and (code := warm.launch(invocation)) is not None:
            debug.log(f"warm launch: exit code {code}")
            _explain_strays(invocation, code)
            _exit(code)  # nothing is buffered, and Python's own shutdown takes milliseconds
        if invocation.command in ("peek", "send"):
            from aibox.detached.warm import run as ran_warm

            if ran_warm(invocation):
                os._exit(0)
        sys.setswitchinterval(0.0005)  # a thread that talks to the engine must not wait for those imports
        debug.log("cold launch" if invocation.launches else "no launch: another command")
        from aibox.cli.main import run

        try:
            code = run(invocation)
        finally:
            sys.stdout.flush()  # while a closed pipe or a full disk can still be reported
        debug.log(f"exit code {code}")
        _explain_strays(invocation, code)
        return code
    except (Exception, KeyboardInterrupt) as error:
        from aibox.console.terminal import report

        return report(error, launching=bool(invocation and invocation.launches))


def _parse(argv: list[str]) -> arguments.Invocation:
    """The agents that the config declares are looked up only for a line that makes no sense without them."""
    invocation = None
    with suppress(UsageError):
        if (invocation := arguments.parse(argv)).launches or invocation.command in (None, "help"):
            return invocation
    from aibox.cli.commands import COMMANDS

    if invocation and invocation.command in COMMANDS:
        return invocation
    from aibox.config import load
    from aibox.config.folders import Folders

    declared = (name for name in load.declared_agents(Folders.find()) if name not in COMMANDS)
    return arguments.parse(argv, (*arguments.AGENT_NAMES, *declared))


def _explain_strays(invocation: arguments.Invocation, code: int) -> None:
    """The agents exit with 1 or 2 for an option that they do not know."""
    for name in invocation.strays if code in (1, 2) else ():
        terminal.tell(f"note: to give {name} to aibox, put it right after `aibox`.")


def _open_closed_streams() -> None:
    """Python has None for a standard stream that is closed, and the next file would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            os.set_inheritable(nowhere := os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(nowhere, mode))


if __name__ == "__main__":
    sys.exit(main())
