"""What a running Gemini CLI is doing, from the end of its transcript."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from aibox.core import processes
from aibox.guest.agents.state import Json
from aibox.guest.live import board
from aibox.guest.live.sight import Run, Sight, conversation_id
from aibox.guest.live.tail import Tail

_OVER = ("success", "error", "cancelled")
# These finish at once, or start a process. One that does neither is waiting for the user's consent.
_ASKING = ("run_shell_command", "write_file", "replace", "ask_user", "exit_plan_mode")
_NOT_A_PROMPT = ("/", "?", "<session_context>", "<hook_context>")


def observe(run: Run) -> Iterator[Sight]:
    headless = run.has("-p", "--prompt")
    conversation = conversation_id(run.value_of("--session-id", "--resume", "-r"))
    tails: dict[Path, Tail] = {}
    others: set[str] = set()
    working, pending, stall = False, set[str](), processes.Stall(run.pid)
    while True:
        twins = [live for live in board.read(run.home) if live.agent == "gemini" and live.pid != run.pid]
        others |= {live.conversation for live in twins} - {conversation}
        for path, name in _written_since(run):
            # Alone, it is followed into a new conversation. Beside a twin, that might be the twin's.
            if name == conversation or (name not in others and not (twins and conversation)):
                conversation = name
                for message in _messages(tails.setdefault(path, Tail(path)), run.started):
                    working, pending = _after(message, working)
                break
        asking = stall.look(called=bool(pending) and pending <= set(_ASKING))
        yield Sight(headless or (working and not asking), conversation)


def _written_since(run: Run) -> Iterator[tuple[Path, str]]:
    """Transcripts and their conversations, the latest first. It keeps none of them open."""
    written = {}
    for path in run.home.glob(".gemini/tmp/*/chats/session-*.jsonl"):
        with suppress(OSError):
            if (time := path.stat().st_mtime) >= run.started:
                written[path] = time
    for path in sorted(written, key=written.__getitem__, reverse=True):
        with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
            yield path, str(json.loads(file.readline(1 << 16))["sessionId"])


def _messages(tail: Tail, started: float) -> Iterator[Json]:
    for line in tail.lines():
        with suppress(ValueError, LookupError, TypeError):
            message = json.loads(line)
            if datetime.fromisoformat(message["timestamp"]).timestamp() >= started:
                yield message


def _after(message: Json, working: bool) -> tuple[bool, set[str]]:
    """Whether its turn goes on after a message, and the tools that it has yet to hear from."""
    with suppress(LookupError, TypeError, AttributeError):
        if message["type"] == "user":
            return not message["content"][0].get("text", "").startswith(_NOT_A_PROMPT), set()
        if message["type"] == "gemini" and (calls := message.get("toolCalls")):
            refused = all(call["status"] == "cancelled" for call in calls)
            return not refused, {call["name"] for call in calls if call["status"] not in _OVER}
        if message["type"] in ("gemini", "error") or "cancelled" in message["content"]:
            return False, set()
    return working, set()
