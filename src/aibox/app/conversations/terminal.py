"""Take a conversation up again in a terminal."""

import copy
import os
import shlex
from collections.abc import Sequence

from aibox.app.conversations.everywhere import catalog_of
from aibox.context import Context
from aibox.core.errors import AiboxError, Refused, UsageError
from aibox.guest.conversations import resuming
from aibox.guest.conversations.model import Conversation


def find(context: Context, name: str, all_contexts: bool) -> tuple[Context, Conversation]:
    """Look in each runtime's store. The context that is returned names the one that has it."""
    with context.ui.step("Reading conversations") as step:
        if all_contexts:
            return context, catalog_of(context, [], True, step).listing().find(name)
        refusals = []
        for runtime in context.runtimes:
            options = copy.copy(context.options)
            options.runtime = runtime.name
            there = Context(options, context.ui)
            try:
                return there, catalog_of(there, [], False, step).listing().find(name)
            except Refused as refusal:
                refusals.append(refusal)
        raise refusals[0]


def arguments(
    context: Context, conversation: Conversation, more: Sequence[str] = (), *, detach: bool = False
) -> list[str]:
    """Those of the aibox command that resumes it. `more` are for the agent."""
    if not (words := resuming.arguments(conversation)):
        raise AiboxError(
            f"that conversation is from {conversation.origin}, and no sandbox can take it up",
            f"To read it: aibox sessions export {shlex.quote(conversation.id)}",
        )
    if conversation.program and (more or detach):
        raise UsageError(
            f"its agent is running already, so it cannot be given {more[0] if more else '--detach'}",
            f"Leave that out to join it, or use: aibox send {conversation.program} TEXT",
        )
    require_folder(str(conversation.project))
    words = [*chosen_engine(context), *(["--detach"] if detach else []), *words, *more]
    options = copy.copy(context.options)
    options.directory = conversation.project
    if Context(options, context.ui).project.path != conversation.project:
        raise AiboxError(
            f"that conversation is in the sandbox that {conversation.project} had before `whole_repository`",
            f"To take it up there: AIBOX_WHOLE_REPOSITORY=false aibox {shlex.join(words)}",
        )
    return words


def chosen_engine(context: Context) -> list[str]:
    given = {"--runtime": context.options.runtime, "--context": context.options.context}
    return [word for name, value in given.items() if value for word in (name, value)]


def require_folder(project: str) -> None:
    if not os.path.isdir(project):
        raise AiboxError(
            f"the project's folder, {project}, is gone",
            f"If it has moved, run: aibox migrate --map {shlex.quote(project)}=NEW",
        )
