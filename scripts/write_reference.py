#!/usr/bin/env python3
"""Write the references in docs/ from the code. A test checks that they are current."""

import json
from collections import Counter
from pathlib import Path

import typer

from aibox.cli import schemas
from aibox.cli.commands import COMMANDS, OPTIONS, SECTIONS
from aibox.cli.main import application
from aibox.config import rules
from aibox.config.model import Settings

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"


def options(command):
    """Each option as it is typed, with its help."""
    return {
        max(one.opts, key=len) + ("" if one.is_flag else f" {one.metavar or one.name.upper()}"): one.help
        for one in command.params
        if one.param_type_name == "option" and one.help and not one.hidden
    }


def family(words, command, summary, parent):
    """A command and its subcommands, each with its usage. A group that only holds others is left out."""
    context = command.make_context(words.split()[-1], [], parent, resilient_parsing=True)
    subcommands = getattr(command, "commands", {})
    if not subcommands or command.invoke_without_command:
        arguments = [] if subcommands else command.collect_usage_pieces(context)[1:]
        yield " ".join([words, *arguments]), summary, options(command)
    for name, inner in subcommands.items():
        if not inner.hidden:
            yield from family(f"{words} {name}", inner, inner.get_short_help_str(200), context)


def commands():
    root = typer.main.get_command(application(COMMANDS))
    parent = root.make_context("aibox", [], resilient_parsing=True)
    sections = {
        title: [
            one
            for name, row in rows.items()
            for one in family(name, root.commands[name], row.summary, parent)
        ]
        for title, rows in SECTIONS.items()
    }
    uses = Counter(option for rows in sections.values() for *_, own in rows for option in own.items())
    shared = dict(option for option, count in uses.items() if count > 1)

    lines = []
    for title, rows in sections.items():
        lines += [f"## {title}", ""]
        for usage, summary, own in rows:
            common = "".join(f" [{name}]" for name, text in own.items() if uses[name, text] > 1)
            lines.append(f"- **`{usage}{common}`** {summary}")
            lines += [f"  - `{name}` {text}" for name, text in own.items() if uses[name, text] == 1]
        lines.append("")
    for title, rows in {"Options of several commands": shared, "Options of a launch": OPTIONS}.items():
        lines += [f"## {title}", "", *(f"- `{name}` {text}" for name, text in rows.items()), ""]
    return "\n".join(lines)


def settings():
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, value in rules.as_json(Settings()).items():
        default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        rows.append(f"| `{key}` | {default} | {rules.meanings()[key]} |")
    return "\n".join(rows) + "\n"


def pages():
    for name, write in (("commands.md", commands), ("config.md", settings)):
        by_hand = (DOCS / name).read_text().partition(MARK)[0]
        yield DOCS / name, f"{by_hand}{MARK}\n{write()}"
    for name, text in schemas.documents().items():
        yield DOCS / "schemas" / name, text


if __name__ == "__main__":
    for path, text in pages():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
