"""`aibox config`."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import tomli_w
import typer

from aibox.config import change, closed, load, rules, warnings
from aibox.config.layers import CUMULATIVE
from aibox.config.model import DEFAULTS, INHERITED, Settings
from aibox.config.toml_reader import read_text
from aibox.console.options import context_of
from aibox.console.output import print_table, short
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.names import Sandbox
from aibox.core.text import did_you_mean, harmless
from aibox.host import editor
from aibox.launch import planning
from aibox.network import command
from aibox.network.planning import closed_reminder

app = typer.Typer(rich_markup_mode=None)

Key = Annotated[
    str,
    typer.Argument(help="A setting, such as memory or env.DEBUG.", autocompletion=lambda: [*DEFAULTS]),
]
ForProject = Annotated[bool, typer.Option("--project", help="For this project alone.")]


@app.callback(invoke_without_command=True)
def config(cli: typer.Context) -> None:
    """Show or change the settings. With no command, show them."""
    if cli.invoked_subcommand is None:
        show(cli)


@app.command()
def show(cli: typer.Context) -> None:
    """Show each setting as it applies to this project, and where its value comes from."""
    context = context_of(cli)
    origins = context.config.origins
    rows = [
        [key, _as_text(value), short(origins[key]) if key in origins else ("default", "dim")]
        for key, value in rules.as_json(context.settings).items()
    ]
    print_table(["KEY", "VALUE", "FROM"], rows)
    print(harmless(f"\nConfig file: {context.folders.config_file}"))
    if context.config.extra_file:
        print(harmless(f"Dockerfile.extra: {context.config.extra_file}"))
    _remind(context)
    for warning in warnings.about_file(context.config):
        context.ui.warn(warning)


@app.command()
def keys() -> None:
    """List the settings, and what each means."""
    print_table(["KEY", "MEANING"], rules.meanings().items())


@app.command()
def get(cli: typer.Context, key: Key) -> None:
    """Print one setting's value: text as it is, and all else as JSON."""
    name, _, inner = _known(key).partition(".")
    value = rules.as_json(context_of(cli).settings)[name]
    if inner:
        value = value.get(inner) if isinstance(value, dict) else None
    print(value if isinstance(value, str) else _as_text(value, as_json=True))


@app.command("set", context_settings={"ignore_unknown_options": True})
def put(
    cli: typer.Context,
    key: Key,
    values: Annotated[
        list[str], typer.Argument(metavar="VALUE", help="Plain text, TOML, or the items of a list.")
    ],
    project: ForProject = False,
) -> None:
    """Save a setting in the config file.

    \b
    aibox config set memory 8g
    aibox config set env.DEBUG 1
    aibox config set --project hide '.env*' secrets/    the whole list, in place of the old
    """
    context = context_of(cli)
    is_text = "." in key and not key.startswith("prices.")
    parsed = values if len(values) > 1 else values[0] if is_text else load.parse_value(key, values[0])
    if key == "env" and isinstance(parsed, str) and "=" in parsed:
        name, _, value = parsed.partition("=")
        raise UsageError("env is a table", f"Write: aibox config set env.{name} {shlex.quote(value)}")
    if key in ("allow_hosts", "deny_hosts") and isinstance(parsed, list):
        command.checked(str(host) for host in parsed if host != INHERITED)
    inherited = _top_level(context, key) if project and key not in CUMULATIVE else None
    scope = _scope(context, key, project)
    old = change.set_value(context.folders, _known(key), parsed, scope)
    if project and key == "net":
        for sandbox in {context.sandbox, Sandbox(context.project)}:
            closed.forget(context.folders, sandbox)
    old = inherited if old is None else old
    gone = [item for item in old if item not in parsed] if isinstance(old, list) else []
    whose = f" for {short(scope)}" if scope else ""
    was = f" The new list lacks {_as_text(gone)[1:-1]}." if gone else ""
    context.ui.say(f"Set {key}{whose} in {short(str(context.folders.config_file))}.{was}")
    if key == "net":
        _remind(context)
    if refusal := planning.refusal(context):
        context.ui.warn(f"{refusal}, so nothing will run here until that is unset.")


@app.command()
def unset(cli: typer.Context, key: Key, project: ForProject = False) -> None:
    """Take a setting out of the config file."""
    context = context_of(cli)
    removed = change.set_value(context.folders, key, None, _scope(context, key, project)) is not None
    context.ui.say(f"Removed {key}." if removed else f"{_known(key)} was not set there.")


@app.command()
def edit(cli: typer.Context) -> None:
    """Open the config file in your editor. It is checked before it is saved."""
    folders = context_of(cli).folders

    def save(draft: Path) -> None:
        change.save(folders, read_text(draft))

    current = folders.config_file.read_bytes() if folders.config_file.exists() else _template().encode()
    editor.edit("config.toml", current, save)


def _remind(context: Context) -> None:
    if reminder := closed_reminder(context):
        context.ui.say(reminder)


def _known(key: str) -> str:
    if (name := key.partition(".")[0]) not in DEFAULTS:
        hint = f"{did_you_mean(name, DEFAULTS)}`aibox config keys` lists them."
        raise UsageError(f"there is no setting {name}", hint)
    return key


def _top_level(context: Context, key: str) -> Any:
    file = context.folders.config_file
    with suppress(AiboxError):  # the change may be what mends the file
        return load.parse(read_text(file), file)[0].get(key)


def _scope(context: Context, key: str, project: bool) -> str | None:
    if not project:
        return None
    # `whole_repository` decides which folder is the project, so it is set for the current one.
    return context.start_folder if key == "whole_repository" else context.project.path


def _as_text(value: Any, *, as_json: bool = False) -> str:
    if value is None:
        return "" if as_json else "(not set)"
    whole = isinstance(value, float) and value.is_integer()
    return json.dumps(int(value) if whole else value, ensure_ascii=False)


def _template() -> str:
    """Every setting at its default, as comments."""
    parts, meanings = [], rules.meanings()
    for key, value in rules.as_json(Settings()).items():
        line = f"{key} =" if value in (None, {}) else " ".join(tomli_w.dumps({key: value}).split())
        parts.append(f"# {meanings[key]}\n# {line}\n")
    return "\n".join([*parts, '# Settings for one project come last:\n# [projects."~/code/shop"]\n'])
