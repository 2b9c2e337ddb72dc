"""Gemini CLI: `tmp/<project>/chats/session-*.jsonl`, with subagents in `chats/<conversation>/`.

A message is written again, whole, each time that it gains something. Older versions kept one `.json` file.
"""

import re
from collections.abc import Iterator

from aibox.agents.inside.transcripts import (
    Cost,
    Cwd,
    Event,
    Json,
    Owner,
    Text,
    Title,
    Tokens,
    blocks,
    call,
    count,
    fields,
    moment,
    prose,
    text,
)

FOLDER = ""  # since its variable moves the whole home, and not `.gemini`
FOLDER_VARIABLE = "GEMINI_CLI_HOME"
SOURCES = (".gemini/tmp",)

_CHAT = re.compile(r"\.gemini/tmp/[^/]+/chats/(?:(?P<parent>[^/]+)/[^/]+|(?P<name>session-[^/]+))\.jsonl?")
_NOT_TYPED = ("<session_context>", "<hook_context>")
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n  - (.+)")
_REMEMBERED = 64  # parts of messages. Only the latest few are ever written again


def owner(path: str) -> Owner | None:
    chat = _CHAT.fullmatch(path)
    return chat and Owner(chat["parent"] or chat["name"], subagent=bool(chat["parent"]))


def is_bulk(line: bytes) -> bool:
    return line.startswith(b'{"$patch":')  # history that Gemini trimmed from the model's context


def read(record: Json, memo: Json) -> Iterator[Event]:
    if "projectHash" in record and record.get("kind") != "subagent" and text(record.get("sessionId")):
        yield Owner(text(record["sessionId"]))
    changed = fields(record.get("$set"))
    if summary := text((changed or record).get("summary")):
        yield Title(summary, 1)
    # A list that replaces the messages repeats them, so it counts only at the start of a file.
    listed = (changed or record).get("messages") if not (changed and memo) else None
    for message in blocks(listed) if isinstance(listed, list) else [record]:
        yield from _message(message, memo)


def _message(message: Json, memo: Json) -> Iterator[Event]:
    name, time = text(message.get("id")), moment(message.get("timestamp"))
    words = prose([part for part in blocks(message.get("content")) if not part.get("thought")])
    if message.get("type") == "user":
        if words.startswith(_NOT_TYPED):
            yield from (Cwd(folder) for folder in _WORKSPACE.findall(words))
        elif words and _is_new(name, memo):
            # Its content has whole files where the user typed an @path.
            yield Text("user", prose(message.get("displayContent")) or words, time)
    elif message.get("type") == "gemini":
        if words and _is_new(name, memo):
            yield Text("assistant", words, time)
        for place, step in enumerate(blocks(message.get("toolCalls"))):
            if _is_new(f"{name} call {place}", memo):
                yield Text("tool", call(step.get("name"), step.get("args")), time)
            if step.get("result") and _is_new(f"{name} result {place}", memo):
                yield Text("output", _output(step), time)
        yield Cost(name, text(message.get("model")), time, _tokens(fields(message.get("tokens"))))


def _is_new(part: str, memo: Json) -> bool:
    seen = memo.get("seen", [])
    if part and part in seen:
        return False
    memo["seen"] = [*seen[-_REMEMBERED:], part]
    return True


def _output(step: Json) -> str:
    replies = (
        fields(fields(part.get("functionResponse")).get("response")) for part in blocks(step["result"])
    )
    told = "\n".join(text(reply.get("output") or reply.get("error")) for reply in replies)
    return text(step.get("resultDisplay")) or told


def _tokens(counted: Json) -> Tokens:
    """Its input includes what was cached, and its output leaves out the thinking, which is billed as such."""
    given, cached, tool, output, thoughts = (
        count(counted.get(name)) for name in ("input", "cached", "tool", "output", "thoughts")
    )
    return Tokens(max(given - cached, 0) + tool, output + thoughts, cached)
