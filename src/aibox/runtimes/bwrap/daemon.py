"""A process on the host that serves sandboxes, ends with them, and answers questions on a Unix socket.

Each has a folder, which no sandbox sees. Its settings reach it on stdin.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.processes import Process
from aibox.core.sockets import allow_most_files
from aibox.runtimes.bwrap.sidecar_client import ERRORS, SidecarClient, socket_in

Settings = dict[str, Any]

TICK_S = 0.1
_RECORD, _READY = "process.json", b"ready\n"
STOP_TIMEOUT_S = 10


def find(folder: Path, version: object = None) -> SidecarClient | None:
    """With a `version`, only one that was started for it, and has got as far as to answer."""
    with suppress(OSError, ValueError):
        pid, birth, digest = json.loads((folder / _RECORD).read_bytes())
        found = SidecarClient(str(folder), str(pid), birth)
        if found.running() and (version is None or (digest == _digest(version) and found.listens())):
            return found
    return None


def start(
    folder: Path, module: str, settings: Settings, version: object, *, what: str, fix: str
) -> SidecarClient:
    """It takes the place of any that runs."""
    stop(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder / ERRORS, "wb") as errors:
        child = subprocess.Popen(
            [sys.executable, "-I", "-m", module, str(folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd="/",
            env={},
            start_new_session=True,
        )
    assert child.stdin and child.stdout
    with suppress(OSError), child.stdin:
        # Recorded first. If this process is killed before that, the daemon gets no settings, and ends.
        write_whole(
            folder / _RECORD, json.dumps([child.pid, Process(child.pid).birth, _digest(version)]).encode()
        )
        child.stdin.write(json.dumps(settings).encode())
    with child.stdout:
        if child.stdout.readline() == _READY and (running := find(folder)):
            return running
    stop(folder)
    raise AiboxError(
        f"{what} did not start",
        f"Nothing was run. {fix}",
        log=(folder / ERRORS).read_text(errors="replace"),
    )


def stop(folder: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if running := find(folder):
            with suppress(ProcessLookupError):
                os.kill(running.pid, number)
            deadline = time.monotonic() + STOP_TIMEOUT_S
            while running.running() and time.monotonic() < deadline:
                time.sleep(0.002)


def _digest(version: object) -> str:
    import hashlib  # it loads OpenSSL, which a daemon would keep in memory

    return hashlib.sha256(repr(version).encode()).hexdigest()


def run(main: Callable[[Path, Settings], None]) -> None:
    """In the daemon: call `main` with its folder and its settings."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    allow_most_files()
    try:
        main(Path(sys.argv[1]), json.load(sys.stdin))
    except OSError as error:
        sys.exit(str(error))


def serve(folder: Path, answer: Callable[[bytes], bytes]) -> None:
    """In the daemon: say that it is ready, and from now on answer each question in a thread."""

    def reply(asker: socket.socket) -> None:
        with suppress(OSError), asker, asker.makefile("rb") as lines:
            if question := lines.readline():
                asker.sendall(answer(question.rstrip(b"\n")) + b"\n")

    def accept() -> None:
        while True:
            try:
                threading.Thread(target=reply, args=(listener.accept()[0],), daemon=True).start()
            except OSError:  # out of files
                time.sleep(TICK_S)

    listener, path = socket.socket(socket.AF_UNIX), socket_in(os.open(folder, os.O_PATH))
    Path(path).unlink(missing_ok=True)
    listener.bind(path)
    listener.listen()
    threading.Thread(target=accept, daemon=True).start()
    with suppress(BrokenPipeError):
        os.write(1, _READY)
