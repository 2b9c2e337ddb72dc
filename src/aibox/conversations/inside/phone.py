"""Inside a sandbox: Claude with Remote Control, which puts a conversation on claude.ai and the phone."""

import fcntl
import json
import os
import uuid
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aibox.agents.inside import claude, status
from aibox.agents.inside.status import Live
from aibox.conversations.inside import model
from aibox.conversations.inside.library import link
from aibox.conversations.inside.model import Conversation
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.detached.inside import control, records
from aibox.detached.inside.control import WAIT_TIMEOUT_S, wait

AGENT = claude.AGENT
OVERVIEW = "https://claude.ai/code"
_LOCK = Path(inside.HOME, ".aibox/phone.lock")
_FLAG = "--remote-control"


@dataclass(frozen=True)
class Call:
    """A live conversation, and how far it is on its way to the phone."""

    id: str
    program: str | None
    wanted: bool  # whether its agent was started with Remote Control
    link: str | None = None
    obstacle: str = ""  # why there is no link


def suits(conversation: Conversation) -> bool:
    return conversation.resumable and conversation.agent == AGENT.name


def require_suits(conversation: Conversation) -> None:
    if not conversation.resumable:
        raise AiboxError(
            f"no sandbox can resume that conversation, whose origin is {conversation.origin}",
            "It can only be read, with `aibox sessions export`.",
        )
    if not suits(conversation):
        raise AiboxError(
            f"only {AGENT.title} has Remote Control, and that conversation is {conversation.agent}'s",
            f"To resume it in a terminal: {model.shell_line(conversation, [])}",
        )


def excuse(call: Call) -> tuple[str, str]:
    """The message and the hint for a call with no link."""
    if not call.wanted:
        return "that conversation is active, without Remote Control", "Type /remote-control in it."
    reach = f"It runs on as an ordinary session, which `aibox attach {call.program}` joins."
    return (
        f"{AGENT.title} did not connect to claude.ai, so there is no link",
        f"{call.obstacle}\n{reach}".strip(),
    )


def command(conversation: str, *, new: bool) -> list[str]:
    return [AGENT.name, *(["--session-id"] if new else AGENT.resume), conversation, _FLAG]


def find(conversation: str) -> Call | None:
    """None if it is not live. An agent counts from its start, so that a twin starts no second one."""
    live, posted = _live(conversation), {each.program for each in status.read() if each.conversation}
    for program in records.programs():
        starting = program.id not in posted and conversation in program.argv
        named = program.id == live.program if live else starting
        if program.running and named and _FLAG in program.argv:
            return Call(conversation, program.id, True, link(live) if live else None, _obstacle())
    return Call(conversation, live.program, False, link(live)) if live else None


def start(conversation: str | None, tag: str = "") -> tuple[Call, bool]:
    """Resume a conversation, or begin one. Also says whether it did: one that is live is left as it is."""
    name = conversation or str(uuid.uuid4())
    _LOCK.parent.mkdir(exist_ok=True)
    with open(_LOCK, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if call := find(name):
            return call, False
        program = control.start(command(name, new=not conversation), tag)
        wait(lambda: _running(program) and _live(name))
        return Call(name, program, True, None, _obstacle()), True


def connected(call: Call) -> Call:
    """Wait for the link. Where Claude cannot connect it says nothing, and runs as an ordinary session."""

    def look() -> str | None:
        return link(live) if _running(call.program) and (live := _live(call.id)) else None

    if call.link or not call.wanted:
        return call
    wait(look, 6 if call.obstacle else WAIT_TIMEOUT_S)
    return replace(call, link=look())


def stop(conversation: str) -> None:
    """End every agent that has a conversation open, whether detached or in someone's terminal."""
    for live in status.read():
        if live.conversation == conversation and live.program:
            control.stop(live.program)
        elif live.conversation == conversation:
            status.stop(live)
    if not wait(lambda: not _live(conversation)):
        raise AiboxError("its agent does not end", "`aibox stop` ends everything in its sandbox.")


def _live(conversation: str) -> Live | None:
    return next((live for live in status.read() if live.conversation == conversation), None)


def _running(program: str | None) -> bool:
    """True, or else an error with its last words."""
    if program and not control.recorded(program).program.running:
        raise AiboxError(f"{AGENT.title} ended as it started", control.screen(program).strip()[-1000:])
    return True


def _obstacle() -> str:
    if os.environ.get("ANTHROPIC_BASE_URL"):
        return "Remote Control does not work with ANTHROPIC_BASE_URL set."
    folder = os.environ.get(AGENT.login_variable or "") or Path.home() / ".claude"
    if not os.path.exists(f"{folder}/.credentials.json"):
        return "Remote Control needs a claude.ai login: type /login in Claude."
    return ""


def main(args: list[str]) -> int:
    """The host's errands. Each prints the conversation's Call, or null."""
    call = None
    match args:
        case ["find", name]:
            call = find(name)
        case ["await", name, program]:
            call = connected(Call(name, program, True, None, _obstacle()))
        case ["stop", name]:
            stop(name)
    print(json.dumps(call and asdict(call)))
    return 0
