"""Claude Code: `projects/<folder>/<id>.jsonl`, with subagents below `<id>/subagents/`."""

import html
import re
from collections.abc import Iterator

from aibox.agents.inside import calls
from aibox.agents.inside.transcripts import (
    Call,
    Cost,
    Cwd,
    Event,
    Json,
    Owner,
    Role,
    Saved,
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

FOLDER = ".claude"
FOLDER_VARIABLE = "CLAUDE_CONFIG_DIR"
SOURCES = ("projects",)
FAST = "-fast"  # after a model's name, for replies in fast mode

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
_SAVED = re.compile(r"<persisted-output>.{0,300}?((?:/[\w-]+){2}/tool-results/[\w-]+\.txt)", re.DOTALL)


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
    time, message = moment(record.get("timestamp")), fields(record.get("message"))
    aside = text(record.get("agentId")) or "subagent" if record.get("isSidechain") is True else ""
    if kind == "assistant":
        yield from _reply(message, text(message.get("id")) or text(record.get("uuid")), time, aside)
    elif kind == "user" and record.get("isCompactSummary"):
        yield Text("summary", prose(message.get("content")), time, aside=aside)
    elif kind == "user" and not record.get("isMeta"):
        yield from _prompt(message.get("content"), time, aside)
        yield from _results(message.get("content"), record, time, aside)
    elif kind == "system" and record.get("subtype") == "local_command":
        yield from _prompt(record.get("content"), time, aside)
    elif kind == "system" and record.get("subtype") == "away_summary":
        yield Text("summary", text(record.get("content")), time)
    elif kind == "attachment" and fields(record.get("attachment")).get("type") == "queued_command":
        yield from _prompt(record["attachment"].get("prompt"), time, aside)  # typed while it worked


def _prompt(content: object, time: float | None, aside: str) -> Iterator[Event]:
    typed = []
    for words in filter(None, (text(block.get("text")) for block in blocks(content))):
        if _NOT_TYPED.match(words):
            yield from (Text(role, said, time, aside=aside) for role, said in _untyped(words.strip()) if said)
        else:
            typed.append(words)
    if typed:
        yield Text("user", "\n".join(typed), time, aside=aside)
    yield from attachments(content, time, aside)


def _untyped(words: str) -> Iterator[tuple[Role, str]]:
    """Commands with their output, and notices. All else is context for the model."""

    def inside(tag: str) -> str:
        return words.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0]

    if words.startswith("<command-"):
        yield "command", f"{inside('command-name')} {inside('command-args')}".strip()
    elif words.startswith("<bash-input>"):
        yield "command", f"!{inside('bash-input')}"
    elif words.startswith("<bash-std"):
        yield from (("output", html.unescape(inside(tag))) for tag in ("bash-stdout", "bash-stderr"))
    elif words.startswith("<local-command-std"):
        yield "output", inside("local-command-stdout")
        yield "error", inside("local-command-stderr")
    elif words.startswith("<task-notification>"):
        yield "note", html.unescape(inside("summary")) or "A background task ended"
    elif words.startswith("[Request interrupted"):
        yield "note", "Interrupted"


def _results(content: object, record: Json, time: float | None, aside: str) -> Iterator[Event]:
    # The kind "user-rejected" is also that of a command which the user stopped halfway.
    by_rule = text(record.get("toolDenialKind")).startswith(("automode-", "permission-rule"))
    failure: Role = "denied" if by_rule or record.get("toolDenialBeforeRun") else "error"
    details = fields(record.get("toolUseResult"))
    for block in blocks(content):
        if block.get("type") != "tool_result":
            continue
        call, words = text(block.get("tool_use_id")), prose(block.get("content"))
        if diff := calls.from_hunks(text(details.get("filePath")), details.get("structuredPatch")):
            yield Text("diff", diff, time, aside=aside, call=call)
        output = Text(failure if block.get("is_error") else "output", words, time, aside=aside, call=call)
        yield Saved(saved[1], output) if (saved := _SAVED.match(words)) else output
        yield from attachments(block.get("content"), time, aside, call)


def _reply(message: Json, key: str, time: float | None, aside: str) -> Iterator[Event]:
    for block in blocks(message.get("content")):
        kind = text(block.get("type"))
        if kind.endswith("tool_use"):
            yield Call(block.get("name"), block.get("input"), time, text(block.get("id")), aside)
        elif kind.endswith("thinking"):
            yield Text("thinking", text(block.get("thinking")), time, aside=aside)
        elif words := text(block.get("text")):
            yield Text("assistant", words, time, key, aside)
        else:
            yield from attachments([block], time, aside, text(block.get("tool_use_id")))
    yield from _costs(message, key, time)


def _costs(message: Json, key: str, time: float | None) -> Iterator[Cost]:
    """`usage` leaves out what a compaction, an advisor or a model that gave way to another used.

    Its `iterations` have those, and the reply's own steps again. Of costs with one key, the largest counts.
    """
    usage, model = fields(message.get("usage")), text(message.get("model"))
    own = _named(model, usage)
    yield Cost(key, own, time, _tokens(usage))
    steps, iterations = [], usage.get("iterations")
    for number, step in enumerate(map(fields, iterations if isinstance(iterations, list) else ())):
        its = text(step.get("model")) or model
        if step.get("type") == "advisor_message" or its != model:
            yield Cost(key and f"{key}/{number}", _named(its, step), time, _tokens(step))
        elif step.get("type") == "compaction":
            yield Cost(key and f"{key}/{number}", own, time, _tokens(step))
        else:
            steps.append(_tokens(step))
    if key and len(steps) > 1:
        yield Cost(key, own, time, Tokens(*map(sum, zip(*steps, strict=True))))


def _named(model: str, usage: Json) -> str:
    return model + FAST if model and usage.get("speed") == "fast" and not model.endswith(FAST) else model


def _tokens(usage: Json) -> Tokens:
    return Tokens(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")),
        count(fields(usage.get("cache_creation")).get("ephemeral_1h_input_tokens")),
    )
