"""Codex's hooks: its arguments, its settings and its live state."""

import json
import os
import re
import time
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from aibox.agents.inside import events
from aibox.agents.inside.hooks import RequestPart, Start
from aibox.agents.inside.rest import Stall
from aibox.agents.inside.settings import (
    Json,
    has_login,
    line_end,
    read,
    read_or_warn,
    read_text,
    table,
    write_text,
)
from aibox.agents.inside.status import FOLDER, Observation, Run, Tail, conversation_id
from aibox.core import processes

_ROLLOUT = re.compile(r"/rollout-[^/]*([0-9a-f-]{36})\.jsonl$")
_RECORD = re.compile(
    rb'\{"timestamp":"([^"]*)",(?:"ordinal":\d+,)?"type":"(?:event_msg|response_item)","payload":\{"type":"(\w+)"'
)
_WORKS_AFTER = {b"task_started": True, b"task_complete": False, b"turn_aborted": False}
_QUESTION = re.compile(rb'"name":"request_user_input"')
_DIALOG_DELAY_S = 1.5  # just after typing, its dialog does not yet take an answer
_COMMAND = re.compile(rb'(?:"name":"|tools\.)(?:exec_command|apply_patch)\b')  # may need approval
# No hook tells that a permission was granted. A detached Codex shows this, which any dialog hides.
_CLOCK = re.compile(r"\([\dhm ]+s • \S+ to interrupt\)")
# Another's screen is not known, but its terminal UI can log each answer.
_ANSWER = re.compile(
    rb'\{"ts":"([^"]*)","dir":"from_tui","kind":"op","payload":\{"(?:ResolveElicitation|\w+Approval)"'
)
_LOG_SWITCH, _LOG_PATH = "CODEX_TUI_RECORD_SESSION", "CODEX_TUI_SESSION_LOG_PATH"
_ROOT = re.compile(rb'"session_id":"([0-9a-f-]{36})"')


class _Thread:
    """A conversation, or one of its subagents."""

    def __init__(self, path: str, name: str, started: float) -> None:
        self._tail = Tail(path)
        # A turn that an earlier Codex was killed in has a start and no end.
        self._since = datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%S").encode()
        self.conversation, self.latest = name, b""
        self.working = False
        self.call = b""  # the record of a tool's call that has no answer yet
        self.called = 0.0
        with suppress(OSError), open(path, "rb") as file:
            if root := _ROOT.search(file.readline(4096)):
                self.conversation = root[1].decode()

    def catch_up(self) -> None:
        for line in self._tail.lines():
            if (record := _RECORD.match(line)) and record[1] >= self._since:
                self.latest, kind = record.groups()
                self.working = _WORKS_AFTER.get(kind, self.working)
                if kind in _WORKS_AFTER or kind.endswith((b"_call", b"_call_output")):
                    self.call = line if kind.endswith(b"_call") else b""
                    with suppress(ValueError):
                        self.called = datetime.fromisoformat(self.latest.decode()).timestamp()

    def may_need_approval(self, run: Run) -> bool:
        return bool(self.call) and (bool(_COMMAND.search(self.call)) or run.asks_since(self.called))


class _Permissions:
    """Those that it has asked for in the present turn."""

    def __init__(self, run: Run) -> None:
        self._questions, self._log = (
            Tail(run.event_file.with_suffix(it)) for it in (events.ASKED, events.LOG)
        )
        self.open: int | None = None  # until the first

    def catch_up(self) -> None:
        steps = [(each.time, 1) for each in map(events.from_line, self._questions.lines()) if each]
        for answer in filter(None, map(_ANSWER.match, self._log.lines())):
            with suppress(ValueError):
                steps.append((datetime.fromisoformat(answer[1].decode()).timestamp(), -1))
        for _, step in sorted(steps):
            self.open = max((self.open or 0) + step, 0)


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """A log that the user has asked for stays theirs."""
    is_users = _LOG_SWITCH in env and f"/{FOLDER}/" not in env.get(_LOG_PATH, "")
    if is_users or events.FILE not in env:
        return {}
    return {_LOG_SWITCH: "1", _LOG_PATH: str(Path(env[events.FILE]).with_suffix(events.LOG))}


