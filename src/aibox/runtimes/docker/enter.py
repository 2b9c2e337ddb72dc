"""Run a program in a container."""

import os
from collections.abc import Callable

from aibox.core import inside
from aibox.core.errors import KILLED
from aibox.runtimes import foreground
from aibox.runtimes.docker.execute import Exec, Target
from aibox.runtimes.entry import Filters, Gate, Streams

# The engine ends this loop if the entrypoint fails.
_ANNOUNCE = rf'until [ -e {inside.RUN}/ready ]; do sleep 0.005; done; printf "\0"; exec "$@"'
_OUT_OF_MEMORY = (
    b"warning: the program was killed, and this sandbox has run out of memory. "
    b"Raise the `memory` setting, or give Docker more.\n"
)


def run(
    entrance: tuple[str, ...],
    argv: list[str],
    env: dict[str, str],
    streams: Streams | None,
    started: Callable[[], None],
    filters: Filters,
    gate: Gate,
) -> int:
    target = Target(*entrance)
    argv = ["/bin/sh", "-c", _ANNOUNCE, "sh", inside.ENTER, *_encodable(argv)]
    if streams is None:
        if gate:
            env, gate = env | {inside.GATE: "0"}, [target.require_sidecars, *gate]
        code = foreground.run(target, argv, env, started, filters, gate)
        if code == KILLED and target.ran_out_of_memory():
            os.write(2, _OUT_OF_MEMORY)
        return code
    command = Exec(target, argv, env)
    command.start()
    command.await_announcement()
    command.carry(*streams)
    return command.wait()


def _encodable(argv: list[str]) -> list[str]:
    """The engine's JSON cannot carry bytes that are not UTF-8, so such a command line goes in hex."""
    try:
        "".join(argv).encode()
    except UnicodeEncodeError:
        return [inside.GUEST, "unhex", *(os.fsencode(word).hex() for word in argv)]
    return argv
