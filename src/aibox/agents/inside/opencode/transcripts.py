"""OpenCode: one SQLite database, with a row for each session, each message and each part of a message."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress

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
    count,
    fields,
    text,
)

FOLDER = ".local/share"
FOLDER_VARIABLE = "XDG_DATA_HOME"
SOURCES = ("opencode/opencode.db", "opencode/workspaces")  # those of workspaces that were dropped

_STAMPS = """
    SELECT id, time_updated || ' ' || title
        || (SELECT ' ' || count(*) || ' ' || total(time_updated) FROM message WHERE session_id = session.id)
        || (SELECT ' ' || count(*) || ' ' || total(time_updated) FROM part WHERE session_id = session.id)
    FROM session
"""
_MAX_DEPTH = 8  # of subagents
_TYPED = "The following tool was executed by the user"
_DENIED = ("The user rejected permission", "The user has specified a rule which prevents")


def stamps(db: sqlite3.Connection) -> dict[str, str]:
    return {text(session): text(stamp) for session, stamp in db.execute(_STAMPS)}


def events(db: sqlite3.Connection, session: str) -> Iterator[Event]:
    top = session
    for _ in range(_MAX_DEPTH):
        top = text(next(db.execute("SELECT parent_id FROM session WHERE id = ?", [top]), [None])[0]) or top
    yield Owner(top, subagent=top != session)
    for folder, title in db.execute("SELECT directory, title FROM session WHERE id = ?", [session]):
        yield Cwd(text(folder))
        if not text(title).startswith("New session - "):
            yield Title(text(title), 1)
    messages = "SELECT id, time_created, data FROM message WHERE session_id = ? ORDER BY time_created, id"
    typed = False
    for name, created, data in db.execute(messages, [session]):
        message, time = _parsed(data), count(created // 1000 if isinstance(created, int) else 0) or None
        for (stored,) in db.execute("SELECT data FROM part WHERE message_id = ? ORDER BY id", [name]):
            part = _parsed(stored)
            yield from _part(part, message, text(name), time, typed=typed)
            typed = part.get("text") == _TYPED
        if message.get("role") == "assistant":
            yield Text("note", text(fields(fields(message.get("error")).get("data")).get("message")), time)
            # A fork copies its messages under new ids, and with their times.
            key = json.dumps([message.get("time"), message.get("tokens")])
            yield Cost(key, text(message.get("modelID")), time, _tokens(fields(message.get("tokens"))))


def _part(part: Json, message: Json, key: str, time: float | None, *, typed: bool) -> Iterator[Event]:
    if part.get("type") == "tool":
        state, call = fields(part.get("state")), text(part.get("callID"))
        if typed:
            yield Text("command", f"!{text(fields(state.get('input')).get('command'))}", time, call=call)
        else:
            yield Call(part.get("tool"), state.get("input"), time, call)
        yield Text("output", text(state.get("output")), time, call=call)
        error = text(state.get("error"))
        yield Text("denied" if error.startswith(_DENIED) else "error", error, time, call=call)
        yield from attachments(state.get("attachments"), time, call=call)
    elif part.get("type") == "file":
        yield from attachments([part], time)
    elif part.get("type") == "reasoning":
        yield Text("thinking", text(part.get("text")), time)
    elif part.get("type") == "text" and not part.get("synthetic"):
        if message.get("role") == "user":
            yield Text("user", text(part.get("text")), time, key)
        else:
            yield Text(
                "summary" if message.get("summary") else "assistant", text(part.get("text")), time, key
            )


def _parsed(data: object) -> Json:
    with suppress(ValueError, RecursionError):
        return fields(json.loads(text(data)))
    return {}


def _tokens(counted: Json) -> Tokens:
    """Its output leaves out the reasoning, which is billed as such."""
    given, output, reasoning = (count(counted.get(name)) for name in ("input", "output", "reasoning"))
    cache = fields(counted.get("cache"))
    return Tokens(given, output + reasoning, count(cache.get("read")), count(cache.get("write")))
