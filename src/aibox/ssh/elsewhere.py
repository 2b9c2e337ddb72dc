"""Tell someone who left out `--runtime` or `--context` where their sandboxes are.

Each sandbox's SSH host name records its machine, so no other engine or cluster is asked.
"""

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.core.text import listed, one_line
from aibox.runtimes.protocol import Runtime
from aibox.ssh.hosts import sandbox_of
from aibox.ssh.registry import HostRegistry


def hints(
    context: Context, wanted: Callable[[Sandbox], bool] = lambda _: True, asked: Sequence[Runtime] = ()
) -> Iterator[str]:
    """A line for each other machine. `asked` are the runtimes that the command has seen, if more than one."""
    here = {runtime.machine.address for runtime in asked or [context.runtime] if runtime.machine}
    places: dict[tuple[str, str, str], list[Sandbox]] = {}
    for entry in HostRegistry(context.folders.ssh).entries().values():
        if entry.address not in here and wanted(sandbox := sandbox_of(entry)):
            places.setdefault((entry.runtime, entry.context, entry.address), []).append(sandbox)
    for (runtime, name, address), sandboxes in places.items():
        sandboxes.sort(key=lambda one: not is_of_project(context, one))
        options = shlex.join(["--runtime", runtime, *(["--context", name] if name else [])])
        names = listed([one.name for one in sandboxes], 3)
        yield one_line(f"For {names}, at {address}, use: aibox {options} ...")


def say(
    context: Context, wanted: Callable[[Sandbox], bool] = lambda _: True, asked: Sequence[Runtime] = ()
) -> None:
    for hint in hints(context, wanted, asked):
        context.ui.say(hint)


def is_of_project(context: Context, sandbox: Sandbox) -> bool:
    with suppress(AiboxError):  # the current folder is gone
        return sandbox.project == context.project
    return False
