"""The help and completion of the commands that run a program. core/arguments.py reads their arguments."""

from typing import Annotated

import typer

Arguments = Annotated[list[str] | None, typer.Argument(metavar="ARGS", help="Passed on unchanged.")]


def claude(args: Arguments = None) -> None:
    """Run Claude Code in this project's sandbox. Plain `aibox` does the same.

    aibox's options (see `aibox --help`) stand before Claude's arguments, except --yolo and --copy, which may
    stand anywhere before a `--`.

    \b
    aibox "fix the failing test"
    aibox --yolo --continue
    aibox claude -- --help
    """


def agent(args: Arguments = None) -> None:
    """Run this agent in this project's sandbox. `aibox AGENT` is `aibox run AGENT`.

    aibox's options (see `aibox --help`) stand before the agent's name, except --yolo and --copy, which may
    stand anywhere before a `--`.

    \b
    aibox codex --yolo
    aibox --workspace login gemini
    """


def run(
    program: Annotated[str, typer.Argument(help="A program in the sandbox.")], args: Arguments = None
) -> None:
    """Run a program in this project's sandbox, and exit with its code.

    aibox's options (see `aibox --help`) stand before the program, whose own words reach it unchanged.
    aibox's failures exit with 125.

    \b
    aibox run npm test -- --watch
    aibox run -- git branch --copy old new
    aibox run -e DEBUG=1 python app.py
    """


def shell(args: Arguments = None) -> None:
    """Open a shell in this project's sandbox. One argument is a shell line, and several are a command.

    \b
    aibox shell
    aibox shell 'ls | wc -l'
    """
