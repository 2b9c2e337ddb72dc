"""Start and drive the detached programs of this sandbox, from inside it.

The host runs it as a command: `look`, `send`, `press` or `stop`, and an id. It answers in JSON.
"""

import json
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.detached.inside import messages, records
from aibox.detached.inside.messages import Kind
from aibox.detached.inside.records import HOME, Snapshot

PTY_HOST = [inside.GUEST, "background.keeper"]
_REPLY_TIMEOUT_S = 120
WAIT_TIMEOUT_S = 30


def start(argv: list[str], tag: str = "", home: Path = HOME) -> str:
    """Start a program with this process's variables and folder, and return its id. It outlives us."""
    import subprocess  # not for `peek` and `send`
    import threading

    pipe = subprocess.PIPE
    process = subprocess.Popen(
        [*PTY_HOST, home, tag, *argv],
        stdin=subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
    )
    assert process.stdout and process.stderr
    threading.Thread(target=process.wait, daemon=True).start()
    with process.stdout, process.stderr:
        if name := process.stdout.readline().decode().strip():
            return name
        message, _, hint = process.stderr.read().decode(errors="replace").partition("\n")
    raise AiboxError(message.removeprefix("error: "), hint.strip())


def snapshot(name: str, home: Path = HOME) -> Snapshot:
    current = _request(name, home, Kind.PEEK)
    saved = recorded(name, home)
    return Snapshot(saved.program, current) if current is not None and saved.program.running else saved


def screen(name: str, home: Path = HOME) -> str:
    return snapshot(name, home).screen


def send(name: str, text: str, home: Path = HOME) -> None:
    """Type the text, and then Enter."""
    _type(name, home, Kind.SEND, text.encode(errors="surrogateescape"))


def _type(name: str, home: Path, kind: Kind, typed: bytes) -> None:
    if not recorded(name, home).program.running or _request(name, home, kind, typed) is None:
        raise ended_error(recorded(name, home))


def stop(name: str, home: Path = HOME) -> None:
    """Returns once it has ended."""
    if recorded(name, home).program.running:
        _request(name, home, Kind.STOP)


def ended_error(last: Snapshot) -> AiboxError:
    name, code = last.program.id, last.program.exit_code
    return AiboxError(
        f"{name} has ended, with exit code {code}",
        f"Nothing was typed. `aibox peek {name}` shows its last screen.",
    )


def recorded(name: str, home: Path = HOME) -> Snapshot:
    if found := records.read(name, home):
        return found
    raise records.unknown(name)


def connect(name: str, home: Path = HOME) -> socket.socket:
    recorded(name, home)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(home / records.FOLDER / name / records.SOCKET))
    except OSError:
        connection.close()
        raise
    return connection


def _request(name: str, home: Path, kind: Kind, body: bytes = b"") -> str | None:
    """Returns the screen, or None if the program has ended."""
    try:
        with connect(name, home) as connection:
            connection.settimeout(_REPLY_TIMEOUT_S)
            connection.sendall(messages.pack(kind, body))
            kind, body = messages.receive(connection)
    except OSError as error:
        if not recorded(name, home).program.running:
            return None
        raise AiboxError(
            f"{name} does not answer: {error}", "`aibox stop` stops its whole sandbox."
        ) from error
    if kind == Kind.REFUSED:
        raise AiboxError(*body.decode().split("\n"))
    return body.decode()


def main(args: list[str]) -> int:
    try:
        match args:
            case ["send", name]:
                send(name, sys.stdin.buffer.read().decode(errors="surrogateescape"))
            case ["press", name]:
                _type(name, HOME, Kind.PRESS, sys.stdin.buffer.read())
            case ["stop", name]:
                stop(name)
        print(json.dumps(asdict(snapshot(args[1]))))
    except AiboxError as error:
        print(json.dumps([error.message, error.hint]))
        return 1
    return 0


def wait(condition: Callable[[], object], seconds: float = WAIT_TIMEOUT_S) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
