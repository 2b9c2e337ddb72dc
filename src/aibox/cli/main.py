"""From a parsed command line to the one command that it names."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from aibox import __version__
from aibox.cli.commands import COMMANDS
from aibox.cli.help import overview
from aibox.core.arguments import Invocation
from aibox.core.errors import AiboxError, StoreError, UsageError
from aibox.core.text import did_you_mean
from aibox.guest.errors import Refused

if TYPE_CHECKING:
    import typer


def run(invocation: Invocation) -> int:
    command, args, options = invocation.command, invocation.args, invocation.options
    if command == "help":
        command, args, options.help = (args[0], args[1:], True) if args else (None, [], True)
    if command is not None and command not in COMMANDS:
        raise _unknown(command)
    if options.version:
        print(f"aibox {__version__}")
        return 0
    if options.help and command in (None, "help"):
        print(overview(), end="")
        return 0

    from aibox.app.context import Context
    from aibox.cli.terminal import Terminal

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    context = Context(options, Terminal())

    def carry_out() -> int:
        if invocation.launches:
            from aibox.app.launch import launch

            return launch(context, invocation)
        words = [word for word in args if not word.startswith("-")][:1] if options.help else args
        application([str(command)])([str(command), *words, *["--help"] * options.help], "aibox", obj=context)
        return 0

    try:
        try:
            return carry_out()
        except StoreError as error:
            if error.kind != "old-layout":
                raise
        from aibox.cli.migrate import on_first_use

        # Out here the command holds no lock any more. It met the store before it changed anything.
        on_first_use(context)
        return carry_out()
    except Refused as error:  # guest code that ran on the host
        raise AiboxError(error.message, error.hint) from error
    finally:
        sys.stdout.flush()  # while a closed pipe can still be handled


def complete(argv: list[str]) -> int:
    """Answer the shell's completion, or set it up."""
    if argv[1:]:  # a shell that is named, for when it cannot be detected
        os.environ["_TYPER_COMPLETE_TEST_DISABLE_SHELL_DETECTION"] = "1"
    from aibox.cli.completion import offer_options

    offer_options(application(COMMANDS))(argv, "aibox")
    return 0


def application(names: Iterable[str]) -> "typer.Typer":
    import typer

    from aibox.cli import command_help

    app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(lambda: None)  # so that even one command is a subcommand
    for name in names:
        module, _, attribute = COMMANDS[name].target.partition(".")
        target = getattr(import_module(f"aibox.cli.{module}"), attribute)
        command_help.mount(app, name, COMMANDS[name].summary, target)
    return app


def _unknown(word: str) -> UsageError:
    from aibox.guest.agents import AGENTS

    hint = did_you_mean(word, COMMANDS)
    if word in AGENTS or not hint:
        hint = (
            "For a prompt, use `aibox claude PROMPT`. " if " " in word else f"To run it: `aibox run {word}`. "
        )
    return UsageError(f"there is no command {word!r}", f"{hint}`aibox --help` lists the commands.")
