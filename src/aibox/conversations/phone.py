"""`aibox serve` and `aibox rc-resume`: a project's own page, and its conversations on the phone."""

import os
import re
import sys
import uuid
from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
import segno
import typer
from msgspec.json import Decoder

from aibox.console.options import Yes, context_of
from aibox.context import Context
from aibox.conversations.catalog import open_catalog
from aibox.conversations.command import Id
from aibox.conversations.inside import phone, server
from aibox.conversations.inside.model import Conversation
from aibox.conversations.inside.phone import RemoteSession
from aibox.conversations.resume import context_for
from aibox.core import inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.names import Project, Sandbox
from aibox.core.text import plural
from aibox.core.variables import for_run
from aibox.detached import client
from aibox.host.launch_cache import LaunchCache
from aibox.launch.cold import ready
from aibox.ports import servers
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance

_PHONE_COMMAND = "conversations.phone"
_PAGE_COMMAND = "page.serve"
_SESSION: Decoder[RemoteSession | None] = Decoder(RemoteSession | None)
_LINK = re.compile(r"https://claude\.ai/code/session_[\w-]{1,200}", re.ASCII)

R = TypeVar("R")

app = typer.Typer(rich_markup_mode=None)


class _PageRecord(msgspec.Struct):
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    token: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]{1,100}\Z")]


_PAGE: Decoder[_PageRecord | None] = Decoder(_PageRecord | None)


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
    text = "Stopped the page." if pages else "The page was not running."
    context.ui.say(f"{text} Ended {plural(agents, 'agent')} that it started." if agents else text)


def rc_resume(cli: typer.Context, id: Id, yes: Yes = False) -> None:
    """Resume a Claude conversation in the background with Remote Control, and print its claude.ai link."""
    context = context_of(cli)
    with context.ui.step("Reading conversations") as step:
        conversation = open_catalog(context, step=step).listing().find(id)
    link = resume(context, conversation, context.ui.confirm)
    segno.make_qr(link).terminal(sys.stderr, border=2, compact=True)
    print(link)


def resume(context: Context, conversation: Conversation, confirm: Callable[[str], None]) -> str:
    """Resume it in its own sandbox, and return its link. It never gets two agents, which would fork it."""
    phone.require_supported(conversation)
    there, name = context_for(context, str(conversation.project), conversation.workspace), conversation.id
    with ready(there, phone.AGENT.name) as launched:
        with there.folders.lock(f"{there.sandbox.id}.phone"):
            session = _phone_request(there, launched, "find", name)
            if session and session.link:
                return _valid_link(session)
            if not (session and session.wanted):
                _require_no_obstacle(there, launched)
            if session and not session.wanted:
                confirm(f"“{conversation.title}” is active. Stop its agent, and resume it for the phone?")
                session = _phone_request(there, launched, "stop", name)
            program = str(session.program) if session else client.start(there, phone.command(name, new=False))
        return _await_link(there, launched, name, program)


def start_new(context: Context, project: str, workspace: str | None) -> str:
    there, name = context_for(context, project, workspace), str(uuid.uuid4())
    with ready(there, phone.AGENT.name) as launched:
        _require_no_obstacle(there, launched)
        return _await_link(there, launched, name, client.start(there, phone.command(name, new=True)))


def stop(context: Context, conversation: Conversation) -> None:
    sandbox = Sandbox(Project(str(conversation.project)), conversation.workspace)
    if entrance := context.runtime.entrance(sandbox):
        _request(entrance, [_PHONE_COMMAND, "stop", conversation.id], _SESSION)


def _start_page(context: Context) -> str:
    """Start the page unless it is running, and return its address."""
    with ready(context, phone.AGENT.name) as launched:
        base, found = launched.env.get("AIBOX_URL_BASE"), servers.running(context)
        if not (base or (found and found.localhost is not None)):
            raise AiboxError(
                f'with net = "{context.settings.net}", no browser can reach this sandbox',
                "`aibox sessions` shows its conversations from outside.",
            )
        env = _run_env(launched, context.options)
        with context.folders.lock(f"{context.sandbox.id}.serve"):
            page = _request(launched.entrance, [_PAGE_COMMAND, "find"], _PAGE, env)
            for port in (server.PORT, 0, 0):
                if page is None:
                    program = client.start(context, [*server.COMMAND, str(port)], server.TAG)
                    waiting = [_PAGE_COMMAND, "await", program]
                    page = _request(launched.entrance, waiting, Decoder(_PageRecord))
                if base or servers.await_localhost(context, page.port) == page.port:
                    host = f"{page.port}.{base}" if base else f"127.0.0.1:{page.port}"
                    return f"http://{host}/?token={page.token}"
                # Here that port leads elsewhere, perhaps to another sandbox, which must not get the token.
                page = _request(launched.entrance, [_PAGE_COMMAND, "close"], _PAGE)
    raise AiboxError("the page found no free port on this machine", "Run the command again.")


def _stop_page(context: Context) -> tuple[int, int]:
    """Stop the page and the agents that it started. Returns the number of each."""
    entrance = context.runtime.entrance(context.sandbox)
    return _request(entrance, [_PAGE_COMMAND, "stop"], Decoder(tuple[int, int])) if entrance else (0, 0)


def _require_no_obstacle(context: Context, launched: LaunchCache) -> None:
    env = _run_env(launched, context.options)
    if context.settings.net == "none":
        obstacle = 'Remote Control needs the network, and this project has net = "none".'
    else:
        obstacle = _request(launched.entrance, [_PHONE_COMMAND, "obstacle"], Decoder(str), env)
    if obstacle:
        raise AiboxError(*phone.refusal(obstacle))


def _phone_request(context: Context, launched: LaunchCache, *args: str) -> RemoteSession | None:
    return _request(launched.entrance, [_PHONE_COMMAND, *args], _SESSION, _run_env(launched, context.options))


def _await_link(context: Context, launched: LaunchCache, name: str, program: str) -> str:
    with context.ui.step("Waiting for Claude to connect"):
        return _valid_link(
            _phone_request(context, launched, "await", name, program) or RemoteSession(name, program, True)
        )


def _valid_link(session: RemoteSession) -> str:
    if not (session.link and _LINK.fullmatch(session.link)):
        raise AiboxError(*phone.explain_no_link(session))
    return session.link


def _run_env(launched: LaunchCache, options: Options) -> dict[str, str]:
    """The variables that a run would get. Some requests depend on them."""
    return for_run(launched.env, launched.prefixes, dict(os.environ), options)


def _request(
    entrance: Entrance, args: list[str], answer: "Decoder[R]", env: dict[str, str] | None = None
) -> R:
    """Run a toolbox command that prints JSON. The sandbox can forge that, so `answer` validates it."""
    code, output, errors = entry.call(entrance, [inside.GUEST, *args], env)
    if code:
        text = errors[-2000:].decode(errors="replace").strip().removeprefix("error: ")
        message, _, hint = text.partition("\n")
        raise AiboxError(message or f"the sandbox ended the work early (exit code {code})", hint)
    try:
        return answer.decode(output)
    except (ValueError, RecursionError) as error:
        raise AiboxError("the sandbox's answer makes no sense", "`aibox rm` makes it anew.") from error
