"""Gemini CLI's hooks: its settings, its logout, its saved key and its live state."""

import json
import os
import pwd
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aibox.agents.inside import checkpoint, events, status
from aibox.agents.inside.hooks import RequestPart, Start
from aibox.agents.inside.rest import Stall
from aibox.agents.inside.settings import (
    Json,
    Unreadable,
    has_login,
    merge_defaults,
    parse_jsonc,
    read,
    read_or_warn,
    read_text,
    updated_jsonc,
    write,
    write_text,
)
from aibox.agents.inside.status import Observation, Run, Tail, conversation_id

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_FINISHED = ("success", "error", "cancelled")
# These finish at once, or start a process. One that does neither is waiting for the user's consent.
_ASKING = ("run_shell_command", "write_file", "replace", "ask_user", "exit_plan_mode")
# Only the title that preload.cjs leaves tells of a granted permission, unless the tool starts a process.
_WORKING = "✦".encode()
_NOT_A_PROMPT = ("/", "?", "<session_context>", "<hook_context>")
_POLICIES = "gemini-cli/policies"

CREDENTIALS, ACCOUNTS = "oauth_creds.json", "google_accounts.json"
Pending = dict[str, object]  # the arguments of each tool


def observe(run: Run) -> Iterator[Observation]:
    headless = run.has("-p", "--prompt")
    conversation = conversation_id(run.value_of("--session-id", "--resume", "-r"))
    tails: dict[Path, Tail] = {}
    others: set[str] = set()
    working, latest, stall = False, run.started, Stall(run.pid)
    pending: Pending = {}
    while True:
        concurrent = [
            live for live in status.read(run.home) if live.agent == "gemini" and live.pid != run.pid
        ]
        others |= {live.conversation for live in concurrent} - {conversation}
        for path, name in _written_since(run):
            # Follow it into a new conversation, unless that could belong to a concurrent Gemini.
            if name == conversation or (name not in others and not (concurrent and conversation)):
                conversation = name
                for latest, message in _messages(tails.setdefault(path, Tail(path)), run.started):  # noqa: B007
                    working, pending = _after(message, working)
                break
        asking = stall.look(called=bool(pending) and (set(pending) <= set(_ASKING) or run.asks_since(latest)))
        asking = asking and not _title(run).startswith(_WORKING)
        question = events.asked(pending.get("ask_user")) if asking else ""  # its hook leaves that out
        blocked: events.WaitingFor | None = "answer" if question else "permission" if asking else None
        yield Observation(headless or (working and not asking), conversation, "", blocked, question)


def _title(run: Run) -> bytes:
    with suppress(OSError):
        return run.event_file.with_suffix(events.LOG).read_bytes()
    return b""


def _written_since(run: Run) -> Iterator[tuple[Path, str]]:
    """Transcripts and their conversations, the latest first. Gemini keeps none of them open."""
    written = {}
    for path in run.home.glob(".gemini/tmp/*/chats/session-*.jsonl"):
        with suppress(OSError):
            if (time := path.stat().st_mtime) >= run.started:
                written[path] = time
    for path in sorted(written, key=written.__getitem__, reverse=True):
        with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
            yield path, str(json.loads(file.readline(1 << 16))["sessionId"])


def _messages(tail: Tail, started: float) -> Iterator[tuple[float, Json]]:
    for line in tail.lines():
        with suppress(ValueError, LookupError, TypeError):
            message = json.loads(line)
            if (time := datetime.fromisoformat(message["timestamp"]).timestamp()) >= started:
                yield time, message


def _after(message: Json, working: bool) -> tuple[bool, Pending]:
    """Whether its turn goes on after a message, and the tools whose results are pending."""
    with suppress(LookupError, TypeError, AttributeError):
        if message["type"] == "user":
            return not message["content"][0].get("text", "").startswith(_NOT_A_PROMPT), {}
        if message["type"] == "gemini" and (calls := message.get("toolCalls")):
            refused = all(call["status"] == "cancelled" for call in calls)
            return not refused, {
                call["name"]: call.get("args") for call in calls if call["status"] not in _FINISHED
            }
        if message["type"] in ("gemini", "error") or "cancelled" in message["content"]:
            return False, {}
    return working, {}


def arguments(flags: list[str], args: list[str]) -> list[str]:
    """On bwrap root's files are nobody's, so a company's policies count only if they are named."""
    named = os.path.isdir(f"/.etc/{_POLICIES}") and not os.path.exists(f"/etc/{_POLICIES}")
    return [*[f"--admin-policy=/.etc/{_POLICIES}"] * named, *flags, *args]


