"""Which agents are running, and whether each is working or waiting.

The shim publishes a status file in the home, and holds a lock beside it. A sandbox can write anything there,
so readers check every field.
"""

import fcntl
import itertools
import json
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from aibox.agents.inside import events
from aibox.agents.inside.announce import Announcer
from aibox.agents.inside.events import IDLE, Event, WaitingFor
from aibox.agents.inside.rest import LOOK_S, Rest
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

_MEASURE_EVERY = 4  # looks
_HOOK_DELAY_S = 3  # by which a hook may come after the agent is seen to wait
_TURN_OVER_S = 1  # of waiting for a prompt. A script's next one comes sooner, and needs no checkpoint before
_NEXT_QUESTION_S = 1  # after an answer, by which the next question is on the screen

_TAIL_BYTES = 4_000_000  # older lines say nothing about the present state


@dataclass(frozen=True)
class Run:
    """An agent that has just been started."""

    pid: int
    args: list[str]
    home: Path
    started: float
    event_file: Path = Path(os.devnull)
    program: str | None = None  # its id, if it is detached

    def asks_since(self, moment: float) -> bool:
        """Whether the last thing that its hooks told of is a question, and came after that time."""
        event = events.read(self.event_file)
        return event is not None and event.waiting_for != "prompt" and event.time >= moment

    def shows(self, pattern: re.Pattern[str]) -> bool:
        """On its screen, as that was up to 2 seconds ago. Only a detached agent's is known."""
        saved = records.read(self.program or "", self.home)
        return saved is not None and bool(pattern.search(saved.screen))

    def has(self, *words: str) -> bool:
        return any(word in self.args for word in words)

    def value_of(self, *options: str) -> str:
        return value_of(self.args, *options)


def value_of(args: Sequence[str], *options: str) -> str:
    """What follows the first of these words, or nothing."""
    for word, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        if name in options:
            return value if equals else following
    return ""


@dataclass(frozen=True)
class Observation:
    working: bool = False  # or else it waits for the user: for a prompt, an answer or a permission
    conversation: str = ""
    remote: str = ""  # the conversation's id at the agent's own site
    blocked: WaitingFor | None = None  # if it waits in the middle of a turn. A hook may know better what for
    question: str = ""  # that, or else its last words, for an agent whose hooks do not tell
    blocked_at: float = 0  # for an agent that can have several questions open: none of them is older


# Advanced twice a second, so it should read little.
Observer = Callable[[Run], Iterator[Observation]]


def conversation_id(word: str) -> str:
    """The word, if it is a UUID. Agents also resume by a title or a number."""
    return word if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word) else ""


@dataclass(frozen=True)
class LiveAgent:
    agent: str
    conversation: str  # empty until the agent has one
    state: State
    pid: int  # as the agent itself sees it
    program: str | None  # its id, if it is detached
    remote: str | None  # the conversation's id at the agent's own site
    memory_bytes: int
    cpu_percent: int  # of one core
    started: float
    since: float  # when it began to work, or to wait for this
    waiting_for: WaitingFor | None = None  # None while it works
    question: str | None = None  # what it asks, or after a turn its last words. Any text: escape it to print
    # If it is detached and at rest: the time of the start or input that it rests from. Older shims give None.
    rested: float | None = 0

    @property
    def is_blocked(self) -> bool:
        return self.waiting_for in ("permission", "answer")

    @property
    def label(self) -> str:
        """Its state, in the user's words."""
        if self.state == "working":
            return "working"
        at_rest = "done" if self.since > self.started else "idle"
        return {"permission": "needs a permission", "answer": "asks a question"}.get(
            self.waiting_for or "", at_rest
        )


@dataclass(frozen=True)
class SandboxAgent:
    path: str
    workspace: str | None
    live: LiveAgent


def read(root: Path = Path(inside.HOME), home: str = "") -> list[LiveAgent]:
    """The agents that are running with one home, oldest first."""
    folder = os.path.join(home, FOLDER)
    try:
        with folder_beneath(root, folder) as opened:
            names = [name.removesuffix(".lock") for name in os.listdir(opened) if name.endswith(".lock")]
    except OSError:
        return []
    held = [name for name in names if presence.is_held(root, f"{folder}/{name}.lock")]
    files = (presence.read_record(root, f"{folder}/{name}.json") for name in held)
    return sorted(filter(None, map(_parse, files)), key=lambda live: live.started)


def stop(live: LiveAgent) -> None:
    """Ask an agent to end, detached or not. Only from inside its sandbox, where its pid has a meaning."""
    with suppress(ProcessLookupError):
        for number in (signal.SIGTERM, signal.SIGCONT) if live.pid > 1 else ():
            os.kill(live.pid, number)


