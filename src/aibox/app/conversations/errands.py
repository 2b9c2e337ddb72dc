"""Have a sandbox do something with its own conversations."""

import os
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from aibox.core import inside
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.core.variables import for_run
from aibox.host.launch_cache import LaunchCache
from aibox.runtimes import entry
from aibox.runtimes.entry import Entrance

R = TypeVar("R")


def variables(ticket: LaunchCache, options: Options) -> dict[str, str]:
    """Those of any run, for an errand that goes by them."""
    return for_run(ticket.env, ticket.prefixes, dict(os.environ), options)


def ask(entrance: Entrance, words: list[str], answer: TypeAdapter[R], env: dict[str, str] | None = None) -> R:
    """Run a guest module, which prints JSON. A sandbox can forge it, so `answer` checks what matters."""
    code, output, errors = entry.call(entrance, [inside.GUEST, *words], env)
    if code:
        said = errors[-2000:].decode(errors="replace").strip().removeprefix("error: ")
        message, _, hint = said.partition("\n")
        raise AiboxError(message or f"the sandbox ended the work early (exit code {code})", hint)
    try:
        return answer.validate_json(output)
    except ValidationError as error:
        raise AiboxError("the sandbox's answer makes no sense", "`aibox rm` makes it anew.") from error
