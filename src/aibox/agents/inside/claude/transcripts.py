"""Claude Code: `projects/<folder>/<id>.jsonl`, with subagents below `<id>/subagents/`."""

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

FOLDER = ".claude"
FOLDER_VARIABLE = "CLAUDE_CONFIG_DIR"
SOURCES = ("projects",)

_BOILERPLATE = re.compile(
    rb'\{"type":"(?:api-request|file-history-snapshot)'
    rb'|\{"parentUuid":[^,]*,"isSidechain":\w+,"attachment":\{"type":"(?!queued_command)'
)
_TITLES = {"summary": ("summary", 1), "ai-title": ("aiTitle", 2), "custom-title": ("customTitle", 3)}
# Claude Code writes these in the user's name.
_NOT_TYPED = re.compile(
    r"\s*(?:<(?:command-|local-command-|system-reminder>|task-notification>|bash-(?:std|input)|ide_)"
    r"|Caveat:|\[Request interrupted by user)"
)
_COMMAND = re.compile(r"<command-name>([^<]*)</command-name>.{0,200}?<command-args>(.+)</command-args>", re.S)


def transcript_folder(path: str) -> str:
    """The folder under ~/.claude/projects that holds the conversations of a working directory."""
    raw = path.encode("utf-16-le", "surrogatepass")
    units = [int.from_bytes(raw[at : at + 2], "little") for at in range(0, len(raw), 2)]
    name = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= 200:
        return name
    number = 0
    for unit in units:
        number = (number * 31 + unit + 2**31) % 2**32 - 2**31
    number, digits = abs(number), ""
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:200]}-{digits or 0}"


def owner(path: str) -> Owner | None:
    if not path.endswith(".jsonl"):
        return None
    match path.removesuffix(".jsonl").split("/"):
        case [_, _, name]:
            return Owner(name, subagent=name.startswith("agent-"))
        case [_, _, parent, "subagents", _, *_]:
            return Owner(parent, subagent=True)
    return None


def is_bulk(line: bytes) -> bool:
    if line.find(b'"message":{"role":"user","content":[{"tool_use_id":', 0, 400) > 0:
        return b'"type":"text"' not in line
    return _BOILERPLATE.match(line) is not None


def read(record: Json, memo: Json) -> Iterator[Event]:
    kind = text(record.get("type"))
    if kind in _TITLES:
        field, rank = _TITLES[kind]
        yield Title(text(record.get(field)), rank)
        if kind == "summary":
            yield Text("summary", text(record.get(field)), None)
        return
    if "begun" not in memo and kind in ("user", "assistant") and (folder := text(record.get("cwd"))):
        memo["begun"] = True
        yield Cwd(folder)
        # Older versions keep `agent-<id>.jsonl` beside the conversation, and only its lines name that.
        if record.get("agentId") and record.get("isSidechain") and (parent := text(record.get("sessionId"))):
            yield Owner(parent, subagent=True)
    time, aside = moment(record.get("timestamp")), record.get("isSidechain") is True
    message = fields(record.get("message"))
    if kind == "assistant":
        yield from _reply(message, text(message.get("id")) or text(record.get("uuid")), time, aside)
    elif kind == "user" and record.get("isCompactSummary"):
        yield Text("summary", prose(message.get("content")), time, aside=aside)
    elif kind == "user" and not record.get("isMeta"):
        yield from _prompt(message.get("content"), time, aside)
    elif kind == "system" and record.get("subtype") == "away_summary":
        yield Text("summary", text(record.get("content")), time)
    elif kind == "attachment" and fields(record.get("attachment")).get("type") == "queued_command":
        yield from _prompt(record["attachment"].get("prompt"), time, aside)  # typed while it worked


def _prompt(content: object, time: float | None, aside: bool) -> Iterator[Event]:
    typed = []
    for block in blocks(content):
        if block.get("type") == "tool_result":
            yield Text("output", prose(block.get("content")), time, aside=aside)
        elif (words := text(block.get("text"))) and not _NOT_TYPED.match(words):
            typed.append(words)
        elif command := _COMMAND.search(words):
            yield Text("tool", f"{command[1]} {command[2]}", time, aside=aside)  # found, but never a title
    if typed:
        yield Text("user", "\n".join(typed), time, aside=aside)


def _reply(message: Json, key: str, time: float | None, aside: bool) -> Iterator[Event]:
    for block in blocks(message.get("content")):
        if block.get("type") == "tool_use":
            yield Text("tool", call(block.get("name"), block.get("input")), time, aside=aside)
        elif words := text(block.get("text")):
            yield Text("assistant", words, time, key, aside)
    usage = fields(message.get("usage"))
    tokens = Tokens(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")),
        count(fields(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
    )
    yield Cost(key, text(message.get("model")), time, tokens)
