"""A sandbox's own conversations, seen from inside it."""

import os
from collections.abc import Iterable
from pathlib import Path

from aibox.agents.inside import status
from aibox.guest.conversations import live, shelves
from aibox.guest.conversations.library import Library
from aibox.guest.conversations.model import Conversation, Listing, Message


def project() -> str:
    return os.environ.get("AIBOX_PROJECT") or os.getcwd()


def workspace() -> str | None:
    return os.environ.get("AIBOX_WORKSPACE") or None


def library() -> Library:
    """With an index of its own, since the store's has every project's words."""
    found = shelves.of_home(Path.home(), "", shelves.SANDBOX, project(), workspace())
    return Library(found, Path.home() / ".cache/aibox/conversations")


def listing(query: str | None = None) -> Listing:
    found = library().listing(query)
    agents = [status.Placed(project(), workspace(), each) for each in status.read()]
    return live.laid_over(found, agents, add_new=query is None)


def messages(conversation: Conversation) -> Iterable[Message]:
    return library().messages(conversation.id) if conversation.messages else []
