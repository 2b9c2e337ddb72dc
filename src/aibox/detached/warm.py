"""`peek ID` and `send ID TEXT`, by the way into that sandbox which the last of them found.

Scripts repeat these, so like a warm launch they import nothing slow. All but the usual outcome is left to
command.py.
"""

import json
import sys
import time

from aibox.core import inside
from aibox.core.arguments import Invocation, Options
from aibox.core.errors import AiboxError, Gone
from aibox.core.text import harmless
from aibox.host import launch_cache
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance

CONTROL = [inside.GUEST, "background.control"]
_MAX_PROGRAMS = 20  # in one sandbox


def remember(options: Options, name: str, entrance: Entrance) -> None:
    record = _record(options, name)
    recent = [*launch_cache.recall(*record).items()][-_MAX_PROGRAMS:]
    launch_cache.remember(*record, dict(recent) | {name: entrance}, [], time.time_ns())


def run(invocation: Invocation) -> bool:
    """Returns whether the command is done."""
    options = invocation.options
    match invocation.command, invocation.args:
        case "peek", [name]:
            verb, text = "look", ""
        case "send", [name, text] if not text.startswith("-"):
            verb = "send"
        case _:
            return False
    entrance = launch_cache.recall(*_record(options, name)).get(name)
    if not entrance or options.help or options.version or invocation.misplaced:
        return False
    try:
        typed = text.encode(errors="surrogateescape")
        code, answer, log = entry.call(entrance, [*CONTROL, verb, name], feed=typed)
    except Gone:
        return False
    match verb, code, _parse(answer):
        case "look", 0, {"program": {"exit_code": None}, "screen": str(screen)}:
            sys.stdout.buffer.write(harmless(screen).encode(sys.stdout.encoding, "backslashreplace"))
            sys.stdout.flush()
        case "look", _, _:
            return False
        case "send", 1, [str(message), str(hint)]:
            raise AiboxError(message, hint)
        case "send", _, reply if not isinstance(reply, dict):
            raise no_answer(name, log)  # the text may have been typed, so it is not sent again
    return True


def no_answer(name: str, log: bytes) -> AiboxError:
    return AiboxError(
        f"the sandbox of {name} gave no usable answer",
        "Try again. If that fails too, `aibox stop` stops the sandbox.",
        log=log[-2000:].decode(errors="replace"),
    )


def _record(options: Options, name: str) -> tuple[str, object]:
    """One for each sandbox, whose id a program's starts with."""
    sandbox = name.rpartition("-")[0].replace("/", "")
    return f"{sandbox}.entrance", (options.runtime, options.context, launch_cache.steering_key())


def _parse(answer: bytes) -> object:
    try:
        return json.loads(answer)
    except (ValueError, RecursionError):
        return None
