"""Gemini CLI: `tmp/<project>/chats/session-*.jsonl`, with subagents in `chats/<conversation>/`.

A message is written again, whole, each time that it gains something. Older versions kept one `.json` file.
"""

import re
from collections.abc import Iterator

from aibox.agents.inside.transcripts import (
    Call,
    Cost,
    Cwd,
    Event,
    Json,
    Owner,
    Text,
    Title,
    Tokens,
    attachments,
    blocks,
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
_SHELL = re.compile(
    r"I ran the following shell command:\n```sh\n(?>(.*?)\n```\n\n[^\n]*\n```\n)(.*)\n```", re.DOTALL
)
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
            yield from _prompt(message, words, time)
    elif message.get("type") in ("info", "warning", "error"):
        if words and _is_new(name, memo):
            yield Text("note", words, time)
    elif message.get("type") == "gemini":
        if (thoughts := blocks(message.get("thoughts"))) and _is_new(f"{name} thoughts", memo):
            said = (f"{text(each.get('subject'))}: {text(each.get('description'))}" for each in thoughts)
            yield Text("thinking", "\n\n".join(said), time)
        if words and _is_new(name, memo):
            yield Text("assistant", words, time)
        for place, step in enumerate(blocks(message.get("toolCalls"))):
            if _is_new(f"{name} call {place}", memo):
                yield Call(step.get("name"), step.get("args"), time, f"{name} {place}")
            if step.get("result") and _is_new(f"{name} result {place}", memo):
                yield from _results(step, time, f"{name} {place}")
        yield Cost(name, text(message.get("model")), time, _tokens(fields(message.get("tokens"))))


def _prompt(message: Json, words: str, time: float | None) -> Iterator[Text]:
    if shell := _SHELL.fullmatch(words):
        yield Text("command", f"!{shell[1]}", time)
        yield Text("output", shell[2], time)
    else:
        # Its content has whole files where the user typed an @path.
        yield Text("user", prose(message.get("displayContent")) or words, time)
        yield from attachments(message.get("content"), time)


def _is_new(part: str, memo: Json) -> bool:
    seen = memo.get("seen", [])
    if part and part in seen:
        return False
    memo["seen"] = [*seen[-_REMEMBERED:], part]
    return True


def _results(step: Json, time: float | None, call: str) -> Iterator[Text]:
    shown = step.get("resultDisplay")
    if diff := text(fields(shown).get("fileDiff")):
        yield Text("diff", diff[max(diff.find("--- "), 0) :], time, call=call)
    replies = [fields(part.get("functionResponse")) for part in blocks(step["result"])]
    answers = (fields(reply.get("response")) for reply in replies)
    told = "\n".join(text(answer.get("output") or answer.get("error")) for answer in answers)
    # Of a command the user saw the bare output, and of other tools only a summary.
    words = text(shown) or told if step.get("name") == "run_shell_command" else told or text(shown)
    if step.get("status") == "cancelled" and "User denied" in told:
        yield Text("denied", told, time, call=call)
    else:
        yield Text("error" if step.get("status") == "error" else "output", words, time, call=call)
    for parts in (step["result"], *(reply.get("parts") for reply in replies)):
        yield from attachments(parts, time, call=call)


def _tokens(counted: Json) -> Tokens:
    """Its input includes what was cached, and its output leaves out the thinking, which is billed as such."""
    given, cached, tool, output, thoughts = (
        count(counted.get(name)) for name in ("input", "cached", "tool", "output", "thoughts")
    )
    return Tokens(max(given - cached, 0) + tool, output + thoughts, cached)
