"""The host's ways to the gateway and to its records."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from aibox.core.errors import AiboxError
from aibox.core.sockets import join_stdio
from aibox.store import layout
from aibox.store.inside.job import Job

STORE = "/store"  # where the gateway has its slices
SOCKET = f"{layout.GATEWAY_PRIVATE}/control"
KEY_VARIABLE = "AIBOX_GATEWAY_KEY"
START_TIMEOUT_S = 30


@contextmanager
def shortened(path: Path) -> Iterator[str]:
    """A socket's path, in the 108 bytes that one may have."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def listen(path: Path, mode: int) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    path.unlink(missing_ok=True)
    with shortened(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(1024)
    return listener


def connect(store: Path) -> socket.socket:
    """A gateway that has just started needs a moment to listen."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while time.monotonic() < deadline:
        connection = socket.socket(socket.AF_UNIX)
        with suppress(OSError), shortened(store / SOCKET) as address:
            connection.connect(address)
            return connection
        connection.close()
        time.sleep(0.01)
    raise AiboxError("the gateway does not answer")


def main(args: list[str]) -> int:
    """`aibox-guest gateway.control [STORE]` joins stdin and stdout to the control socket."""
    join_stdio(connect(Path(args[0] if args else STORE)))
    return 0


def forget(job: Job, sandbox: str) -> None:
    """A job. The gateway lets go of its own copy at its next grant."""
    (job.root / layout.gateway_records(sandbox) / layout.GATEWAY_GRANT).unlink(missing_ok=True)


def read_log(job: Job, sandbox: str, seen: dict[str, int]) -> tuple[list[str], dict[str, int]]:
    """A job: the lines that are new, and `seen` for the next call, which has each file's length by inode."""
    lines: list[str] = []
    now = {}
    for name in layout.GATEWAY_LOGS:
        with (
            suppress(FileNotFoundError),
            open(job.root / layout.gateway_records(sandbox) / name, "rb") as file,
        ):
            start = file.seek(seen.get(inode := str(os.fstat(file.fileno()).st_ino), 0))
            whole, newline, _ = file.read().rpartition(b"\n")
            lines += whole.decode(errors="replace").splitlines()
            now[inode] = start + len(whole + newline)
    return lines, now
