"""A conversation as a Markdown document."""

import re
from collections.abc import Iterable, Iterator

from aibox.guest.conversations.model import Conversation, Message, iso

_MARKUP = re.compile(r"[\\`*\[\]<>]")


def document(conversation: Conversation, messages: Iterable[Message]) -> Iterator[str]:
    """A paragraph at a time, since a conversation can be larger than memory."""
    for number, paragraph in enumerate(_paragraphs(conversation, messages)):
        yield f"\n{paragraph}\n" if number else f"{paragraph}\n"


def _paragraphs(conversation: Conversation, messages: Iterable[Message]) -> Iterator[str]:
    yield f"# {_plain(conversation.title)}"
    facts = {
        "Id": conversation.id,
        "Agent": conversation.agent,
        "Project": conversation.project,
        "Workspace": conversation.workspace,
        "Origin": conversation.origin,
        "Updated": iso(conversation.updated),
    }
    yield "\n".join(f"- {name}: {_plain(value)}" for name, value in facts.items() if value)
    speaker = None
    for message in messages:
        heading = {"user": "User", "summary": "Summary"}.get(message.role, conversation.agent.title())
        if heading != speaker:
            yield f"## {(speaker := heading)}"
        words = message.text.replace("\r\n", "\n").strip("\n")
        yield _fenced(words, message.role) if message.role in ("tool", "output") else _closed(words)


def _plain(words: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", words.replace("\n", " "))


def _closed(words: str) -> str:
    """A reply that was cut off in a block of code would turn all that follows into code."""
    fences = re.findall("^ {0,3}(`{3,})", words, re.MULTILINE)
    return f"{words}\n{fences[-1]}" if len(fences) % 2 else words


def _fenced(words: str, label: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", words))])
    return f"{fence}{label}\n{words}\n{fence}"
