"""From a parsed command line to the one command that it names."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING

from aibox import __version__
from aibox.cli.commands import COMMANDS, SUGGESTIONS, show
from aibox.core import calls
from aibox.core.arguments import Invocation
from aibox.core.errors import NotHere, OldLayout, UsageError
from aibox.core.text import did_you_mean
from aibox.host import launch_cache

if TYPE_CHECKING:
    import typer

    from aibox.context import Context

# The module of the job that each of these waits for. It starts while the command is still being imported.
_JOBS = {
    "ps": "aibox.agents.inside.attention",
    "sessions list": "aibox.conversations.inside.corpus",
    "status": "aibox.store.inside.projects",
    "work list": "aibox.workspaces.inside.changes",
}


def run(invocation: Invocation) -> int:
    options = invocation.options
    if invocation.command == "help":
        invocation.command, options.help = invocation.args.pop(0) if invocation.args else None, True
    if invocation.command is not None and invocation.command not in COMMANDS:
        raise _unknown(invocation.command, invocation.args)
    if invocation.misplaced:
        raise UsageError(
            f"{invocation.misplaced} does not go with `aibox {invocation.command or 'help'}`",
            "It is for `claude`, `run`, `shell`, `create` and `plan`. Other commands' options come last.",
        )
    if options.version:
        print(f"aibox {__version__}")
        return 0
    if options.help and invocation.command in (None, "help"):
        show()
        return 0

    _start_job_early(invocation)
    from aibox.config import legacy
    from aibox.console.terminal import Terminal
    from aibox.context import Context
    from aibox.core.ui import Silent

    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    context = Context(options, Terminal())
    if not options.help:
        legacy.import_once(context.folders, context.ui)
        Context(options, Silent()).narrow_search_path()  # another, since a command may change the config
    return _dispatch_or_migrate(context, invocation)


def _dispatch_or_migrate(context: "Context", invocation: Invocation) -> int:
    """A command opens the store before it changes anything, so it can be run again after a migration."""
    try:
        return _dispatch(context, invocation)
    except NotHere as error:
        from aibox.ssh import elsewhere

        error.hint = "\n".join([error.hint, *elsewhere.hints(context)])
        raise
    except OldLayout:
        pass
    from aibox.backup.command import on_first_use

    on_first_use(context)  # by now the command has released its locks
    return _dispatch(context, invocation)


def _dispatch(context: "Context", invocation: Invocation) -> int:
    if _uses_the_home(invocation):
        from aibox.backup import moves

        context = moves.follow(context)
    if invocation.launches:
        from aibox.cli.offers import first_launch
        from aibox.launch.cold import launch

        return launch(first_launch(context), invocation)
    command, args = str(invocation.command), invocation.args
    if invocation.options.help:
        subcommand = [word for word in args if not word.startswith("-")][:1]
        args = [*subcommand, "--help"]
    with context.runtime.store.ahead(job) if (job := _job_of(invocation)) else nullcontext():
        application([command])([command, *args], "aibox", obj=context)
    return 0


def _job_of(invocation: Invocation) -> str | None:
    line = " ".join([str(invocation.command), *invocation.args]).removesuffix(" --json")
    return None if invocation.options.help else _JOBS.get(line)


def _start_job_early(invocation: Invocation) -> None:
    """Where the runtime has left word of how, since finding the runtime takes as long as the job's start."""
    if (job := _job_of(invocation)) and not (invocation.options.runtime or invocation.options.context):
        record = launch_cache.recall(launch_cache.EARLY_JOB, launch_cache.steering_key())
        if start := record.get("start"):
            calls.make(start, job)


def _uses_the_home(invocation: Invocation) -> bool:
    """Whether a command would go wrong on a home that belongs to another folder."""
    purges = invocation.command == "rm" and "--purge" in invocation.args
    by_name = purges or invocation.command in ("create", "work", "cp")
    return invocation.launches or (by_name and not invocation.options.help)


def application(names: Iterable[str]) -> "typer.Typer":
    import typer

    from aibox.cli import command_help

    app = typer.Typer(cls=command_help.Group, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(lambda: None)  # so that even one command is a subcommand
    for name in names:
        module, _, attribute = COMMANDS[name].target.partition(":")
        target = getattr(import_module(module), attribute)
        command_help.mount(app, name, COMMANDS[name].summary, target)
    return app


def _unknown(word: str, args: list[str]) -> UsageError:
    import shlex

    hint = f"{SUGGESTIONS[word]} " if word in SUGGESTIONS else did_you_mean(word, COMMANDS)
    if not hint:
        words = list(takewhile(lambda arg: not arg.startswith("-"), args))
        as_prompt = shlex.join([*["claude"] * (not words), " ".join([word, *words]), *args[len(words) :]])
        hint = f"To run it: aibox run {shlex.join([word, *args])}\nFor a prompt: aibox {as_prompt}\n"
    return UsageError(f"there is no command {word!r}", f"{hint}`aibox --help` lists the commands.")
