"""Typer's commands, with help as in a manual page: `NAME`, where Typer would write `{name} <str>`."""

import inspect
import re
import shutil
import textwrap
from functools import partial
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from aibox.console.terminal import report

_MAX_WIDTH = 78
_MIN_TEXT_WIDTH = 24  # with less room beside the names, each text goes below its name


class Command(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        super().format_help(ctx, _fitted(formatter))

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        text, _, examples = inspect.cleandoc(self.help or "").partition("\b\n")
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(text)
        if examples:
            formatter.write_paragraph()
            formatter.write(_examples(examples, formatter.width))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _trust_defaults(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:  # for which Typer would exit with 1
            raise typer.Exit(report(error, launching=False)) from error

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (one for one in self.params if isinstance(one, TyperArgument))
        return ["[OPTIONS]", *(_name(one) if one.required else f"[{_name(one)}]" for one in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _describe(self.get_params(ctx), formatter)


class Group(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        super().format_help(ctx, _fitted(formatter))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _trust_defaults(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[COMMAND]" if self.invoke_without_command else "COMMAND", "[ARGS...]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _describe(self.get_params(ctx), formatter)
        # Whole, where Typer would cut them to one line.
        rows = [(name, one.get_short_help_str(200)) for name, one in self.commands.items()]
        _section("Commands", rows, formatter)


def mount(app: typer.Typer, name: str, summary: str, target: Any) -> None:
    """Add a command: a function, or a Typer with subcommands."""
    if isinstance(target, typer.Typer):
        for subcommand in target.registered_commands:
            subcommand.cls = Command
        app.add_typer(target, name=name, short_help=summary, cls=Group)
    else:
        app.command(name, short_help=summary, cls=Command)(target)


def _trust_defaults(parameters: list[Any]) -> None:
    """Typer checks even a default with pydantic, whose import takes a quarter of a command's time."""

    def process(check: Any, default: object, ctx: Any, value: object) -> object:
        return value if value is default else check(ctx, value)

    for one in parameters:
        if not one.required:
            one.process_value = partial(process, one.process_value, one.default)


def _describe(parameters: list[Any], formatter: Any) -> None:
    for title, kind in (("Arguments", TyperArgument), ("Options", TyperOption)):
        shown = [one for one in parameters if isinstance(one, kind) and one.help and not one.hidden]
        if shown:
            _section(title, [(_name(one), _text(one)) for one in shown], formatter)


def _fitted(formatter: Any) -> Any:
    """Typer takes no width below 50."""
    formatter.width = max(min(shutil.get_terminal_size().columns - 2, _MAX_WIDTH), 20)
    return formatter


def _section(title: str, rows: list[tuple[str, str]], formatter: Any) -> None:
    room = formatter.width - max(len(name) for name, _ in rows) - 4
    with formatter.section(title):
        formatter.write_dl(rows, **({"col_max": 2} if room < _MIN_TEXT_WIDTH else {}))


def _examples(examples: str, width: int) -> str:
    """If one is too long, its remark goes below it. A command stays one line, so that it can be copied."""
    lines = []
    for line in examples.splitlines():
        command, *remark = re.split(" {2,}", line, maxsplit=1) if len(line) > width else [line]
        lines += [command, *(f"    {part}" for part in textwrap.wrap("".join(remark), width - 4))]
    return "".join(f"  {line}\n" for line in lines)


def _name(parameter: TyperArgument | TyperOption) -> str:
    value = (parameter.metavar or str(parameter.name).upper()).removesuffix("...")
    if isinstance(parameter, TyperArgument):
        value = value[1:-1] if value[0] + value[-1] == "[]" else value
        return value if parameter.nargs == 1 else f"{value}..."
    spellings = ", ".join(sorted(parameter.opts, key=len))
    return spellings if parameter.is_flag else f"{spellings} {value}"


def _text(parameter: TyperArgument | TyperOption) -> str:
    return f"{parameter.help} By default, {parameter.default}." if parameter.default else str(parameter.help)
