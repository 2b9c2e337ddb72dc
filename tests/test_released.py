"""Scripts keep working: no command, option, JSON key or setting that was released ever goes away."""

import json
from pathlib import Path

import typer

from aibox.cli import schemas
from aibox.cli.commands import COMMANDS, OPTIONS
from aibox.cli.main import application
from aibox.config.model import DEFAULTS

RELEASED = Path(__file__).with_name("released.txt")


def interface():
    yield from (f"aibox {usage.split()[0]}" for usage in OPTIONS)
    for name, command in typer.main.get_command(application(COMMANDS)).commands.items():
        yield from command_lines(f"aibox {name}", command)
    for text in schemas.documents().values():
        schema = json.loads(text)
        yield from (f"{schema['title']}: {key}" for key in keys(schema, schema.get("$defs", {})))
    yield from (f"config: {key}" for key in DEFAULTS)


def command_lines(words, command):
    yield words
    yield from (f"{words} {name}" for one in command.params for name in one.opts if name.startswith("-"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_lines(f"{words} {name}", subcommand)


def keys(schema, definitions):
    for name, value in schema.get("properties", {}).items():
        yield name
        inner = definitions.get(value.get("items", value).get("$ref", "").rpartition("/")[2], {})
        yield from (f"{name}.{key}" for key in keys(inner, definitions))


def test_nothing_that_was_released_is_gone_and_all_that_is_new_is_on_record():
    released, today = set(RELEASED.read_text().splitlines()), set(interface())
    assert sorted(released - today) == [], "scripts rely on these"
    assert sorted(today - released) == [], f"add these to {RELEASED.name}, and with that promise them"
