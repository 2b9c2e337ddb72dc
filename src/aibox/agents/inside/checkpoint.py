"""Have the host take a checkpoint of the real folder, before an agent starts and around each of its turns."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.runtimes.inside import channel

TURN_HOOK = f"{inside.GUEST} agents.turn"

_AGENT = "AIBOX_AGENT"
_BLOCK = 2  # with this exit code of a hook, the agents refuse the prompt and show why


def pass_gate() -> bool:
    """For the shim, which loads while the host takes the run's checkpoint. False if the run is called off."""
    if not (gate := os.environ.pop(inside.GATE, "")):
        return True
    word = os.read(int(gate), len(inside.GO))
    if gate != "0":
        os.close(int(gate))
    return word == inside.GO


@contextmanager
def around(agent: str) -> Iterator[None]:
    """For the shim. The host has taken the checkpoint already if the agent is the run's own program."""
    state = os.environ.get(inside.CHECKPOINTS)
    if state is None:
        yield
        return
    number = 0 if state == inside.CHECKPOINT_TAKEN else os.getpid()
    os.environ |= {inside.CHECKPOINTS: str(number), _AGENT: agent}
    if number:
        try:
            _ask("start")
        except channel.NoChannel as error:
            raise AiboxError(
                "cannot take a checkpoint: no run of aibox is open for this sandbox",
                "No agent starts without one. Keep `aibox shell` open on the host, or use `aibox --detach`.",
            ) from error
    yield
    with suppress(AiboxError):
        if number and (line := _ask("end")):
            print(line, file=sys.stderr)


def before_turn(_: list[str]) -> int:
    """Run by the agents when a prompt is submitted."""
    sys.stdin.buffer.read()
    try:
        if _has_checkpoints():
            _ask("turn")
    except channel.NoChannel:
        return 0  # it has outlived its run, and stopping it halfway would not help
    except AiboxError as error:
        print(f"aibox: {error.message}\n{error.hint}", file=sys.stderr)
        return _BLOCK
    return 0


def after_turn(began: float) -> None:
    """What changes from now until the next prompt is likely the user's, so `aibox undo` asks about it."""
    with suppress(AiboxError):
        if _has_checkpoints():
            channel.ask_any("wait", **_who(), worked_ms=round(1000 * (time.time() - began)))


def _has_checkpoints() -> bool:
    return os.environ.get(inside.CHECKPOINTS, "").isdigit() and _AGENT in os.environ


def _ask(kind: str) -> object:
    return channel.ask_any("checkpoint", kind=kind, **_who())


def _who() -> dict[str, str | int]:
    return {"agent": os.environ[_AGENT], "number": int(os.environ[inside.CHECKPOINTS])}
