"""Talk to a gateway's main program. Keys travel on this stream alone, which the engine does not record."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import BinaryIO

from aibox.core.errors import AiboxError, Gone
from aibox.guest.gateway import CONTROL
from aibox.runtimes.docker.engine import Engine, Json
from aibox.runtimes.docker.execute import Exec, Target

# A gateway that has just started needs a moment to make its socket.
_CONNECT = ["socat", "-t60", "STDIO,shut-close", f"UNIX-CONNECT:{CONTROL},retry=6000,interval=0.01"]


class Line:
    """One conversation. It opens with a request, which the gateway answers with `done` or `error`."""

    def __init__(self, says: BinaryIO, hears: BinaryIO) -> None:
        self._says, self._hears = says, hears

    def ask(self, request: Json) -> None:
        with suppress(BrokenPipeError):
            self._says.write(json.dumps(request, default=asdict).encode() + b"\n")
        reply, _ = next(self.messages(), ({}, b""))
        if "error" in reply:
            raise AiboxError(reply["error"], "Nothing was run. Change that variable, then try again.")
        if "done" not in reply:
            raise Gone("the gateway has stopped", "The network stays shut. Run the command again.")

    def messages(self) -> Iterator[tuple[Json, bytes]]:
        """Each with the bytes that follow it, until the gateway hangs up."""
        with suppress(ValueError):  # cut off
            for line in self._hears:
                size = (message := json.loads(line)).get("size", 0)
                if len(body := self._hears.read(size)) == size:
                    yield message, body

    def finish(self) -> None:
        self._says.close()


@contextmanager
def call(engine: Engine, container: str) -> Iterator[Line]:
    errand = Exec(Target(engine.endpoint.socket, engine.endpoint.context, container, "", "/"), _CONNECT, {})
    errand.start()
    (stdin, says), (hears, stdout) = os.pipe(), os.pipe()

    def carry() -> None:
        with open(stdin), open(stdout, "w"), open(os.devnull, "w") as nowhere, suppress(OSError, AiboxError):
            errand.carry(stdin, stdout, nowhere.fileno())
            errand.wait()

    threading.Thread(target=carry, daemon=True).start()
    with open(says, "wb", buffering=0) as saying, open(hears, "rb") as hearing:
        yield Line(saying, hearing)
