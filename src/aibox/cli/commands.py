"""The table of commands. A command's module is imported only when it is used, which keeps aibox quick."""

import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from aibox.core.arguments import AGENT_NAMES, DEFAULT_AGENT, record_file

_INTRODUCTION = """\
Usage: aibox [OPTIONS] [COMMAND] [ARGS]...

Run coding agents in each project's own persistent sandbox.

  aibox                  Claude Code, in this folder's sandbox
  aibox --yolo -p hi     other arguments go to the agent unchanged
  aibox "fix the build"  a sentence is a prompt
"""
_ENDING = """\
These options stand before the program's own arguments. Only --yolo and --copy may follow an agent's.
`aibox help COMMAND` says more, and `aibox claude -- --help` shows Claude's own help.
`aibox --install-completion` sets up completion for your shell.
"""


class Command(NamedTuple):
    target: str  # MODULE:NAME of a function, or a Typer with subcommands
    summary: str


def _title(agent: str) -> str:
    """Found by its line, since importing a TOML parser would slow `--help`."""
    with open(record_file(agent), encoding="utf-8") as record:
        return next((line.split('"')[1] for line in record if line.startswith('title = "')), agent)


SECTIONS = {
    "Run": {
        DEFAULT_AGENT: Command(
            "aibox.launch.command:claude",
            f"Run {_title(DEFAULT_AGENT)} in this project's sandbox (the default).",
        ),
        **{
            name: Command("aibox.launch.command:agent", f"Run {_title(name)} in it.")
            for name in AGENT_NAMES
            if name != DEFAULT_AGENT
        },
        "run": Command("aibox.launch.command:run", "Run any program in it, such as `npm test`."),
        "shell": Command("aibox.launch.command:shell", "Open a shell in it, or run one shell line."),
    },
    "In the background": {
        "ps": Command("aibox.sandboxes.programs:ps", "List the programs that were started with --detach."),
        "attach": Command("aibox.launch.attach:attach", "Join one. Ctrl-\\ leaves it running."),
        "peek": Command("aibox.detached.command:peek", "Print its screen."),
        "send": Command("aibox.detached.command:send", "Type a line into it."),
        "wait": Command("aibox.sandboxes.programs:wait", "Wait until it ends, or its agent needs you."),
    },
    "See what is there": {
        "status": Command(
            "aibox.sandboxes.status:status", "List every sandbox, with its programs, memory and disk."
        ),
        "ports": Command("aibox.ports.command:app", "List its servers and their URLs, or forward a port."),
        "plan": Command("aibox.sandboxes.plan:plan", "Show exactly what this project's sandbox is given."),
        "review": Command(
            "aibox.access.review:review", "Show the hooks and settings that were held back, and decide."
        ),
        "doctor": Command(
            "aibox.sandboxes.doctor:doctor", "Try a real sandbox, and give a fix for each failure."
        ),
    },
    "Take changes back": {
        "diff": Command(
            "aibox.checkpoints.command:diff", "Show what the last run changed in the real folder."
        ),
        "undo": Command("aibox.checkpoints.command:undo", "Take that back, and keep your own later edits."),
        "checkpoints": Command(
            "aibox.checkpoints.command:checkpoints", "List the earlier states that you can go back to."
        ),
    },
    "Copies": {
        "work": Command(
            "aibox.workspaces.command:app", "List, read, take or drop the work in copies and workspaces."
        ),
        "cp": Command("aibox.sandboxes.cp:cp", "Copy files into or out of a sandbox, running or not."),
    },
    "Conversations": {
        "sessions": Command(
            "aibox.conversations.command:app", "Open a page of all conversations, or list, search or export."
        ),
        "usage": Command(
            "aibox.conversations.usage:usage", "Show tokens and cost by day, project, agent and model."
        ),
        "serve": Command(
            "aibox.conversations.phone:app", "Keep a page of this project's conversations, for the phone."
        ),
        "rc-resume": Command("aibox.conversations.phone:rc_resume", "Resume a conversation for the phone."),
    },
    "Life cycle": {
        "create": Command(
            "aibox.sandboxes.lifecycle:create", "Make and start the sandbox, and run nothing in it."
        ),
        "stop": Command(
            "aibox.sandboxes.lifecycle:stop", "Stop the sandbox, or one detached program. Nothing is lost."
        ),
        "rm": Command(
            "aibox.sandboxes.lifecycle:rm", "Remove the sandbox. Its home stays, unless you purge it."
        ),
        "clean": Command(
            "aibox.sandboxes.clean:clean", "Free disk, and keep every conversation and all work."
        ),
    },
    "Keep and move your data": {
        "backup": Command(
            "aibox.backup.command:backup", "Save every home, conversation and login to one archive."
        ),
        "restore": Command("aibox.backup.command:restore", "Bring a backup back, all or nothing."),
        "migrate": Command(
            "aibox.backup.command:migrate", "Bring in an older aibox's data, or follow a moved folder."
        ),
    },
    "Settings and upkeep": {
        "init": Command(
            "aibox.cli.init:init", "Bring your own set-up along: it shows what it found, and asks."
        ),
        "config": Command("aibox.cli.config:app", "Show or change the settings."),
        "net": Command(
            "aibox.network.command:app", "See what the allowlist let through, and allow or deny a host."
        ),
        "profile": Command(
            "aibox.agents.profile:app", "Show or change the agents' defaults for every project."
        ),
        "setup": Command(
            "aibox.ssh.command:app", "Make every sandbox an SSH host, for editors: `aibox setup ssh`."
        ),
        "update": Command("aibox.sandboxes.update:update", "Update aibox, the agents and the image."),
        "version": Command(
            "aibox.sandboxes.update:version", "Show the version, and the state of the runtime."
        ),
        "help": Command("aibox.cli.commands:show", "Show this list, or the help of one command."),
    },
}
COMMANDS = {name: command for section in SECTIONS.values() for name, command in section.items()}
# Commands that people know from other tools, with aibox's equivalent.
SUGGESTIONS = {
    "login": "To log in, run `aibox` and type /login.",
    "resume": "To go on with a conversation, use `aibox --continue` or `aibox sessions resume ID`.",
    "start": "`aibox create` starts the sandbox, and so does any run.",
    "exec": "`aibox run PROGRAM` runs a program in the sandbox.",
    "list": "`aibox status` lists the sandboxes.",
    "logs": "`aibox peek ID` shows a detached program's screen.",
    "kill": "`aibox stop` ends a sandbox's programs.",
}

