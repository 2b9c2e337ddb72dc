#!/usr/bin/env python3
"""Write the references in docs/ from the code. A test checks that they are current."""

import json
from pathlib import Path

import typer

from aibox.cli import schemas
from aibox.cli.commands import COMMANDS, overview
from aibox.cli.main import application
from aibox.config.model import Settings

DOCS = Path(__file__).resolve().parents[1] / "docs"
MARK = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"


def commands():
    root = typer.main.get_command(application(COMMANDS))
    parent = root.make_context("aibox", [], resilient_parsing=True, terminal_width=110)
    parts = [f"```\n{overview()}```\n"]

    def describe(command, name, parent):
        context = command.make_context(name, [], parent, resilient_parsing=True)
        parts.append(f"## {context.command_path}\n\n```\n{command.get_help(context).strip()}\n```\n")
        for inner, subcommand in getattr(command, "commands", {}).items():
            if not subcommand.hidden:
                describe(subcommand, inner, context)

    for name in COMMANDS:
        describe(root.commands[name], name, parent)
    return "\n".join(parts)


def settings():
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for key, value in Settings.model_validate({}).model_dump(mode="json").items():
        default = "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        rows.append(f"| `{key}` | {default} | {Settings.model_fields[key].description} |")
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
