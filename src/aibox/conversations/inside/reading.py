"""What the page asks for to show a conversation: a stretch of its entries, the whole of one, or an image."""

import base64
import re
import threading
from collections.abc import Callable, Iterable, Mapping

from aibox.agents.inside.transcripts import IMAGE_URL, Json
from aibox.conversations.inside import render, search
from aibox.conversations.inside.model import LEFT_OUT, Conversation, Message
from aibox.conversations.inside.thread import Entry, Part, Thread
from aibox.core.errors import NotFound, UsageError

_KEPT_THREADS = 4
_MAX_ENTRIES = 200
_MAX_UNFOLDED_BYTES = 4000
_SUBJECT_BYTES = 300
_LABELS = {
    "summary": "Summary",
    "plan": "Plan",
    "thinking": "Thinking",
    "command": "You",
    "subagent": "Subagent",
}
_MESSAGES = ("user", "assistant", "note", "image")  # all else is a step, which folds away

Params = Mapping[str, str]


class Reading:
    """Keeps the conversations that were opened last, so that scrolling reads no transcript again."""

    def __init__(self, messages: Callable[[Conversation], Iterable[Message]]) -> None:
        self._messages = messages
        self._threads: dict[str, Thread] = {}
        self._lock = threading.Lock()

    def stretch(self, conversation: Conversation, params: Params) -> Json:
        """`count` entries from `start`. With none, those around the first match of `q`, or else the last."""
        thread = self._thread(conversation, fresh="fresh" in params)
        total, count = len(thread.entries), min(_number(params.get("count", "40")), _MAX_ENTRIES)
        matches = thread.matches(thread.entries, params.get("q", ""))
        start = max(min(matches[0] - count // 2 if matches else total, total - count), 0)
        start = min(_number(params["start"]), total) if "start" in params else start
        numbers = range(start, min(start + count, total))
        entries = [_outline(thread, thread.entries[number], number, "") for number in numbers]
        return {"start": start, "total": total, "matches": matches, "entries": entries, "note": LEFT_OUT}

    def entry(self, conversation: Conversation, params: Params) -> Json:
        """What a step holds."""
        thread, path = self._thread(conversation), params.get("path", "")
        entry = _find(thread, path)
        if entry.role != "subagent":
            return {"stamp": entry.stamp, "parts": _parts(thread, entry, path)}
        entries = [_outline(thread, each, number, f"{path}.") for number, each in enumerate(entry.entries)]
        matches = thread.matches(entry.entries, params.get("q", ""))
        return {"stamp": entry.stamp, "entries": entries, "matches": matches}

    def image(self, conversation: Conversation, params: Params) -> tuple[bytes, str]:
        """Its bytes and its media type, which is never one that can hold a script."""
        thread, (path, _, number) = self._thread(conversation), params.get("path", "").rpartition(".")
        for part in _find(thread, path).parts[_number(number) :][:1]:
            if image := IMAGE_URL.fullmatch(thread.text(part)):
                return base64.b64decode(image[2]), image[1]
        raise NotFound("there is no such image")

    def _thread(self, conversation: Conversation, *, fresh: bool = False) -> Thread:
        thread = None if fresh else self._threads.get(conversation.id)
        thread = thread or Thread(self._messages(conversation))
        with self._lock:
            others = [each for each in self._threads.items() if each[0] != conversation.id]
            self._threads = dict([*others, (conversation.id, thread)][-_KEPT_THREADS:])
        return thread


def _number(given: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", given):
        raise UsageError(f"{given!r} is not a number")
    return int(given)


def _find(thread: Thread, path: str) -> Entry:
    """A path is an entry's number, after that of its subagent: `12.3`."""
    entry = Entry("subagent", None, entries=thread.entries)
    try:
        for number in path.split("."):
            entry = entry.entries[_number(number)]
    except IndexError:
        raise NotFound("that part of the conversation is gone", "Reload the page.") from None
    return entry


def _outline(thread: Thread, entry: Entry, number: int, parent: str) -> Json:
    """A message in full. Of a step its one line, and what it holds only if that shows unasked."""
    path = f"{parent}{number}"
    found: Json = {
        "number": number,
        "path": path,
        "role": entry.role,
        "time": entry.time,
        "stamp": entry.stamp,
    }
    if entry.role in _MESSAGES:
        return found | {"parts": _parts(thread, entry, path)}
    label, subject = _heading(thread, entry)
    failure = "denied" if entry.part("denied") else "failed" if entry.part("error") else None
    found |= {"label": label, "subject": subject, "failure": failure}
    diff = entry.part("diff")
    if diff:
        changes = re.sub(r"(?m)^--- .*\n\+\+\+ .*", "", thread.text(diff))
        found |= {"added": changes.count("\n+"), "removed": changes.count("\n-")}
    is_short = sum(part.size for part in entry.parts) <= _MAX_UNFOLDED_BYTES
    is_telling = (diff and not failure) or (entry.role == "command" and len(entry.parts) > 1)
    if entry.role == "plan" or entry.part("image") or (is_short and is_telling):
        found["parts"] = _parts(thread, entry, path)
    return found


def _heading(thread: Thread, entry: Entry) -> tuple[str, str]:
    first = (entry.entries[0] if entry.entries else entry).parts[0]
    label, words = _LABELS.get(entry.role, entry.role.title()), thread.text(first, _SUBJECT_BYTES)
    if entry.role == "tool":
        label, _, words = words.partition(": ")
    words = search.readings(first.role, words)[0]
    if first.role in search.MARKDOWN:
        words = "" if entry.role == "plan" else words.lstrip("# ")
    return label or "Tool", words + "…" * (bool(words) and first.size > _SUBJECT_BYTES)


def _parts(thread: Thread, entry: Entry, path: str) -> list[Json]:
    found = [_part(thread, part, f"{path}.{number}") for number, part in enumerate(entry.parts)]
    if entry.role in ("tool", "command"):
        call = found.pop(0)["text"]
        # Its one line has the call already, unless that is too long for it.
        if "\n" in call or entry.parts[0].size > _SUBJECT_BYTES:
            found.insert(
                0, {"role": "input", "text": call.partition(": ")[2] if entry.role == "tool" else call}
            )
    return found


def _part(thread: Thread, part: Part, path: str) -> Json:
    if part.role == "image":
        return {"role": part.role, "path": path}
    if part.role in search.MARKDOWN and part.size <= search.MAX_MARKDOWN_CHARS:
        return {"role": part.role, "html": render.html(thread.text(part))}
    return {"role": part.role, "text": thread.text(part).strip("\n")}
