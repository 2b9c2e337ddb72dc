"""The command that takes a conversation up again, on the host."""

import shlex
from collections.abc import Sequence

from aibox.agents.inside.records import AGENTS
from aibox.guest.conversations.model import Conversation


def sandbox_options(project: str, workspace: str | None) -> list[str]:
    return ["-C", project, *(["--workspace", workspace] if workspace else [])]


def arguments(conversation: Conversation) -> list[str]:
    """aibox's arguments, or none if it can only be read. A detached agent is joined, not started twice."""
    if not conversation.resumable or conversation.project is None:
        return []
    options = sandbox_options(conversation.project, conversation.workspace)
    options += ["--context", conversation.machine] if conversation.machine else []
    if conversation.program:
        return [*options, "attach", conversation.program]
    return [*options, "run", conversation.agent, *AGENTS[conversation.agent].resume, conversation.id]


def shell_line(conversation: Conversation, options: Sequence[str]) -> str | None:
    words = arguments(conversation)
    # fish reads a backslash even within single quotes, so each is put outside them.
    return shlex.join(["aibox", *options, *words]).replace("\\", "'\\\\'") if words else None
