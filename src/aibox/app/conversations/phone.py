"""Put a conversation on the phone, and stop one."""

import copy
import re
import uuid
from collections.abc import Callable

from pydantic import TypeAdapter

from aibox.app.conversations import errands
from aibox.app.conversations.terminal import require_folder
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.names import Project, Sandbox
from aibox.detached import client
from aibox.guest.conversations import phone
from aibox.guest.conversations.model import Conversation
from aibox.guest.conversations.phone import Call
from aibox.host.launch_cache import LaunchCache
from aibox.launch.cold import ready

_MODULE = "conversations.phone"
_CALL: TypeAdapter[Call | None] = TypeAdapter(Call | None)
_LINK = re.compile(r"https://claude\.ai/code/session_[\w-]{1,200}", re.ASCII)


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
        errands.ask(entrance, [_MODULE, "stop", conversation.id], _CALL)


def _moved(context: Context, project: str, workspace: str | None) -> Context:
    require_folder(project)
    options = copy.copy(context.options)
    options.directory, options.workspace = project, workspace
    options.runtime = context.runtime.name  # the one whose store has it, whatever that project is set to
    there = Context(options, context.ui)
    there.project = Project(project)  # even if `whole_repository` was set since
    return there


def _ask(context: Context, ticket: LaunchCache, *words: str) -> Call | None:
    return errands.ask(ticket.entrance, [_MODULE, *words], _CALL, errands.variables(ticket, context.options))


def _await(context: Context, ticket: LaunchCache, name: str, program: str) -> str:
    with context.ui.step("Waiting for Claude to connect"):
        return _link(_ask(context, ticket, "await", name, program) or Call(name, program, True))


def _link(call: Call) -> str:
    if not (call.link and _LINK.fullmatch(call.link)):
        raise AiboxError(*phone.excuse(call))
    return call.link
