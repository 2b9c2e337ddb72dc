"""The host's end of a run's channel: one stream on which its sandbox asks for things.

Anything in the sandbox can write to it. So a request counts only if its type has a handler, its fields fit
the handler's annotations, and it keeps to the limits here. runtimes/inside/channel.py has the format.
"""

import json
import os
import time
from contextlib import suppress
from io import BufferedIOBase
from threading import BoundedSemaphore, Event, Lock, Thread

from aibox.core import calls, inside
from aibox.core.errors import AiboxError
from aibox.runtimes import entry
from aibox.runtimes.entry import Run
from aibox.runtimes.inside.channel import MAX_REQUEST_BYTES

MAX_PENDING = 8
PAUSE_S = 0.01  # after each request, so that even refused ones cannot keep this process busy
_NUMBER_BYTES = 12


def connect(run: Run, over: Event | None = None) -> None:
    """Start the sandbox's end, and serve it until that or this process ends, or `over` is set."""
    (stdin, replies), (requests, stdout) = os.pipe(), os.pipe()
    relay = [inside.GUEST, "channel", run.env[inside.CHANNEL]]

    def carry() -> None:
        with open(stdin), open(stdout, "w"), open(os.devnull, "w") as nowhere, suppress(AiboxError, OSError):
            entry.run(run.entrance, relay, {}, (stdin, stdout, nowhere.fileno()))

    Thread(target=carry, daemon=True).start()
    with suppress(OSError), open(requests, "rb") as reading, open(replies, "wb") as writing:
        channel = Channel(run, writing)
        if over:
            Thread(target=channel.close_after, args=(over,), daemon=True).start()
        channel.serve(reading)


class Channel:
    def __init__(self, run: Run, replies: BufferedIOBase) -> None:
        self._run, self._replies = run, replies
        self._pending, self._replying, self._counting = BoundedSemaphore(MAX_PENDING), Lock(), Lock()
        self._recent: dict[str, list[float]] = {}  # when each type of request came in the last minute

    def serve(self, requests: BufferedIOBase) -> None:
        """Until the stream ends, or has a line that the relay would not have sent."""
        while (line := requests.readline(_NUMBER_BYTES + MAX_REQUEST_BYTES)).endswith(b"\n"):
            number, _, request = line.partition(b" ")
            if not number.isdigit() or len(number) >= _NUMBER_BYTES:
                break
            self._pending.acquire()
            Thread(target=self._reply, args=(number, request), daemon=True).start()
            time.sleep(PAUSE_S)
        for _ in range(MAX_PENDING):  # wait for the last replies
            self._pending.acquire()

    def close_after(self, over: Event) -> None:
        """The sandbox's end exits once its input ends."""
        over.wait()
        with self._replying, suppress(OSError):
            self._replies.close()

    def _reply(self, number: bytes, request: bytes) -> None:
        try:
            reply = json.dumps({"result": self._answer(request)})
        except AiboxError as error:
            reply = json.dumps({"error": [error.message, error.hint]})
        except Exception:  # a traceback would spoil the program's screen
            reply = json.dumps({"error": ["the host could not do that", ""]})
        with self._replying, suppress(OSError, ValueError):  # the sandbox has stopped, or the run is over
            self._replies.write(b"%b %b\n" % (number, reply.encode()))
            self._replies.flush()
        self._pending.release()

    def _answer(self, request: bytes) -> object:
        try:
            message = json.loads(request)
            (call, per_minute), fields = self._run.handlers[message["type"]], {**message["fields"]}
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise AiboxError("the host takes no such request") from error
        self._count(message["type"], per_minute)
        # Each field is a plain string, number or truth value. To import pydantic would delay a first turn.
        handler, stored = calls.function_of(call), call[2]
        wanted = dict([it for it in handler.__annotations__.items() if it[0] != "return"][1 + len(stored) :])
        if {name: type(value) for name, value in fields.items()} != wanted:
            raise AiboxError("the request has the wrong fields")
        return handler(self._run, *stored, **fields)

    def _count(self, request_type: str, per_minute: int) -> None:
        with self._counting:
            recent = [at for at in self._recent.get(request_type, ()) if at > time.monotonic() - 60]
            if len(recent) >= per_minute:
                raise AiboxError("the host was asked for that too often", "Try again in a minute.")
            self._recent[request_type] = [*recent, time.monotonic()]
