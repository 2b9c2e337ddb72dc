"""`aibox sessions`: open the page, or list, search, export and resume conversations."""

import os
import shutil
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from itertools import compress, pairwise
from pathlib import Path
from typing import Annotated, ClassVar

import typer

from aibox.agents.inside.events import WaitingFor
from aibox.console.options import AllContexts, Json, Yes, context_of
from aibox.console.output import Cell, Item, Line, Report, aligned, print_lines, short, shortened
from aibox.conversations import from_host
from aibox.conversations.catalog import Catalog, open_catalog
from aibox.conversations.inside.corpus import valid_query
from aibox.conversations.inside.model import Conversation, Listing, Match, stream_json
from aibox.conversations.inside.sources import SANDBOX
from aibox.conversations.resume import arguments, find
from aibox.core.text import duration, harmless, one_line
from aibox.host.self_command import AIBOX

PORT = 45790
_TERMINAL_LIMIT = 30

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, typer.Argument(help="A conversation's id, or the start of it.")]
ClaudeDirs = Annotated[
    list[Path] | None,
    typer.Option("--claude-dir", metavar="DIR", help="Also read this Claude folder. Repeatable."),
]
Limit = Annotated[
    int | None,
    typer.Option(
        "--limit", "-n", min=0, metavar="N", help="Show the latest N, or with 0 all. On a terminal: 30."
    ),
]

_MIN_COLUMNS = 70  # with fewer, the whole table would leave a title no room
_HEADERS = ["ID", "AGE", "STATE", "AGENT", "PROJECT", "MSGS", "TITLE"]
_WAITS = {"prompt": "done", "permission": "permission", "answer": "question"}
_STYLES = {"working": "green", "done": "cyan", "permission": "bold yellow", "question": "bold yellow"}
_MAX_PROJECT_WIDTH = 24


class MatchItem(Item):
    role: str
    before: str
    text: str
    after: str


class SessionItem(Item):
    id: str
    agent: str
    project: str | None
    workspace: str | None
    origin: str
    machine: str | None
    title: str
    updated: datetime
    messages: int
    state: str
    waiting_for: WaitingFor | None
    question: str | None
    last_reply: str
    resumable: bool
    program: str | None
    link: str | None
    match: MatchItem | None


class SessionsReport(Report):
    command: ClassVar[str] = "sessions list"
    sessions: list[SessionItem]
    warnings: list[str]


@app.callback(invoke_without_command=True)
def sessions(
    cli: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The page's port. 0 takes a free one.")] = PORT,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only print the page's address.")] = False,
    claude_dir: ClaudeDirs = None,
    all_contexts: AllContexts = False,
) -> None:
    """The conversations of all projects. Alone, it opens a page of them, until Ctrl-C or its Close button."""
    cli.meta["claude_dirs"], cli.meta["all_contexts"] = claude_dir or [], all_contexts
    if cli.invoked_subcommand is None:
        from aibox.conversations.page import serving

        context = context_of(cli)
        with serving(context, open_catalog(context, claude_dir or [], all_contexts), port) as page:
            print(page.address, flush=True)
            context.ui.say("Press Ctrl-C to close the page.")
            if not no_open:
                page.open()
            page.wait()


@app.command("list")
def list_all(
    cli: typer.Context,
    limit: Limit = None,
    claude_dir: ClaudeDirs = None,
    all_contexts: AllContexts = False,
    json: Json = False,
) -> None:
    """List conversations, the latest first."""
    _, listing = _listing(cli, claude_dir, all_contexts, None)
    _show(cli, listing, limit, json, "No conversations yet.")


@app.command()
def search(
    cli: typer.Context,
    text: Annotated[list[str], typer.Argument(help="Taken literally. Put `--` before a leading dash.")],
    limit: Limit = None,
    claude_dir: ClaudeDirs = None,
    all_contexts: AllContexts = False,
    json: Json = False,
) -> None:
    """Find the conversations in which a text was said, in any case, and also within words."""
    query = valid_query(" ".join(text))
    _, listing = _listing(cli, claude_dir, all_contexts, query)
    _show(cli, listing, limit, json, "No conversation has that text.")


@app.command()
def export(
    cli: typer.Context,
    id: Id,
    claude_dir: ClaudeDirs = None,
    all_contexts: AllContexts = False,
) -> None:
    """Print a conversation as Markdown."""
    from aibox.conversations.inside.export import markdown  # its parser would slow the other commands

    catalog, listing = _listing(cli, claude_dir, all_contexts, None)
    conversation = listing.find(id)
    document = markdown(conversation, catalog.messages(conversation), images=not sys.stdout.isatty())
    sys.stdout.writelines(map(harmless, document))


