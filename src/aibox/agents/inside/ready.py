"""Drive a detached program, but hold the first text back from an agent that is starting, and drops keys."""

import json
import time
from pathlib import Path

from aibox.core import inside
from aibox.core.arguments import AGENT_NAMES
from aibox.detached.inside import control, records
from aibox.detached.inside.records import Program

_OWN_AGENTS = Path(inside.RUN, "bin")  # a link for each, from aibox-save-agents
_TIMEOUT_S = 600
_UNPUBLISHED_S = 120  # on a full disk an agent runs with no status


def main(args: list[str]) -> int:
    verb, name = args
    if verb == "send" and not control.wait(
        lambda: not (it := records.read(name)) or _takes_keys(it.program), _TIMEOUT_S
    ):
        hint = f"Nothing was typed. `aibox peek {name}` shows its screen."
        print(json.dumps([f"{name} is still starting, after {_TIMEOUT_S // 60} minutes", hint]))
        return 1
    return control.main(args)


def _takes_keys(program: Program) -> bool:
    name = "".join(program.argv[:1])
    if program.typed or not program.running or not (name in AGENT_NAMES or name in _users_own()):
        return True
    from aibox.agents.inside import attention, status  # not for later texts

    if agent := next((it for it in status.read() if it.program == program.id), None):
        if name not in AGENT_NAMES:  # only its screen is known, on which starting looks like working
            return agent.rested != 0
        has_started = agent.state == "working" or agent.rested != 0
        return has_started or attention.has_settled(agent, program, time.time())
    return time.time() - program.started > _UNPUBLISHED_S


def _users_own() -> list[str]:
    return [it.name for it in _OWN_AGENTS.glob("*") if it.is_symlink()]  # `sudo` is there too
