"""Drive a detached program, but hold the first text back from an agent that is starting, and drops keys."""

import os
import time

from aibox.core import inside
from aibox.detached.inside import control, records
from aibox.detached.inside.records import Program

_TIMEOUT_S = 120


def main(args: list[str]) -> int:
    if args[0] == "send":
        control.wait(lambda: not (it := records.read(args[1])) or _takes_keys(it.program), _TIMEOUT_S)
    return control.main(args)


def _takes_keys(program: Program) -> bool:
    is_new = program.running and not program.typed and time.time() - program.started < _TIMEOUT_S
    if not (is_new and os.path.isdir(f"{inside.AGENTS}/{''.join(program.argv[:1])}")):
        return True
    from aibox.agents.inside import attention, status  # not for later texts

    if agent := next((it for it in status.read() if it.program == program.id), None):
        return agent.state == "working" or attention.has_settled(agent, program, time.time())
    return bool(program.drawn)  # one of its subcommands