def prepare(start: Start) -> None:
    """Its system-wide settings count only if root owns them, so the defaults go into the home's."""
    path, record = start.home / ".gemini/settings.json", start.home / ".aibox/gemini-defaults.json"
    (start.home / ".gemini").mkdir(exist_ok=True)
    _add_hooks(start.home / ".gemini/extensions/aibox")
    if (settings := read_or_warn(path, parse_jsonc)) is None:
        return  # Gemini does not start either
    now: Json = {
        "general": {
            "enableAutoUpdate": False,
            "enableAutoUpdateNotification": False,
            # Or it deletes conversations after 30 days. The minimum holds if a project switches that on.
            "sessionRetention": {"enabled": False, "minRetention": "36500d"},
        },
        "security": {"auth": {"selectedType": method} if (method := _login_method(start)) else {}},
    }
    before = read(record) or {}
    text = updated_jsonc(read_text(path), merge_defaults(settings, before, now))
    if not path.exists() or text.encode() != path.read_bytes():  # Gemini refuses a byte order mark, too
        write_text(path, text)
    if now != before:
        write(record, now)


def _add_hooks(extension: Path) -> None:
    """As an extension, since in the settings it would take the place of the profile's hooks."""
    hook = {"type": "command", "name": "checkpoint", "command": checkpoint.TURN_HOOK, "timeout": 600_000}
    event = [{"hooks": [{"type": "command", "name": "status", "command": events.HOOK}]}]
    hooks = {"BeforeAgent": [{"hooks": [hook]}], "AfterAgent": event, "Notification": event}
    files: dict[str, Json] = {
        "gemini-extension.json": {"name": "aibox", "version": "1.0.0"},
        "hooks/hooks.json": {"hooks": hooks},
    }
    for name, wanted in files.items():
        if read(extension / name) != wanted:
            write(extension / name, wanted)


def _login_method(start: Start) -> str | None:
    """Without this answer it asks in every new home, even one that has a login."""
    if start.env.get("GOOGLE_GENAI_USE_VERTEXAI") == "true":
        return "vertex-ai"
    if start.env.get("GEMINI_API_KEY"):
        return "gemini-api-key"
    return "oauth-personal" if has_login((start.login or start.home / ".gemini") / CREDENTIALS) else None


def share_login(start: Start) -> None:
    """A logout deletes only this home's link to the credentials, and then marks no account as active."""
    if start.login and (read(start.login / ACCOUNTS) or {}).get("active", "") is None:
        with suppress(FileNotFoundError):
            if (start.login / ACCOUNTS).stat().st_mtime > (start.login / CREDENTIALS).stat().st_mtime:
                (start.login / CREDENTIALS).unlink()


def own_servers(start: Start) -> list[str]:
    return ["google"] if start.env.get("GOOGLE_GEMINI_BASE_URL") else []


def open_keyring(text: str) -> str:
    if text and (saved := json.loads(_decrypted(text)).get("gemini-cli-api-key", {}).get("default-api-key")):
        return json.dumps({"google": {"key": json.loads(saved).get("token", {}).get("accessToken")}})
    return ""


def close_keyring(text: str, entries: str) -> str:
    old, new = (json.loads(it)["google"]["key"].encode() for it in (open_keyring(text), entries))
    sealed = _cipher().encrypt(nonce := os.urandom(12), _decrypted(text).replace(old, new), None)
    return f"{nonce.hex()}:{sealed[-16:].hex()}:{sealed[:-16].hex()}"


def _decrypted(text: str) -> bytes:
    from cryptography.exceptions import InvalidTag

    try:
        nonce, tag, data = map(bytes.fromhex, text.split(":"))
        return _cipher().decrypt(nonce, data + tag, None)
    except (ValueError, KeyError, InvalidTag) as error:
        raise Unreadable("it cannot be decrypted") from error


@cache
def _cipher() -> "AESGCM":
    """With no keychain, Gemini encrypts its file by a key that any program here can make."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow, and few have such a file
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

    salt = f"{os.uname().nodename}-{pwd.getpwuid(os.geteuid()).pw_name}-gemini-cli"
    return AESGCM(Scrypt(salt.encode(), 32, 1 << 14, 8, 1).derive(b"gemini-cli-oauth"))


def request_parts(request: Json) -> Iterator[RequestPart]:
    yield "system prompt", request.get("systemInstruction")
    for group in request.get("tools", []):
        yield from ((f"tool {tool.get('name')}", tool) for tool in group.get("functionDeclarations", []))
    yield "messages", request.get("contents")
