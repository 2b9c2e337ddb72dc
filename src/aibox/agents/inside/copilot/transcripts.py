"""GitHub Copilot CLI: `session-state/<conversation>/events.jsonl`, with its subagents' events among them."""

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
    text,
)

FOLDER = ".copilot"
FOLDER_VARIABLE = "COPILOT_HOME"
SOURCES = ("session-state",)

_BULK = (b'{"type":"system.message"', b'{"type":"tool.execution_complete"', b'{"type":"session.binary_asset"')
_KEPT_ASSETS = 50
_COUNTS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")


def owner(path: str) -> Owner | None:
    session = re.fullmatch(r"session-state/([^/]+)/events\.jsonl", path)
    return session and Owner(session[1])


def is_bulk(line: bytes) -> bool:
    return line.startswith(_BULK)


def read(record: Json, memo: Json) -> Iterator[Event]:
    data, time = fields(record.get("data")), moment(record.get("timestamp"))
    aside, call = text(record.get("agentId")), text(data.get("toolCallId"))
    match record.get("type"):
        case "session.start":
            yield Cwd(text(fields(data.get("context")).get("cwd")))
        case "session.title_changed":
            yield Title(text(data.get("title")), 1)
        case "session.compaction_complete":
            yield Text("summary", text(data.get("summaryContent")), time, aside=aside)
        case "user.message" if not text(data.get("source")).startswith("skill-"):
            yield Text("user", text(data.get("content")), time, aside=aside)
            yield from attachments(_with_data(data.get("attachments"), memo), time, aside)
        case "assistant.message":
            yield Text("thinking", text(data.get("reasoningText")), time, aside=aside)
            yield Text("assistant", text(data.get("content")), time, aside=aside)
        case "session.binary_asset":
            memo["assets"] = [*memo.get("assets", [])[-_KEPT_ASSETS:], [text(data.get("assetId")), data]]
        case "tool.user_requested":
            yield Text("command", f"!{text(fields(data.get('arguments')).get('command'))}", time, call=call)
        case "tool.execution_start":
            yield Call(data.get("toolName"), data.get("arguments"), time, call, aside)
        case "tool.execution_complete":
            result = fields(data.get("result"))
            yield Text("output", text(result.get("content")), time, aside=aside, call=call)
            yield Text("error", text(fields(data.get("error")).get("message")), time, aside=aside, call=call)
            yield from attachments(_with_data(result.get("binaryResultsForLlm"), memo), time, aside, call)
        case "permission.completed":
            if text(fields(data.get("result")).get("kind")).startswith(("denied", "cancelled")):
                yield Text("denied", "It was not approved", time, aside=aside, call=call)
        case "session.error":
            yield Text("note", text(data.get("message")), time, aside=aside)
        case "abort":
            yield Text("note", "Interrupted", time, aside=aside)
        case "session.usage_record":
            usage = fields(data.get("usage"))
            given, output, reread, written = (count(usage.get(name)) for name in _COUNTS)
            tokens = Tokens(max(given - reread - written, 0), output, reread, written)  # its input has both
            yield Cost(text(usage.get("apiCallId")), text(usage.get("model")), time, tokens)


def _with_data(parts: object, memo: Json) -> list[Json]:
    """An image is recorded once, before the first event that names it."""
    assets = dict(memo.get("assets", []))
    return [assets.get(text(part.get("assetId")), part) for part in blocks(parts)]
