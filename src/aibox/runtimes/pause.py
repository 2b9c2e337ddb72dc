"""The host's side of inside/pause.py. Whatever ends this process lets the programs go."""

import subprocess
from contextlib import suppress
from select import select

from aibox.core.errors import AiboxError
from aibox.core.names import Sandbox
from aibox.runtimes.protocol import Runtime

_TIMEOUT_S = 60


class Holder:
    """Holds the programs of one sandbox at a time."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._process: subprocess.Popen[bytes] | None = None

    def hold(self, sandbox: Sandbox) -> None:
        if not (command := self._runtime.hold_command(sandbox)):
            return
        pipe = subprocess.PIPE
        self._process = process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0, start_new_session=True
        )
        assert process.stdout
        said = process.stdout.read(4096) if select([process.stdout], [], [], _TIMEOUT_S)[0] else b""
        if said != b"held\n":
            self.release()
            if self._runtime.hold_command(sandbox):  # else it has stopped just now
                raise AiboxError(
                    f"cannot hold the programs of {sandbox.name} still",
                    f"Nothing was saved. Run `aibox stop` in {sandbox.project.path}, then try again.",
                    log=said.decode(errors="replace"),
                )

    def release(self) -> bool:
        """Returns whether none of them ran in between."""
        process, self._process = self._process, None
        if process is None:
            return True
        assert process.stdin
        with process, suppress(subprocess.TimeoutExpired):
            try:
                process.stdin.close()
                return process.wait(_TIMEOUT_S) == 0
            finally:
                process.kill()
        return False
