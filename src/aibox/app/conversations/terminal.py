"""Take a conversation up again in a terminal."""

import os
import shlex
from collections.abc import Sequence

from aibox.app.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.guest.conversations import resuming
from aibox.guest.conversations.model import Conversation


def arguments(context: Context, conversation: Conversation, more: Sequence[str] = ()) -> list[str]:
    """Those of the aibox command that does so. `more` are for the agent."""
    if not (words := resuming.arguments(conversation)):
        raise AiboxError(
            f"that conversation is from {conversation.origin}, and no sandbox can take it up",
            f"To read it: aibox sessions export {shlex.quote(conversation.id)}",
        )
    if conversation.program and more:
        raise UsageError(
            f"its agent is running already, so it cannot be given {more[0]}",
            f"Leave that out to join it, or use: aibox send {conversation.program} TEXT",
        )
    require_folder(str(conversation.project))
    return [*chosen_engine(context), *words, *more]


def chosen_engine(context: Context) -> list[str]:
    given = {"--runtime": context.options.runtime, "--context": context.options.context}
    return [word for name, value in given.items() if value for word in (name, value)]


def require_folder(project: str) -> None:
    if not os.path.isdir(project):
        raise AiboxError(
            f"the project's folder, {project}, is gone",
            f"If it has moved, run: aibox migrate --map {shlex.quote(project)}=NEW",
        )
