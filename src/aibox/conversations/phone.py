"""`aibox serve` and `aibox rc-resume`: a project's own page, and its conversations on the phone."""

import copy
import os
import re
import sys
import uuid
from collections.abc import Callable
from typing import Annotated, TypeVar

import segno
import typer
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from aibox.console.options import Yes, context_of
from aibox.context import Context
from aibox.conversations.catalog import Catalog
from aibox.conversations.inside import phone, server
from aibox.conversations.inside.model import Conversation
from aibox.conversations.inside.phone import Call
from aibox.conversations.resume import require_folder
from aibox.core import inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.names import Project, Sandbox
from aibox.core.text import plural
from aibox.core.variables import for_run
from aibox.detached import client
from aibox.host.launch_cache import LaunchCache
from aibox.launch.cold import ready
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance

_PHONE_COMMAND = "conversations.phone"
_CALL: TypeAdapter[Call | None] = TypeAdapter(Call | None)
_LINK = re.compile(r"https://claude\.ai/code/session_[\w-]{1,200}", re.ASCII)

R = TypeVar("R")

_PAGE_COMMAND = "page.serve"

app = typer.Typer(rich_markup_mode=None)


def resume(context: Context, conversation: Conversation, confirm: Callable[[str], None]) -> str:
    """Resume it in its own sandbox, and return its link. Two agents would pull it apart, so there is one."""
    phone.require_suits(conversation)
    there, name = _moved(context, str(conversation.project), conversation.workspace), conversation.id
    with ready(there, phone.AGENT.name) as ticket:
        with there.folders.lock(f"{there.sandbox.id}.phone"):
            call = _ask(there, ticket, "find", name)
            if call and call.link:
                return _link(call)
            if call and not call.wanted:
                confirm(f"“{conversation.title}” is active. Stop its agent, and resume it for the phone?")
                call = _ask(there, ticket, "stop", name)
            program = str(call.program) if call else client.start(there, phone.command(name, new=False))
        return _await(there, ticket, name, program)


def begin(context: Context, project: str, workspace: str | None) -> str:
    there, name = _moved(context, project, workspace), str(uuid.uuid4())
    with ready(there, phone.AGENT.name) as ticket:
        return _await(there, ticket, name, client.start(there, phone.command(name, new=True)))


def stop(context: Context, conversation: Conversation) -> None:
    sandbox = Sandbox(Project(str(conversation.project)), conversation.workspace)
    if entrance := context.runtime.entrance(sandbox):
        ask(entrance, [_PHONE_COMMAND, "stop", conversation.id], _CALL)


def _moved(context: Context, project: str, workspace: str | None) -> Context:
    require_folder(project)
    options = copy.copy(context.options)
    options.directory, options.workspace = project, workspace
    options.runtime = context.runtime.name  # the one whose store has it, whatever that project is set to
    there = Context(options, context.ui)
    there.project = Project(project)  # even if `whole_repository` was set since
    return there


def _ask(context: Context, ticket: LaunchCache, *words: str) -> Call | None:
    return ask(ticket.entrance, [_PHONE_COMMAND, *words], _CALL, variables(ticket, context.options))


def _await(context: Context, ticket: LaunchCache, name: str, program: str) -> str:
    with context.ui.step("Waiting for Claude to connect"):
        return _link(_ask(context, ticket, "await", name, program) or Call(name, program, True))


def _link(call: Call) -> str:
    if not (call.link and _LINK.fullmatch(call.link)):
        raise AiboxError(*phone.excuse(call))
    return call.link


def variables(ticket: LaunchCache, options: Options) -> dict[str, str]:
    """Those of any run, for an errand that goes by them."""
    return for_run(ticket.env, ticket.prefixes, dict(os.environ), options)


def ask(entrance: Entrance, words: list[str], answer: TypeAdapter[R], env: dict[str, str] | None = None) -> R:
    """Run a guest module, which prints JSON. A sandbox can forge it, so `answer` checks what matters."""
    code, output, errors = entry.call(entrance, [inside.GUEST, *words], env)
    if code:
        said = errors[-2000:].decode(errors="replace").strip().removeprefix("error: ")
        message, _, hint = said.partition("\n")
        raise AiboxError(message or f"the sandbox ended the work early (exit code {code})", hint)
    try:
        return answer.validate_json(output)
    except ValidationError as error:
        raise AiboxError("the sandbox's answer makes no sense", "`aibox rm` makes it anew.") from error


class _Serving(BaseModel):
    port: Annotated[int, Field(ge=1, le=65535)]
    token: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


_FOUND: TypeAdapter[_Serving | None] = TypeAdapter(_Serving | None)


def _start_page(context: Context) -> str:
    """Start it unless it runs, and return its address."""
    with ready(context, phone.AGENT.name) as ticket:
        # Without dev URLs, only a sandbox that shares this machine's network can be reached.
        base, net = ticket.env.get("AIBOX_URL_BASE"), context.settings.net
        if net == "none" or not (base or net == "open"):
            raise AiboxError(
                f'with net = "{net}", no browser can reach this sandbox',
                "`aibox sessions` shows its conversations from outside.",
            )
        env = variables(ticket, context.options)
        with context.folders.lock(f"{context.sandbox.id}.serve"):
            page = ask(ticket.entrance, [_PAGE_COMMAND, "find"], _FOUND, env)
            if page is None:
                program = client.start(context, server.COMMAND, server.TAG)
                page = ask(ticket.entrance, [_PAGE_COMMAND, "await", program], TypeAdapter(_Serving))
    return f"http://{f'{page.port}.{base}' if base else f'127.0.0.1:{page.port}'}/?token={page.token}"


def _stop_page(context: Context) -> tuple[int, int]:
    """End it and the agents that it started. Returns how many servers and agents that were."""
    entrance = context.runtime.entrance(context.sandbox)
    return ask(entrance, [_PAGE_COMMAND, "stop"], TypeAdapter(tuple[int, int])) if entrance else (0, 0)


@app.callback(invoke_without_command=True)
def serve(cli: typer.Context) -> None:
    """Keep a page of this project's conversations running in its sandbox, and print its address.

    From the page, conversations are started and resumed for the phone. The address holds its secret.
    """
    if cli.invoked_subcommand is None:
        print(_start_page(context_of(cli)))


@app.command("stop")
def stop_serving(cli: typer.Context) -> None:
    """End the page, and the agents that it started."""
    context = context_of(cli)
    pages, agents = _stop_page(context)
    said = "Stopped the page." if pages else "The page was not running."
    context.ui.say(f"{said} Ended {plural(agents, 'agent')} that it started." if agents else said)


def rc_resume(
    cli: typer.Context,
    id: Annotated[str, typer.Argument(help="A conversation's id, or the start of it.")],
    yes: Yes = False,
) -> None:
    """Resume a Claude conversation in the background with Remote Control, and print its claude.ai link."""
    context = context_of(cli)
    with context.ui.step("Reading conversations") as step:
        conversation = Catalog.of(context, step=step).listing().find(id)
    link = resume(context, conversation, context.ui.confirm)
    segno.make_qr(link).terminal(sys.stderr, border=2, compact=True)
    print(link)
