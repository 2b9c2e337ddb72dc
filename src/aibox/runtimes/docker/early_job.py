"""A job's process, started in the last command's helper before this command has imported anything slow.

It only loads a module and waits. helpers.py takes it if that helper is still the one that it would use.
"""

import json
import time
from contextlib import suppress
from threading import Thread

from aibox.core import calls
from aibox.core.errors import AiboxError
from aibox.host import launch_cache
from aibox.runtimes.docker.wire import Connection

Started = tuple[str, Connection]  # an exec's route, and its streams

_starting: dict[tuple[str, str], tuple[Thread, list[Started]]] = {}


def remember(socket: str, helper: str, request: dict[str, object], inputs: list[str]) -> None:
    """For cli/main.py, which makes the call."""
    key, fields = launch_cache.steering_key(), {"start": calls.to(start, socket, helper, request)}
    if socket and launch_cache.recall(launch_cache.EARLY_JOB, key) != fields:
        launch_cache.remember(launch_cache.EARLY_JOB, key, fields, inputs, time.time_ns())


def start(module: str, socket: str, helper: str, request: dict[str, object]) -> None:
    started: list[Started] = []

    def ask() -> None:
        with suppress(AiboxError, OSError, ValueError, LookupError):  # such as a helper that has ended
            connection = Connection(socket, "")
            route = f"/exec/{connection.ask('POST', f'/containers/{helper}/exec', request)[1]['Id']}"
            if connection.upgrade(f"{route}/start", {})[0] < 400:
                connection.socket.sendall(json.dumps({"module": module}).encode() + b"\n")
                started.append((route, connection))

    _starting[socket, helper] = (thread := Thread(target=ask, daemon=True)), started
    thread.start()


def take(socket: str, helper: str) -> Started | None:
    thread, started = _starting.pop((socket, helper), (None, []))
    if thread:
        thread.join()
    return started[0] if started else None