@app.command(context_settings={"ignore_unknown_options": True})
def resume(
    cli: typer.Context,
    id: Id,
    args: Annotated[list[str] | None, typer.Argument(help="For the agent, such as --yolo.")] = None,
    detach: Annotated[bool, typer.Option("--detach", help="In the background. It prints the id.")] = False,
    all_contexts: AllContexts = False,
    yes: Yes = False,
) -> None:
    """Go on with a conversation here, in its own agent and sandbox, from any folder.

    One that you had on this machine, outside any sandbox, is copied into its project's first.
    """
    context, conversation = find(context_of(cli), id, all_contexts or cli.meta["all_contexts"])
    conversation = from_host.in_sandbox(context, conversation)
    argv = arguments(context, conversation, args or [], detach=detach)
    if conversation.live and not conversation.program:
        context.ui.confirm("Its agent is running in another terminal. Start a second one on it?")
    os.execv(AIBOX[0], [*AIBOX, *argv])


def _listing(
    cli: typer.Context, folders: Sequence[Path] | None, all_contexts: bool, query: str | None
) -> tuple[Catalog, Listing]:
    context = context_of(cli)
    with context.ui.step("Reading conversations") as step:
        folders = [*cli.meta["claude_dirs"], *(folders or [])]
        catalog = open_catalog(context, folders, all_contexts or cli.meta["all_contexts"], step)
        listing = catalog.listing(query)
    for warning in listing.warnings:
        context.ui.warn(warning)
    return catalog, listing


def _show(cli: typer.Context, listing: Listing, limit: int | None, json: bool, if_none: str) -> None:
    if limit is None and sys.stdout.isatty() and not json:
        limit = _TERMINAL_LIMIT
    everything, ui = listing.conversations, context_of(cli).ui
    shown = everything[: limit or None]
    if json:
        rest = vars(SessionsReport(sessions=[], warnings=listing.warnings))
        sys.stdout.writelines(stream_json(rest, (each.to_json() for each in shown)))
        sys.stdout.flush()
    elif not shown:
        ui.say(if_none)
    else:
        _print_table(shown, [each.id for each in everything])
        if len(shown) < len(everything):
            ui.say(f"These are the latest {len(shown)} of {len(everything)}. `--limit 0` shows all.")


def _print_table(conversations: Sequence[Conversation], all_ids: Sequence[str]) -> None:
    """On a terminal, ids, names and lines are shortened. In a pipe they are whole."""
    on_terminal = sys.stdout.isatty()
    lengths = _unique_prefix_lengths(all_ids) if on_terminal else {}
    rows = (_cells(each, lengths.get(each.id), on_terminal) for each in conversations)
    is_narrow = on_terminal and shutil.get_terminal_size().columns < _MIN_COLUMNS
    kept = [not (is_narrow and name in ("AGE", "AGENT", "MSGS")) for name in _HEADERS]
    header, *lines = aligned([*compress(_HEADERS, kept)], ([*compress(row, kept)] for row in rows))
    shown = [header]
    for each, line in zip(conversations, lines, strict=True):
        shown += [line, _match(each.match, on_terminal)] if each.match else [line]
    print_lines(shown)


def _cells(conversation: Conversation, id_length: int | None, on_terminal: bool) -> list[Cell]:
    project = conversation.project or "-"
    place = os.path.basename(project) or project if on_terminal else project
    if conversation.workspace:
        place += f":{conversation.workspace}"
    if on_terminal:
        place = shortened(place, _MAX_PROJECT_WIDTH)
    if conversation.origin != SANDBOX:
        place += f" ({short(conversation.origin)})"
    if conversation.machine:
        place += f" on {conversation.machine}"
    state = conversation.state if conversation.live else "-"
    state = _WAITS.get(conversation.waiting_for or "", state) if on_terminal else state
    return [
        (conversation.id[:id_length], "dim"),
        duration(time.time() - conversation.updated),
        (state, _STYLES.get(state, "")),
        conversation.agent,
        (place, "cyan"),
        str(conversation.messages),
        conversation.title,
    ]


def _match(match: Match, on_terminal: bool) -> Line:
    before, max_length = one_line(match.before), shutil.get_terminal_size().columns // 5
    if on_terminal and len(before) > max_length:
        before = "…" + before[-max_length:]
    found = one_line(match.text)
    return [(f"    {match.role}: {before}", "dim"), (found, "bold yellow"), (one_line(match.after), "dim")]


def _unique_prefix_lengths(ids: Sequence[str]) -> dict[str, int]:
    """Codex's ids start with the time, so some need more than 8 characters to be unique."""
    lengths = dict.fromkeys(ids, 8)
    for pair in pairwise(sorted(ids)):
        shared = len(os.path.commonprefix(pair))  # noqa: RUF071 (these are not paths)
        for name in pair:
            lengths[name] = max(lengths[name], shared + 1)
    return lengths
