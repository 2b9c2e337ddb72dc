"""Typer's commands, with help as in a manual page: `NAME`, where Typer would write `{name} <str>`."""

from functools import partial
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from aibox.console.terminal import report


class Command(TyperCommand):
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
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _trust_defaults(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "[COMMAND]" if self.invoke_without_command else "COMMAND", "[ARGS...]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        _describe(self.get_params(ctx), formatter)
        with formatter.section("Commands"):  # whole, where Typer would cut them to one line
            formatter.write_dl([(name, one.get_short_help_str(200)) for name, one in self.commands.items()])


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
            with formatter.section(title):
                formatter.write_dl([(_name(one), _text(one)) for one in shown])


def _name(parameter: TyperArgument | TyperOption) -> str:
    value = (parameter.metavar or str(parameter.name).upper()).removesuffix("...")
    if isinstance(parameter, TyperArgument):
        value = value[1:-1] if value[0] + value[-1] == "[]" else value
        return value if parameter.nargs == 1 else f"{value}..."
    spellings = ", ".join(sorted(parameter.opts, key=len))
    return spellings if parameter.is_flag else f"{spellings} {value}"


def _text(parameter: TyperArgument | TyperOption) -> str:
    return f"{parameter.help} By default, {parameter.default}." if parameter.default else str(parameter.help)
