"""`aibox profile`."""

from typing import Annotated

import typer

from aibox.app import profile as use_case
from aibox.console.options import Yes, context_of
from aibox.console.output import print_table
from aibox.core.errors import AiboxError
from aibox.core.text import did_you_mean, harmless, one_line, plural, size
from aibox.guest.agents.claude import MERGED_FILES

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def profile(cli: typer.Context) -> None:
    """Claude's defaults for every project: settings, CLAUDE.md, skills, commands and MCP servers.

    No sandbox can change the profile. A project's own settings stay writable, and win.
    """
    if cli.invoked_subcommand is None:
        show(cli)


@app.command()
def show(
    cli: typer.Context, file: Annotated[str | None, typer.Argument(help="A file to print.")] = None
) -> None:
    """List the profile's files, or print one."""
    files = use_case.files(context_of(cli))
    if inside := {
        name: data for name, data in files.items() if name.startswith(f"{file}/".replace("//", "/"))
    }:
        files, file = inside, None
    if file is not None:
        if file not in files:
            raise AiboxError(
                f"the profile has no {file}", f"{did_you_mean(file, files)}`aibox profile` lists it."
            )
        print(_text(files[file]))
    elif files:
        print_table(["FILE", "SIZE"], [[name, size(len(data))] for name, data in files.items()])
        _print_whole(files)
    else:
        print("The profile is empty. `aibox profile import` brings in this machine's Claude set-up.")


@app.command()
def edit(
    cli: typer.Context,
    file: Annotated[str, typer.Argument(help="Such as CLAUDE.md or mcp.json.")] = "settings.json",
) -> None:
    """Open one of the profile's files in your editor."""
    context = context_of(cli)
    if use_case.edit(context, file):
        context.ui.say(f"Saved {file}. Each project gets it when its Claude next starts.")


@app.command("import")
def bring_in(
    cli: typer.Context,
    from_project: Annotated[
        bool, typer.Option("--from-project", help="From this project's sandbox, not from ~/.claude.")
    ] = False,
    folder: Annotated[str | None, typer.Argument(help="With --from-project: another project.")] = None,
    yes: Yes = False,
) -> None:
    """Copy a Claude set-up into the profile. It shows what it found, and asks. Logins are left out."""
    context = context_of(cli)
    context.options.directory = folder or context.options.directory
    found = use_case.prepare_import(context, from_project=from_project or folder is not None)
    if found.files:
        print_table(
            ["FILE", "SIZE", ""],
            [
                [name, size(len(data)), "replaces the profile's" if name in found.replaces else "new"]
                for name, data in found.files.items()
            ],
        )
        _print_whole(found.files)
    for line in found.left_out:
        print(f"Left out {one_line(line)}", flush=True)
    if not found.files:
        context.ui.say(f"{found.source} has nothing that the profile lacks.")
        return
    count = plural(len(found.files), "file")
    context.ui.confirm(f"Import {count} from {found.source}, for every project?")
    use_case.save(context, found.files)
    context.ui.say(f"Imported {count}.")


def _print_whole(files: dict[str, bytes]) -> None:
    """The files that can name commands, which every sandbox then runs."""
    for name in MERGED_FILES:
        if name in files:
            print(f"\n{name}:\n{_text(files[name])}", flush=True)


def _text(data: bytes) -> str:
    return harmless(data.decode(errors="replace").replace("\r\n", "\n").rstrip())
