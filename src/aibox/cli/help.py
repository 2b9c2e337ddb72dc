"""The front page of the help. It is made from the table alone, so that it is instant."""

from collections.abc import Mapping

from aibox.cli.commands import OPTIONS, SECTIONS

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


def overview() -> str:
    sections = {title: {name: row.summary for name, row in rows.items()} for title, rows in SECTIONS.items()}
    parts = [_section(title, rows) for title, rows in (sections | {"Options": OPTIONS}).items()]
    return "\n".join([_INTRODUCTION, *parts, _ENDING])


def _section(title: str, rows: Mapping[str, str]) -> str:
    return f"{title}:\n" + "".join(f"  {name:<18} {text}\n" for name, text in rows.items())


def show(command: str = "") -> None:
    """Show the list of commands, or the help of one."""
    print(overview(), end="")
