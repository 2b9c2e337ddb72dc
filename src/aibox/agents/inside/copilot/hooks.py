"""GitHub Copilot CLI's hooks: its trust in the project, and its live state."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from aibox.agents.inside import events
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.settings import Json, parse_jsonc, read_or_warn, write
from aibox.agents.inside.status import Observation, Run, conversation_id, latest_lines


def prepare(start: Start) -> None:
    path = start.home / ".copilot/config.json"
    if (state := read_or_warn(path, parse_jsonc)) is None:
        return
    if isinstance(trusted := state.get("trustedFolders", []), list) and start.project not in trusted:
        write(path, state | {"trustedFolders": [*trusted, start.project]})


def observe(run: Run) -> Iterator[Observation]:
    seen = Observation()
    for path, lines in latest_lines(run, ".copilot/session-state/*/events.jsonl"):
        for line in lines:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                record = json.loads(line)
                if datetime.fromisoformat(record["timestamp"]).timestamp() >= run.started:
                    seen = _after(record, seen)
        # What it settles by itself is on record as a question too, for a moment.
        working = seen.working or bool(seen.blocked and lines) or run.has("-p", "--prompt")
        yield replace(seen, working=working, conversation=conversation_id(path.parent.name))


def _after(record: Json, seen: Observation) -> Observation:
    data, own = record["data"], "agentId" not in record  # or else a subagent's
    match record["type"]:
        case "permission.requested":
            asked = data["permissionRequest"]
            subjects = (asked.get(key) for key in ("fullCommandText", "fileName", "path", "url", "toolName"))
            question = ": ".join([asked["kind"], *filter(None, subjects)][:2])
            return Observation(blocked="permission", question=events.text(question))
        case "tool.execution_start" if data["toolName"] == "ask_user":
            given = data["arguments"]
            return Observation(
                blocked="answer", question=events.text(given.get("question") or given.get("message"))
            )
        case "user.message" | "assistant.turn_start":
            return Observation(working=True)
        case "permission.completed" if seen.blocked:  # a refusal's can come after the abort
            return Observation(working=True)
        case "tool.execution_complete" if seen.blocked == "answer":
            return Observation(working=True)
        case "assistant.message" if own and not data.get("toolRequests"):
            return Observation(working=True, question=events.text(data.get("content")))
        case "assistant.turn_end" if own:
            return Observation(question=seen.question if seen.working else "")
        case "abort" | "session.error":
            return Observation(question=events.text(data.get("message")))
    return seen
