"""The machines that Docker contexts name."""

import os.path
import subprocess
from contextlib import suppress

from aibox.core.errors import AiboxError
from aibox.runtimes.docker import endpoint
from aibox.runtimes.docker.failures import no_client

PATIENCE = 6  # seconds


def contexts() -> list[str]:
    """One for each address, the current one first."""
    names = endpoint.contexts()
    with suppress(AiboxError):  # the current one may have been deleted
        names.insert(0, endpoint.resolve(None).context or "default")
    by_address: dict[str, str] = {}
    for name in names:
        with suppress(AiboxError):  # one with no Docker endpoint
            at = endpoint.resolve(name)
            # `default` is always listed, even on a machine that has never had an engine there.
            if at.host != endpoint.DEFAULT_HOST or os.path.exists(at.socket) or set(names) == {"default"}:
                by_address.setdefault(at.machine.address, name)
    return list(by_address.values())


def identify(context: str) -> str:
    """The id of a context's engine. A process asks, since one that gets no answer can be ended."""
    argv = [*endpoint.resolve(context).client, "info", "--format={{.ID}}"]
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=PATIENCE
        )
    except FileNotFoundError as error:
        raise no_client() from error
    except subprocess.TimeoutExpired as error:
        raise AiboxError(f"no answer within {PATIENCE} s") from error
    if not (engine := done.stdout.strip()):
        raise AiboxError(" ".join(done.stderr.split()) or "no answer")
    return engine
