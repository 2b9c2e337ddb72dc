"""Keep one running agent's notice on the board up to date, from the process that started it."""

import fcntl
import itertools
import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from aibox.core import processes
from aibox.guest.live.board import FOLDER, Live
from aibox.guest.live.sight import Observer, Run, Sight

_LOOK_EVERY = 0.5  # seconds
_MEASURE_EVERY = 4  # looks


class Notice:
    """Takes the first free place on the board. An agent runs just as well if that fails."""

    def __init__(self, agent: str, observer: Observer, home: Path) -> None:
        self._agent, self._observer, self._home = agent, observer, home
        self._program = os.environ.pop("AIBOX_PROGRAM", None)  # an agent that this one starts is not it
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock: int | None = None

    def __enter__(self) -> "Notice":
        with suppress(OSError):
            self._take_place()
        return self

    def follow(self, pid: int, args: list[str]) -> None:
        if self._lock is not None:
            run = Run(pid, args, self._home, self._began)
            self._thread = threading.Thread(target=self._keep_up, args=(run,), daemon=True)
            self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join(1)
        if self._lock is not None:
            with suppress(OSError):
                self._path.unlink()
            os.close(self._lock)

    def _take_place(self) -> None:
        (folder := self._home / FOLDER).mkdir(parents=True, exist_ok=True)
        for place in itertools.count():
            lock = os.open(folder / f"{place}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(lock)
        self._lock, self._path, self._began = lock, folder / f"{place}.json", time.time()
        self._path.unlink(missing_ok=True)  # that of an agent which was killed

    def _keep_up(self, run: Run) -> None:
        live = Live(self._agent, "", "waiting", run.pid, self._program, None, 0, 0, run.started, run.started)
        posted, meter = None, processes.Meter(run.pid)
        for count, sight in enumerate(self._observer(run)):
            live = _seen(live, sight)
            if count % _MEASURE_EVERY == 0:
                memory, cpu = meter.read()
                live = replace(live, memory_bytes=round(memory, -6), cpu_percent=cpu)
            with suppress(OSError):
                if live != posted:  # not synced, since no notice outlasts a crash
                    self._path.with_suffix(".part").write_text(json.dumps(asdict(live)))
                    self._path.with_suffix(".part").rename(self._path)
                    posted = live
            if self._ended.wait(_LOOK_EVERY):
                return


def _seen(live: Live, sight: Sight) -> Live:
    now = replace(
        live,
        state="working" if sight.working else "waiting",
        conversation=sight.conversation,
        remote=sight.remote or None,
    )
    return now if now.state == live.state else replace(now, since=time.time())
