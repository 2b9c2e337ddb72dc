"""`aibox review`."""

import difflib
import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from aibox.access import changes, open_files, tripwire, versions
from aibox.access.changes import Change
from aibox.access.inside import git_settings
from aibox.access.ledger import Ledger, folder_of
from aibox.access.versions import Version
from aibox.console.options import Yes, context_of
from aibox.core.errors import AiboxError, NotFound, UsageError
from aibox.core.files import beneath
from aibox.core.git import GitFailed
from aibox.core.text import harmless, one_line, plural, size

_MAX_KEYS = 20  # each takes a run of git


def review(
    cli: typer.Context,
    paths: Annotated[
        list[str] | None, typer.Argument(metavar="PATH", help="Only these files or folders.")
    ] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Give this machine what was held back.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Drop it, in the sandbox too.")] = False,
    yes: Yes = False,
) -> None:
    """Show the hooks and settings that were held back from this machine, and accept or discard them.

    It also shows changed files that git tracks and that your tools run. Those stay as they are either way.
    """
    if accept and discard:
        raise UsageError("--accept does not go with --discard", "Give one of them.")
    context = context_of(cli)
    project, ui = context.project.path, context.ui
    ledger = Ledger(folder_of(context.folders.state, project), project)
    with ledger.open():
        shown = changes.pending(ledger)
    if paths:
        shown = _chosen(shown, paths, context.start_folder)
    if not shown:
        ui.say(f"Nothing is held back.{_hint_at_parent(context.folders.state, project)}")
        return
    for change in [*shown, *(file for one in shown for file in _switched_on(one, ledger))]:
        print(harmless("\n".join(_diff(change, project))), flush=True)

    held = [change for change in shown if change.held]
    count = plural(len(held), "change")
    if held and (accept or discard):
        ui.confirm(f"Let this machine run {count}?" if accept else f"Discard {count}?")
    elif held and not (accept := bool(ui.ask(f"Let this machine run {count}?"))):
        ui.say(f"Still held back: {count}. Decide with `aibox review --accept` or `--discard`.")
        shown, held = [change for change in shown if not change.held], []
    with ledger.open():
        if not {*shown} <= {*changes.pending(ledger)}:
            raise AiboxError("something changed while you were reading", "Nothing was changed. Run it again.")
        changes.settle(ledger, shown, accept=accept)
    if held and accept and (ledger.folder / "busy").exists():
        tripwire.is_current(None, str(ledger.folder))  # which mounts over them, so later edits are the user's
        new = {str(change.path) for change in held if not change.shadow}
        with ledger.open():  # a program has had only a moment to open them
            ledger.record.reachable -= new - open_files.in_use(new)
    if held:
        ui.say(f"{'Accepted' if accept else 'Discarded'} {count}.")


def _hint_at_parent(state: Path, project: str) -> str:
    for folder in map(str, Path(project).parents):
        if changes.pending(Ledger(folder_of(state, folder), folder).load()):
            return one_line(f" A folder above has something: {shlex.join(['aibox', '-C', folder, 'review'])}")
    return ""


def _switched_on(change: Change, ledger: Ledger) -> Iterator[Change]:
    """The hooks and includes that a held setting names. Accepting it lets the host run them as they are."""
    settings = git_settings.parse(versions.text_of(change.new)) if change.keys else {}
    git_folder, paths = change.path.parent, []
    top = git_folder.parent if git_folder.name == ".git" else Path(ledger.project)
    for key in change.keys:
        for value in settings.get(key, ()):
            if key == "core.hookspath":
                with suppress(OSError):
                    paths += sorted((top / value).iterdir())
            elif key.startswith("include"):
                paths.append(git_folder / value)
    for path in map(Path, map(os.path.normpath, paths)):
        if (root := ledger.scope.root_of(path)) and (version := versions.read(root, path)):
            yield Change(path, None, version, False)


def _chosen(pending: list[Change], paths: list[str], start: str) -> list[Change]:
    """A file's earlier versions come with it."""
    found = set()
    for path in paths:
        place = os.path.normpath(os.path.join(start, path))
        own = [
            one for one in pending if beneath(str(one.path), [place]) or f"{one.path}".startswith(f"{place}~")
        ]
        if not own:
            raise NotFound(f"nothing is held back at {path}", "`aibox review` shows all that is.")
        found.update(own)
    return [one for one in pending if one in found]


def _diff(change: Change, project: str) -> Iterator[str]:
    name = one_line(os.path.relpath(change.path, project))
    yield f"--- {name if change.old else '/dev/null'}"
    state = "held back" if change.held else "in the project now"
    yield f"+++ {name if change.new else '/dev/null'}\t({state})"
    old, new = change.old, change.new
    if old and new and 0 < len(change.keys) <= _MAX_KEYS:
        with suppress(GitFailed):  # the sandbox's copy may have the same sections in another order
            new = new[0], git_settings.with_changes(old[1], git_settings.changes(old[1], new[1]))
    if old and new and old[0] != new[0]:
        yield f"mode {stat.filemode(old[0])} to {stat.filemode(new[0])}"
    yield from list(difflib.unified_diff(_lines(old), _lines(new), lineterm=""))[2:]


def _lines(version: Version | None) -> list[str]:
    if not version:
        return []
    if not versions.is_whole(version):
        return ["(too large to show, or not a plain file)"]
    if not versions.is_file(version):
        return [f"(a link to {os.fsdecode(version[1])})"]
    if b"\0" in version[1]:
        return [f"(a binary file of {size(len(version[1]))})"]
    return version[1].decode(errors="backslashreplace").removesuffix("\n").split("\n")
