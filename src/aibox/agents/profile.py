"""`aibox profile`: show, edit and import the profile."""

import json
import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from aibox.agents.inside.claude import profile as claude_profile
from aibox.agents.inside.claude.hooks import MERGED_FILES, PROFILE_FILES
from aibox.console.options import Yes, context_of
from aibox.console.output import print_table
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.text import did_you_mean, harmless, one_line, plural, size
from aibox.host import editor

app = typer.Typer(rich_markup_mode=None)


@dataclass(frozen=True)
class Import:
    source: str
    files: dict[str, bytes]  # only those that differ from the profile's
    replaces: set[str]
    left_out: list[str]


def stored_files(context: Context) -> dict[str, bytes]:
    store = context.runtime.store
    return claude_profile.decode(store.call(claude_profile.read)) if store.exists() else {}


def save(context: Context, changed: dict[str, bytes]) -> None:
    context.runtime.store.call(claude_profile.write, claude_profile.encode(changed))


def edit_file(context: Context, name: str) -> bool:
    path = PurePosixPath(name)
    top, present = "".join(path.parts[:1]), stored_files(context)
    usual = top in (*PROFILE_FILES, *MERGED_FILES) and ("." in top) == (len(path.parts) == 1)
    if ".." in path.parts or not (usual or str(path) in present):
        raise UsageError(
            f"Claude reads no file {name} from the profile",
            "Name CLAUDE.md, settings.json, mcp.json, or a file such as commands/review.md.",
        )

    def check_and_save(draft: Path) -> None:
        data = draft.read_bytes()
        try:
            if path.suffix == ".json":
                json.loads(data)
        except ValueError as error:
            raise AiboxError(f"{name} is not valid JSON: {error}") from error
        save(context, {str(path): data})

    empty = b"{\n}\n" if path.suffix == ".json" else b""
    return editor.edit(path.name, present.get(str(path), empty), check_and_save)


def prepare_import(context: Context, *, from_project: bool) -> Import:
    if from_project:
        sandbox = context.sandbox
        found = context.runtime.store.call(
            claude_profile.collect_from_project, sandbox.project.path, sandbox.workspace
        )
        source, files_found, left_out = (
            f"the sandbox {sandbox.name}",
            claude_profile.decode(found.files),
            found.left_out,
        )
    else:
        moved = os.environ.get("CLAUDE_CONFIG_DIR")
        folder = Path(moved or Path.home() / ".claude").absolute()
        state = (folder if moved else Path.home()) / ".claude.json"
        if not (folder.is_dir() or state.exists()):
            raise AiboxError(f"there is no {folder} to import", "`aibox profile edit` starts from nothing.")
        source = str(folder)
        files_found, left_out = claude_profile.collect(Path("/"), folder, state, trusted=True)
    current = stored_files(context)
    changed = {name: data for name, data in sorted(files_found.items()) if current.get(name) != data}
    return Import(source, changed, changed.keys() & current.keys(), left_out)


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
    files = stored_files(context_of(cli))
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
        _print_settings(files)
    else:
        print("The profile is empty. `aibox profile import` brings in this machine's Claude set-up.")


@app.command()
def edit(
    cli: typer.Context,
    file: Annotated[str, typer.Argument(help="Such as CLAUDE.md or mcp.json.")] = "settings.json",
) -> None:
    """Open one of the profile's files in your editor."""
    context = context_of(cli)
    if edit_file(context, file):
        context.ui.say(f"Saved {file}. Each project gets it when its Claude next starts.")


@app.command("import")
def import_files(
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
    found = prepare_import(context, from_project=from_project or folder is not None)
    if found.files:
        print_table(
            ["FILE", "SIZE", ""],
            [
                [name, size(len(data)), "replaces the profile's" if name in found.replaces else "new"]
                for name, data in found.files.items()
            ],
        )
        _print_settings(found.files)
    for line in found.left_out:
        print(f"Left out {one_line(line)}", flush=True)
    if not found.files:
        context.ui.say(f"{found.source} has nothing that the profile lacks.")
        return
    count = plural(len(found.files), "file")
    context.ui.confirm(f"Import {count} from {found.source}, for every project?")
    save(context, found.files)
    context.ui.say(f"Imported {count}.")


def _print_settings(files: dict[str, bytes]) -> None:
    """Print in full the files that can name commands, since every sandbox will run those."""
    for name in MERGED_FILES:
        if name in files:
            print(f"\n{name}:\n{_text(files[name])}", flush=True)


def _text(data: bytes) -> str:
    return harmless(data.decode(errors="replace").replace("\r\n", "\n").rstrip())