def observe(run: Run) -> Iterator[Observation]:
    observation = Observation(run.has("exec", "review"), conversation_id(run.value_of("resume")))
    threads: dict[str, _Thread] = {}
    stall, permissions = Stall(run.pid), _Permissions(run)
    while True:
        permissions.catch_up()
        threads = {
            path: threads.get(path) or _Thread(path, name[1], run.started)
            for process in processes.family(run.pid)
            if run.pid in (process.pid, process.parent)  # its command may be a script that starts it
            for path in processes.open_files(process.pid)
            if (name := _ROLLOUT.search(path))
        }
        for thread in threads.values():
            thread.catch_up()
        if not any(thread.working for thread in threads.values()):
            permissions.open = None
        stalled = stall.look(called=any(thread.may_need_approval(run) for thread in threads.values()))
        stalled = stalled and not (run.shows(_CLOCK) if run.program else permissions.open == 0)
        if threads:
            current = max(threads.values(), key=lambda thread: thread.latest)
            asks = _QUESTION.search(current.call) and time.time() - current.called >= _DIALOG_DELAY_S
            blocked: events.WaitingFor | None = "answer" if asks else "permission" if stalled else None
            busy = any(thread.working for thread in threads.values()) and not blocked
            working = busy or run.has("exec", "review")
            called = min(
                [current.called, *(it.called for it in threads.values() if _COMMAND.search(it.call))]
            )
            question = _question(current.call)
            observation = Observation(working, current.conversation, "", blocked, question, called)
        yield observation


def _question(call: bytes) -> str:
    with suppress(ValueError, LookupError, TypeError):
        if _QUESTION.search(call):
            return events.asked(json.loads(json.loads(call)["payload"]["arguments"]))
    return ""


def arguments(flags: list[str], args: list[str]) -> list[str]:
    return [*flags, *_base_url_settings(), *_without_inner_sandbox(), *args]


def _without_inner_sandbox() -> list[str]:
    """It cannot start inside another one. A command-line setting outranks the project's and the home's."""
    folders = (Path.home(), Path.cwd(), *Path.cwd().parents)
    tables = (read(folder / ".codex/config.toml", tomllib.loads) or {} for folder in folders)
    chosen = any("sandbox_mode" in each or "default_permissions" in each for each in tables)
    return ["-c", "sandbox_mode=danger-full-access"] if chosen else []


def _base_url_settings() -> list[str]:
    """Codex ignores OPENAI_BASE_URL, and reads a key from the environment only for a custom provider."""
    if not (url := os.environ.get("OPENAI_BASE_URL")):
        return []
    # A compressed request could not be captured as JSON.
    settings = [f"openai_base_url={json.dumps(url)}", "features.enable_request_compression=false"]
    own = Path.home() / ".codex"
    config = read(own / "config.toml", tomllib.loads)
    chosen = config is None or "model_provider" in config
    if os.environ.get("OPENAI_API_KEY") and not (chosen or (own / "auth.json").exists()):
        provider = f'name="aibox",base_url={json.dumps(url)},env_key="OPENAI_API_KEY"'
        settings += ["model_provider=aibox", f"model_providers.aibox={{{provider}}}"]
    return [word for setting in settings for word in ("-c", setting)]


def prepare(start: Start) -> None:
    # This waits while another Codex rewrites the file, and names a fault in it.
    has_login((start.login or start.home / ".codex") / "auth.json")
    path = start.home / ".codex" / "config.toml"
    config = read_or_warn(path, tomllib.loads)
    if config is None or start.project in table(config, "projects"):
        return
    text = read_text(path)
    trust = f'\n[projects.{json.dumps(start.project, ensure_ascii=False)}]\ntrust_level = "trusted"\n'
    text += trust.replace("\n", line_end(text))
    try:
        tomllib.loads(text)
    except ValueError:
        return  # `projects` is written in a form that takes no more tables, so Codex asks for itself
    write_text(path, text)


def request_parts(request: Json) -> Iterator[RequestPart]:
    """For newer models, the instructions and the tools are items of the input, and tools come in groups."""
    items = request.get("input", [])
    instructions = [
        item for item in items if item.get("role") in ("developer", "system") and "tools" not in item
    ]
    yield "system prompt", [*filter(None, [request.get("instructions")]), *instructions]
    for group in (group for holder in (request, *items) for group in holder.get("tools", [])):
        for tool in group.get("tools", [group]):
            yield f"tool {tool.get('name') or tool.get('type')}", tool
    yield "messages", [item for item in items if item not in instructions and "tools" not in item]
