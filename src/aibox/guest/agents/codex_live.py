"""What a running Codex is doing, from the transcripts that it has open."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from aibox.core import processes
from aibox.guest.live.sight import Run, Sight, conversation_id
from aibox.guest.live.tail import Tail

_ROLLOUT = re.compile(r"/rollout-[^/]*([0-9a-f-]{36})\.jsonl$")
_RECORD = re.compile(
    rb'\{"timestamp":"([^"]*)",(?:"ordinal":\d+,)?"type":"(?:event_msg|response_item)","payload":\{"type":"(\w+)"'
)
_WORKS_AFTER = {b"task_started": True, b"task_complete": False, b"turn_aborted": False}
_QUESTION = re.compile(rb'"name":"request_user_input"')
_COMMAND = re.compile(rb'(?:"name":"|tools\.)(?:exec_command|apply_patch)\b')  # it may ask before these
_ROOT = re.compile(rb'"session_id":"([0-9a-f-]{36})"')


class _Thread:
    """A conversation, or one of its subagents."""

    def __init__(self, path: str, name: str, started: float) -> None:
        self._tail = Tail(path)
        # A turn that an earlier Codex was killed in has a start and no end.
        self._since = datetime.fromtimestamp(started, UTC).strftime("%Y-%m-%dT%H:%M:%S").encode()
        self.conversation, self.latest = name, b""
        self.working = False
        self.call = b""  # the record of a tool's call that has no answer yet
        with suppress(OSError), open(path, "rb") as file:
            if root := _ROOT.search(file.readline(4096)):
                self.conversation = root[1].decode()

    def catch_up(self) -> None:
        for line in self._tail.lines():
            if (record := _RECORD.match(line)) and record[1] >= self._since:
                self.latest, kind = record.groups()
                self.working = _WORKS_AFTER.get(kind, self.working)
                if kind in _WORKS_AFTER or kind.endswith((b"_call", b"_call_output")):
                    self.call = line if kind.endswith(b"_call") else b""


def observe(run: Run) -> Iterator[Sight]:
    sight = Sight(run.has("exec", "review"), conversation_id(run.value_of("resume")))
    threads: dict[str, _Thread] = {}
    stall = processes.Stall(run.pid)
    while True:
        threads = {
            path: threads.get(path) or _Thread(path, name[1], run.started)
            for process in processes.family(run.pid)
            if run.pid in (process.pid, process.parent)  # its command may be a script that starts it
            for path in processes.open_files(process.pid)
            if (name := _ROLLOUT.search(path))
        }
        for thread in threads.values():
            thread.catch_up()
        asking = stall.look(called=any(_COMMAND.search(thread.call) for thread in threads.values()))
        if threads:
            current = max(threads.values(), key=lambda thread: thread.latest)
            asking = asking or bool(_QUESTION.search(current.call))
            busy = any(thread.working for thread in threads.values()) and not asking
            sight = Sight(busy or run.has("exec", "review"), current.conversation)
        yield sight
