"""What an agent waits for, as its own hooks tell it. The hook leaves that for the shim's `Publisher`."""

import json
import os
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from aibox.core import inside, presence

HOOK = f"{inside.GUEST} agents.event"
FILE = "AIBOX_EVENT_FILE"  # the variable that says where
WaitingFor = Literal["prompt", "permission", "answer"]

ASKED = ".asked"  # the suffix of the file beside it, with a line for each question of the run
LOG = ".log"  # and of one that the agent itself writes, where no hook tells of an answer
SEVERAL = "One of these, as its screen shows:"

_MAX_QUESTION = 1000


@dataclass(frozen=True)
class Event:
    waiting_for: WaitingFor
    question: str  # after a turn, the agent's last words
    time: float = 0


IDLE = Event("prompt", "")  # no turn is under way, and nothing says why


def main(_: list[str]) -> int:
    """Run by the agents. It prints nothing and never fails, since either would steer them."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        said, path = json.load(sys.stdin.buffer), Path(os.environ[FILE])
        if event := from_hook(said):
            line = json.dumps(asdict(event) | {"time": time.time()})
            if event.waiting_for != "prompt":
                with path.with_suffix(ASKED).open("ab", buffering=0) as log:
                    log.write(f"{line}\n".encode())
            part = path.with_suffix(f".{os.getpid()}")
            part.write_text(line)
            part.rename(path)
        elif said["hook_event_name"] == "Answered":
            path.unlink()
    return 0


def from_hook(said: dict[str, Any]) -> Event | None:
    """Claude Code, Codex and Gemini CLI share most of this format, and aibox's plugins use it."""
    match said:
        case {"hook_event_name": "Stop" | "AfterAgent"}:
            return Event("prompt", text(said.get("last_assistant_message") or said.get("prompt_response")))
        case {"hook_event_name": "PermissionRequest", "tool_name": tool, "tool_input": dict(given)}:
            if question := asked(given):
                return Event("answer", question)
            if tool == "ExitPlanMode":
                return _plan(given.get("plan"))
            return Event("permission", wanted(tool, given))
        case {"notification_type": "ToolPermission", "details": dict(details)}:
            if details.get("type") == "ask_user":
                return Event("answer", asked(details))
            if details.get("type") == "exit_plan_mode":
                return _plan(details.get("planPath"))
            subjects = (details.get(key) for key in ("command", "filePath", "toolName", "prompt"))
            subject = text(next(filter(None, subjects), said.get("message")))
            return Event("permission", text(f"Edit: {subject}") if "filePath" in details else subject)
        case {"hook_event_name": "Elicitation"}:
            return Event("answer", text(said.get("message")))
    return None


def _plan(plan: object) -> Event:
    """Not a permission: each way to agree also chooses how much the agent may do from then on."""
    return Event("answer", text(f"Go ahead with this plan?\n{text(plan)}"))


def wanted(tool: object, arguments: dict[str, Any]) -> str:
    """What a call of a tool would do, such as "Bash: make"."""
    subjects = (arguments.get(key) for key in ("command", "file_path", "url"))
    return text(": ".join(map(str, [tool, *filter(None, subjects)][:2])))


def asked(arguments: object) -> str:
    """The questions in a call of an agent's tool for asking the user."""
    match arguments:
        case {"questions": list(questions)}:
            return text("\n".join(text(one.get("question")) for one in questions if isinstance(one, dict)))
    return ""


def one_of(questions: list[Event]) -> Event:
    """An agent shows its open questions one at a time, and no hook tells which. So all are named."""
    if len(questions) == 1:
        return questions[0]
    room = max((_MAX_QUESTION - len(SEVERAL)) // len(questions) - 3, 40)
    named = "\n• ".join([SEVERAL, *(text(each.question, room) for each in questions)])
    kinds = {each.waiting_for for each in questions}
    return Event("answer" if "answer" in kinds else "permission", text(named), questions[-1].time)


def read(path: Path) -> Event | None:
    return _parse(presence.read_record(path.parent, path.name))


def from_line(line: bytes) -> Event | None:
    with suppress(ValueError, AttributeError, RecursionError):
        return _parse(json.loads(line))
    return None


def _parse(record: dict[str, Any]) -> Event | None:
    if not (kind := waiting_for(record.get("waiting_for"))):
        return None
    return Event(kind, text(record.get("question")), presence.number(record.get("time")))


def waiting_for(value: object) -> WaitingFor | None:
    return next((kind for kind in get_args(WaitingFor) if kind == value), None)


def text(value: object, length: int = _MAX_QUESTION) -> str:
    """A cut is marked, so that nobody allows a command of which they saw only the start."""
    whole = presence.text(value).strip()
    return whole if len(whole) <= length else whole[: length - 1] + "…"