def everywhere(root: Path) -> list[SandboxAgent]:
    """The agents of all sandboxes in a store."""
    return [
        SandboxAgent(
            path,
            workspace,
            _without_foreign_program(live, hash6(path) + (f"-{workspace}" if workspace else "")),
        )
        for path, workspace in projects.sandboxes(root)
        for live in read(root, layout.home(path, workspace))
    ]


def survey(job: Job) -> list[SandboxAgent]:
    return everywhere(job.root)


def _parse(fields: dict[str, object]) -> LiveAgent | None:
    if not (agent := _name(fields.get("agent"))):
        return None
    return LiveAgent(
        agent,
        conversation=_name(fields.get("conversation")),
        state="working" if fields.get("state") == "working" else "waiting",
        pid=int(presence.number(fields.get("pid"))),
        program=_name(fields.get("program")) or None,
        remote=_name(fields.get("remote")) or None,
        memory_bytes=int(presence.number(fields.get("memory_bytes"))),
        cpu_percent=int(presence.number(fields.get("cpu_percent"))),
        started=presence.number(fields.get("started")),
        since=presence.number(fields.get("since")),
        waiting_for=events.waiting_for(fields.get("waiting_for")),
        question=events.text(fields.get("question")) or None,
        rested=presence.number(fields["rested"]) if "rested" in fields else None,
    )


def _without_foreign_program(live: LiveAgent, sandbox: str) -> LiveAgent:
    """A status file could name another sandbox's program, which stopping this agent would then end."""
    return live if records.sandbox_of(live.program or "") == sandbox else replace(live, program=None)


def _name(value: object) -> str:
    return value if isinstance(value, str) and _NAME.fullmatch(value) else ""