_NAME_WIDTH = 18
OPTIONS = {
    "-C DIR": "Use the project in DIR, not the one in the current folder.",
    "-e NAME[=VALUE]": "Set a variable for this run. Repeatable.",
    "--detach": "Start the program in the background, and print its id.",
    "--yolo": "Start the agent in its bypass mode: it asks for no permission.",
    "--copy": "Work on a snapshot of the project, which is kept only if it holds something new.",
    "--workspace NAME": "Work in a named, kept copy. It is made on first use.",
    "--base REF": "Make the workspace or copy from this commit, with the project's dependencies.",
    "--kit NAME|DIR": "Add and remember a kit: docker, python, browser, postgres, or your own.",
    "--net MODE": "internet (the default), open, allowlist or none. A closed one stays closed.",
    "--capture DIR": "Write the body of each model request to a file in DIR.",
    "--share gh|ssh": "Hand in your GitHub token, or your SSH agent. Repeatable.",
    "--runtime NAME": "docker, bwrap or kubernetes. The default is what this machine first used.",
    "--context NAME": "Use this Docker context, or on Kubernetes this context of the kubeconfig.",
    "--version": "Show the version.",
    "--help": "Show this help.",
}


def overview() -> str:
    sections = {title: {name: row.summary for name, row in rows.items()} for title, rows in SECTIONS.items()}
    parts = [_section(title, rows) for title, rows in (sections | {"Options": OPTIONS}).items()]
    return "\n".join([_INTRODUCTION, *parts, _ENDING])


def _section(title: str, rows: Mapping[str, str]) -> str:
    return f"{title}:\n" + "".join(f"  {name:<{_NAME_WIDTH}} {text}\n" for name, text in rows.items())


def show(command: str = "") -> None:
    """Show the list of commands, or the help of one."""
    import textwrap

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in overview().splitlines():
        hanging = " " * (_NAME_WIDTH + 3) * line.startswith("  ")
        print(textwrap.fill(line, width, subsequent_indent=hanging, break_long_words=False))
