"""Which agents are running, and whether each is working or waiting. Readers trust none of it."""

import fcntl
import itertools
import json
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from aibox.core import inside, presence, processes
from aibox.core.files import folder_beneath
from aibox.core.names import hash6
from aibox.detached.inside import records
from aibox.store import layout
from aibox.store.inside import projects
from aibox.store.inside.job import Job

FOLDER = ".aibox/live"  # in a home
State = Literal["working", "waiting"]
_NAME = re.compile(r"\w[\w-]{0,99}", re.ASCII)

_LOOK_EVERY = 0.5  # seconds
_MEASURE_EVERY = 4  # looks

_REACH = 4_000_000  # bytes: what lies further back says nothing about the present


@dataclass(frozen=True)
class Run:
    """An agent that has just been started."""

    pid: int
    args: list[str]
    home: Path
    started: float

    def has(self, *words: str) -> bool:
        return any(word in self.args for word in words)

    def value_of(self, *options: str) -> str:
        """What follows the first of these words, or nothing."""
        for word, following in zip(self.args, [*self.args[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in options:
                return value if equals else following
        return ""


@dataclass(frozen=True)
class Observation:
    working: bool = False  # or else it waits for the user: for a prompt, an answer or a permission
    conversation: str = ""
    remote: str = ""  # the conversation's id at the agent's own site


# Asked for its next sight twice a second, so it should read little.
Observer = Callable[[Run], Iterator[Observation]]


def blind(_: Run) -> Iterator[Observation]:
    while True:
        yield Observation()


def conversation_id(word: str) -> str:
    """The word, if it is a UUID. Agents also resume by a title or a number."""
    return word if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word) else ""


@dataclass(frozen=True)
class Live:
    agent: str
    conversation: str  # empty until the agent has one
    state: State
    pid: int  # as the agent itself sees it
    program: str | None  # its id, if it is detached
    remote: str | None  # the conversation's id at the agent's own site
    memory_bytes: int
    cpu_percent: int  # of one core
    started: float
    since: float  # when it entered this state


@dataclass(frozen=True)
class Placed:
    path: str
    workspace: str | None
    live: Live


def read(root: Path = Path(inside.HOME), home: str = "") -> list[Live]:
    """The agents that are running with one home, oldest first."""
    folder = os.path.join(home, FOLDER)
    try:
        with folder_beneath(root, folder) as opened:
            names = [name.removesuffix(".lock") for name in os.listdir(opened) if name.endswith(".lock")]
    except OSError:
        return []
    held = [name for name in names if presence.is_held(root, f"{folder}/{name}.lock")]
    notices = (presence.read_record(root, f"{folder}/{name}.json") for name in held)
    return sorted(filter(None, map(_checked, notices)), key=lambda live: live.started)


def stop(live: Live) -> None:
    """Ask an agent to end, detached or not. Only from inside its sandbox, where its pid has a meaning."""
    with suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGCONT) if live.pid > 1 else ():
            os.kill(live.pid, number)


def everywhere(root: Path) -> list[Placed]:
    """The agents of all sandboxes in a store."""
    return [
        Placed(path, workspace, _own(live, hash6(path) + (f"-{workspace}" if workspace else "")))
        for path, workspace in projects.sandboxes(root)
        for live in read(root, layout.home(path, workspace))
    ]


def survey(job: Job) -> list[Placed]:
    return everywhere(job.root)


def _checked(notice: dict[str, object]) -> Live | None:
    if not (agent := _name(notice.get("agent"))):
        return None
    return Live(
        agent,
        conversation=_name(notice.get("conversation")),
        state="working" if notice.get("state") == "working" else "waiting",
        pid=int(presence.number(notice.get("pid"))),
        program=_name(notice.get("program")) or None,
        remote=_name(notice.get("remote")) or None,
        memory_bytes=int(presence.number(notice.get("memory_bytes"))),
        cpu_percent=int(presence.number(notice.get("cpu_percent"))),
        started=presence.number(notice.get("started")),
        since=presence.number(notice.get("since")),
    )


def _own(live: Live, sandbox: str) -> Live:
    """Stopping an agent must not stop a program of another sandbox, whose id it gave as its own."""
    return live if records.sandbox_of(live.program or "") == sandbox else replace(live, program=None)


def _name(value: object) -> str:
    return value if isinstance(value, str) and _NAME.fullmatch(value) else ""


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


def _seen(live: Live, sight: Observation) -> Live:
    now = replace(
        live,
        state="working" if sight.working else "waiting",
        conversation=sight.conversation,
        remote=sight.remote or None,
    )
    return now if now.state == live.state else replace(now, since=time.time())


class Tail:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._offset = path, 0

    def lines(self) -> list[bytes]:
        """The whole lines that were added since the last call. After a long gap the first may be cut."""
        try:
            with open(self._path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                start = file.seek(max(self._offset if self._offset <= size else 0, size - _REACH))
                whole, newline, _ = file.read(_REACH).rpartition(b"\n")
        except OSError:
            return []
        self._offset = start + len(whole + newline)
        return whole.split(b"\n") if whole else []