class Publisher:
    """Keeps one agent's status file up to date, in the first free slot. A failure does not stop the agent."""

    def __init__(self, agent: str, observer: Observer | None, home: Path, title: str = "") -> None:
        self._agent, self._observer, self._home = agent, observer, home
        self._program = os.environ.pop("AIBOX_PROGRAM", None)  # a nested agent must not inherit the id
        self._announcer = Announcer(title or agent, self._program) if self._program else None
        self._event: Event | None = None  # the latest that came with a wait
        self._answered: Event | None = None
        self._asked: list[Event] = []  # the questions of the present wait
        self._worked_at: float | None = None
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None
        self._lock: int | None = None
        self.conversation = ""  # its latest, unless it works unattended
        self._attended = False
        self._changed_at = 0.0
        self._left_wait_at = 0.0  # or 0, while it is in a wait that the host was told of

    def __enter__(self) -> "Publisher":
        with suppress(OSError):
            self._claim_slot()
        return self

    def follow(self, pid: int, args: list[str], after_turn: Callable[[float], None] = lambda _: None) -> None:
        self._after_turn = after_turn
        if self._lock is not None:
            run = Run(pid, args, self._home, self._began, self._path.with_suffix(".event"), self._program)
            self._thread = threading.Thread(target=self._publish, args=(run,), daemon=True)
            self._thread.start()

    def announce_end(self, code: int) -> None:
        self._ended.set()
        if self._announcer and self._thread:
            self._thread.join(1)
            self._announcer.end(code, self._open_event())

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join(1)
        if self._lock is not None:
            with suppress(OSError):
                self._path.unlink()
                self._path.with_suffix(events.LOG).unlink()
            os.close(self._lock)

    def _claim_slot(self) -> None:
        (folder := self._home / FOLDER).mkdir(parents=True, exist_ok=True)
        for slot in itertools.count():
            lock = os.open(folder / f"{slot}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(lock)
        self._lock, self._path, self._began = lock, folder / f"{slot}.json", time.time()
        self._path.unlink(missing_ok=True)  # left by an agent that was killed
        presence.show_outside(folder / f"{slot}.lock")
        for suffix in (".event", events.ASKED, events.LOG):
            self._path.with_suffix(suffix).unlink(missing_ok=True)
        self._questions = Tail(self._path.with_suffix(events.ASKED))
        os.environ[events.FILE] = str(self._path.with_suffix(".event"))

    def _open_event(self) -> Event | None:
        event = events.read(self._path.with_suffix(".event"))
        return None if event == self._answered else event

    def _wait_of(self, observation: Observation) -> Event | None:
        """What the agent waits for, or None while it works."""
        asked = [*self._asked, *filter(None, map(events.from_line, self._questions.lines()))]
        self._asked = [each for each in asked if 0 < observation.blocked_at <= each.time]
        if observation.working:
            # A hook runs just before its agent waits, so only work after that wait outdates it.
            self._answered, self._worked_at = self._event, time.monotonic()
            return None
        if observation.question:
            return Event(observation.blocked or "prompt", observation.question)
        self._event = event = self._open_event() or self._event
        if observation.blocked and self._asked:
            self._worked_at = None
            return events.one_of(self._asked)
        # A refusal ends the turn with no hook, and must not leave its question standing.
        if event and event != self._answered and bool(observation.blocked) == (event.waiting_for != "prompt"):
            self._worked_at = None
            return event
        if self._worked_at and time.monotonic() - self._worked_at < _HOOK_DELAY_S:
            return None
        return Event(observation.blocked or "prompt", "")

    def _has_moved_on(self, live: LiveAgent) -> bool:
        """From one question to the next of the same wait, as only the keys that it was sent tell."""
        if not live.is_blocked or len(self._asked) < 2:
            return False
        saved = records.read(self._program or "", self._home)
        return saved is not None and live.since < saved.program.typed < time.time() - _NEXT_QUESTION_S

    def _tell_turn_end(self, wait: Event | None, has_changed: bool, last_look: float) -> None:
        if has_changed:
            self._changed_at = time.monotonic()
            self._left_wait_at = self._left_wait_at or last_look - LOOK_S  # what an agent tells can lag
        elif (
            self._observer
            and self._left_wait_at
            and wait
            and wait.waiting_for == "prompt"
            and time.monotonic() - self._changed_at >= _TURN_OVER_S
        ):
            threading.Thread(target=self._after_turn, args=(self._left_wait_at,), daemon=True).start()
            self._left_wait_at = 0

    def _publish(self, run: Run) -> None:
        live = LiveAgent(
            self._agent, "", "waiting", run.pid, self._program, None, 0, 0, run.started, run.started
        )
        published, meter, rest = None, processes.Meter(run.pid), Rest(run.pid)
        wait: Event | None = IDLE
        last_look, blocked_at = run.started, 0.0
        for count, observation in enumerate((self._observer or _observe_screen)(run)):
            before, wait = wait, self._wait_of(observation)
            is_same = wait == before and not self._has_moved_on(live)
            # A hook that comes after the dialog only names the wait, whose answer may be on its way.
            if wait and before == Event(wait.waiting_for, "") and observation.blocked:
                is_same |= 0 < blocked_at == observation.blocked_at
            blocked_at = observation.blocked_at
            live = _updated(live, observation, wait, live.since if is_same else time.time())
            live = replace(live, rested=_rested(run, rest) if wait or not self._observer else 0)
            self._tell_turn_end(wait, wait != before or not count, last_look)
            last_look = time.time()
            if self._announcer:
                self._announcer.update(wait)
            self._attended = self._attended or not observation.working
            if self._attended:
                self.conversation = observation.conversation or self.conversation
            if count % _MEASURE_EVERY == 0:
                memory, cpu = meter.read()
                live = replace(live, memory_bytes=round(memory, -6), cpu_percent=cpu)
            with suppress(OSError):
                if live != published:  # not synced, since no agent outlasts a crash
                    self._path.with_suffix(".part").write_text(json.dumps(asdict(live)))
                    self._path.with_suffix(".part").rename(self._path)
                    published = live
            if self._ended.wait(LOOK_S):
                return


def _updated(live: LiveAgent, observation: Observation, wait: Event | None, since: float) -> LiveAgent:
    return replace(
        live,
        state="waiting" if wait else "working",
        since=since,
        conversation=observation.conversation,
        remote=observation.remote or None,
        waiting_for=wait.waiting_for if wait else None,
        question=(wait.question or None) if wait else None,
    )


def _rested(run: Run, rest: Rest) -> float:
    if not (saved := records.read(run.program or "", run.home)):
        return 0
    given = max(run.started, saved.program.typed)
    return given if rest.look(given, saved.program.drawn) else 0


def _observe_screen(run: Run) -> Iterator[Observation]:
    """For an agent that has no observer. A detached one works until it rests behind a still screen."""
    rest = Rest(run.pid)
    while True:
        saved = records.read(run.program or "", run.home)
        drawn = max(saved.program.drawn, run.started) if saved else 0
        yield Observation(bool(saved and not rest.look(drawn, drawn)) or not os.isatty(0))


class Tail:
    """Reads a growing file, as `tail -f` does."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._offset = path, 0

    def lines(self) -> list[bytes]:
        """The whole lines that were added since the last call. After a long gap the first may be cut."""
        try:
            with open(self._path, "rb") as file:
                size = os.fstat(file.fileno()).st_size
                start = file.seek(max(self._offset if self._offset <= size else 0, size - _TAIL_BYTES))
                whole, newline, _ = file.read(_TAIL_BYTES).rpartition(b"\n")
        except OSError:
            return []
        self._offset = start + len(whole + newline)
        return whole.split(b"\n") if whole else []


def latest_lines(run: Run, pattern: str) -> Iterator[tuple[Path, list[bytes]]]:
    """At each step, the transcript that was last written during the run, and its new lines."""
    tails: dict[Path, Tail] = {}
    while True:
        latest = run.started, Path()
        for path in run.home.glob(pattern):
            with suppress(OSError):
                latest = max(latest, (path.stat().st_mtime, path))
        yield latest[1], tails.setdefault(latest[1], Tail(latest[1])).lines()
