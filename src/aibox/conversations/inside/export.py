"""A conversation as a Markdown document, in which each message stays within its own place."""

import re
from collections.abc import Iterable, Iterator

from markdown_it import MarkdownIt

from aibox.conversations.inside.model import LEFT_OUT, Conversation, Message, iso_time
from aibox.conversations.inside.thread import Entry, Part, Thread

_MARKUP = re.compile(r"[\\`*\[\]<>]")
_SUSPECT = re.compile(r"<|!\[|\]:|```|~~~|^ {0,3}#{1,2}\s", re.MULTILINE)
# Code and links to the web are matched first, so that they stay as they are.
_ACTIVE = re.compile(
    r"(?ms:^ *(`{3,}|~{3,}).*?(?:^ *\1|\Z))|(`{1,2})[^\n]{1,500}?\2|<https?://[^\s<>]+>|\\."
    r"|(?P<active><(?=[A-Za-z/!?])|!(?=\[))|(?m:^(?P<heading>#{1,2})(?= ))"
)
_PARSER = MarkdownIt().enable("table")  # with HTML, as the document's readers have it
_END = "the end of the message"
_SPEAKERS = {"user": "User", "command": "User", "summary": "Summary"}
_LABELS = {"plan": "**Plan**", "thinking": "**Thinking**"}


def markdown(conversation: Conversation, messages: Iterable[Message], *, images: bool) -> Iterator[str]:
    """A paragraph at a time. `images` puts their data at the end, which is no use in a terminal."""
    document = _Document(Thread(messages), images)  # here, so that any error comes before the first line
    paragraphs = enumerate(document.paragraphs(conversation))
    return (f"\n{paragraph}\n" if number else f"{paragraph}\n" for number, paragraph in paragraphs)


class _Document:
    def __init__(self, thread: Thread, images: bool) -> None:
        self._thread = thread
        self._images: list[Part] | None = [] if images else None

    def paragraphs(self, conversation: Conversation) -> Iterator[str]:
        yield f"# {_escape(conversation.title)}"
        facts = {
            "Id": conversation.id,
            "Agent": conversation.agent,
            "Project": conversation.project,
            "Workspace": conversation.workspace,
            "Origin": conversation.origin,
            "Updated": iso_time(conversation.updated),
        }
        yield "\n".join(f"- {name}: {_escape(value)}" for name, value in facts.items() if value)
        yield f"*{LEFT_OUT}*"
        speaker = None
        for entry in self._thread.entries:
            heading = _SPEAKERS.get(entry.role, conversation.agent.title())
            if heading != speaker and entry.role not in ("note", "image"):
                yield f"## {(speaker := heading)}"
            yield from self._subagent(entry) if entry.entries else self._entry(entry)
        for number, part in enumerate(self._images or [], 1):
            yield f"[image-{number}]: {self._thread.text(part)}"

    def _subagent(self, subagent: Entry) -> Iterator[str]:
        yield "**Subagent**"
        for entry in subagent.entries:
            for paragraph in self._entry(entry):
                yield "> " + paragraph.replace("\n", "\n> ")

    def _entry(self, entry: Entry) -> Iterator[str]:
        if entry.role in _LABELS:
            yield _LABELS[entry.role]
        yield from map(self._part, entry.parts)

    def _part(self, part: Part) -> str:
        if part.role == "image":
            if self._images is None:
                return "*[An image is left out. The page shows it.]*"
            self._images.append(part)
            return f"![An image][image-{len(self._images)}]"
        text = re.sub("\r\n?", "\n", self._thread.text(part)).strip("\n")
        if part.role == "note":
            return f"*[{_escape(text)}]*"
        if part.role in ("tool", "command", "input", "diff", "output", "error", "denied"):
            return _fenced(text, part.role)
        return _contained(text)


def _contained(text: str) -> str:
    """With its HTML and images as text, and its headings below the speakers'. Failing that, as code."""
    if not _SUSPECT.search(text):
        return text

    def disarm(found: re.Match[str]) -> str:
        if found["active"]:
            return "\\<" if found[0] == "<" else "!\\"
        return "###" if found["heading"] else found[0]

    disarmed = _ACTIVE.sub(disarm, text)
    return disarmed if _is_inert(disarmed) else _fenced(text, "markdown")


def _is_inert(text: str) -> bool:
    defined: dict[str, object] = {}
    blocks = _PARSER.parse(f"{text}\n\n{_END}", defined)
    kinds = {token.type for block in blocks for token in (block, *(block.children or ()))}
    ends = blocks[-1].type == "paragraph_close" and blocks[-2].content == _END  # no code block was left open
    return ends and not defined and kinds.isdisjoint({"html_block", "html_inline", "image"})


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.replace("\n", " "))


def _fenced(text: str, label: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{label}\n{text}\n{fence}"
