"""The host's handle on the store: it runs jobs (see inside/job.py) where the store is."""

import io
import json
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from selectors import EVENT_READ, PollSelector
from socket import SHUT_RDWR, SHUT_WR, socket, socketpair
from typing import IO, Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, get_type_hints

from aibox.config.folders import Folders
from aibox.core import debug
from aibox.core.errors import AiboxError, Crashed
from aibox.core.ui import Step
from aibox.store.inside.job import MARK, Job

P = ParamSpec("P")
R = TypeVar("R")

_BUFFER = 1 << 18
_REUSE_S = 10  # a process that has waited longer for its next job may have lost its connection


class Older:
    def users(self) -> list[str]:
        """The running containers that have the store mounted, and that this aibox did not make."""
        return []

    def volumes(self) -> list[str]:
        """v1's volumes, each a Claude config folder."""
        return []

    def stop_command(self, users: list[str]) -> str:
        return ""

    def clean_up_commands(self) -> list[str]:
        """What would delete all that v1 left. It is for the user to run."""
        return []


@dataclass(frozen=True)
class Reach:
    """What a job's process may touch. By default: the whole store, and no network."""

    slice: str | None = None  # only this part, which is then the job's root
    online: bool = False
    seen: tuple[str, ...] = ()  # host paths, read-only at /seen/0 and on
    volume: str | None = None  # in place of the store, and read-only: one of `Older.volumes`


@dataclass(frozen=True)
class Wiring:
    """How a job is connected to the host."""

    feed: Callable[[IO[bytes]], object] | None = None  # writes the job's input
    drain: Callable[[IO[bytes]], object] | None = None  # reads its output
    answer: Callable[..., bool] | None = None  # for `Job.ask`, in place of `feed`
    step: Step | None = None  # shows its progress
    reach: Reach = Reach()
    delimited: bool = False  # neither the job nor `drain` reads to the end, so its streams can serve another


class Process(Protocol):
    """A process that a runtime has started, and that waits to be told its job."""

    @property
    def input(self) -> socket: ...

    def output(self) -> Iterator[tuple[bool, bytes]]:
        """Pieces as they come, and whether each is of stdout or else of stderr."""

    def exit_code(self) -> int:
        """Ask only after the output has ended."""

    def kill(self) -> None: ...

    def close(self) -> None: ...


class Store:
    def __init__(
        self,
        name: str,
        folders: Folders,
        start: Callable[[Reach], Process],
        exists: Callable[[], bool],
        *,
        stop: Callable[[], None] = lambda: None,
        is_ready: Callable[[], bool] | None = None,
        place: str = "",
        older: Older | None = None,
    ) -> None:
        """The first job makes the store. `is_ready` tells that a job can start with nothing made or said."""
        self.name = name
        self.place = place  # tells apart the stores that share a name
        self.exists = exists
        self.stop = stop  # ends whatever the runtime keeps running between jobs
        self.older = older or Older()
        self._folders = folders
        self._start, self._is_ready = start, is_ready
        self._ahead: dict[str, Future[Process | None]] = {}
        self._alone = threading.Event()
        self._in_series = False
        self._idle: list[tuple[float, Process]] = []  # each with when its last job ended

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Keep a restore or a migration from starting."""
        if self._alone.is_set():
            yield
        else:
            with self._folders.lock("store", shared=True):
                yield

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep every other aibox from launching or running a job. Not to be taken inside `shared`."""
        with self._folders.lock("store"):
            self._alone.set()
            try:
                yield
            finally:
                self._alone.clear()

    @contextmanager
    def ahead(self, job: Callable[..., object] | str) -> Iterator[None]:
        """For a block that will call `job`, or one of that module: its process starts beside the block."""
        module = job if isinstance(job, str) else job.__module__

        def start() -> Process | None:
            with suppress(AiboxError, OSError):  # the call meets it again
                process = self._start(Reach())
                process.input.sendall(json.dumps({"module": module}).encode() + b"\n")
                return process
            return None

        thread = ThreadPoolExecutor(1)
        with suppress(AiboxError, OSError):
            if self._is_ready and self._is_ready():  # not in the thread, where imports would slow it
                self._ahead[module] = thread.submit(start)
        try:
            yield
        finally:
            thread.shutdown()
            if (unused := self._ahead.pop(module, None)) and (process := unused.result()):
                process.close()

    @contextmanager
    def series(self) -> Iterator[None]:
        """For a block of several jobs: a process that has done one takes the next, which spares its start."""
        self._in_series = True
        try:
            yield
        finally:
            self._in_series = False
            while self._idle:
                self._idle.pop()[1].close()

    def call(self, job: Callable[Concatenate[Job, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.stream(Wiring(), job, *args, **kwargs)

    def listing(
        self, job: Callable[Concatenate[Job, P], list[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[R]:
        """As `call`, but if there is no store yet, it makes none and lists nothing."""
        return self.call(job, *args, **kwargs) if self.exists() else []

    def stream(
        self, wiring: Wiring, job: Callable[Concatenate[Job, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        with self.shared():
            if wiring.reach != Reach():
                return run_job(self._start(wiring.reach), wiring, job, *args, **kwargs)
            early = self._ahead.pop(job.__module__, None)
            process = (early and early.result()) or self._reused() or self._start(Reach())
            if not self._in_series or ((wiring.feed or wiring.drain) and not wiring.delimited):
                return run_job(process, wiring, job, *args, **kwargs)
            try:
                result = _run(process, wiring, job, args, kwargs, last=False)
            except BaseException:
                process.close()
                raise
            self._idle.append((time.monotonic(), process))
            return result

    def _reused(self) -> Process | None:
        with suppress(IndexError):
            while (newest := self._idle.pop())[0] < time.monotonic() - _REUSE_S:
                newest[1].close()
            return newest[1]
        return None


def run_job(
    process: Process,
    wiring: Wiring,
    job: Callable[Concatenate[Job, P], R],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    """Have `process` run a job. Its result is checked against its annotation."""
    with closing(process):
        return _run(process, wiring, job, args, kwargs, last=True)


def _run(
    process: Process, wiring: Wiring, job: Callable[..., R], args: object, kwargs: object, *, last: bool
) -> R:
    name = f"job {job.__module__.rpartition('.')[2]}.{job.__name__}"
    call = {"module": job.__module__, "function": job.__name__, "args": args, "kwargs": kwargs}
    output = _Output(process, wiring)
    with debug.Timed(name, announce=True), ThreadPoolExecutor(1) as thread:
        try:
            fed = thread.submit(_feed, process.input, call | {"fed": bool(wiring.feed), "last": last}, wiring)
            import msgspec  # while the job runs

            if wiring.drain:
                wiring.drain(io.BufferedReader(output, _BUFFER))
            output.skip()
        except BaseException:
            process.kill()
            raise
        finally:
            if last or "result" not in output.outcome:
                _shut(process.input, SHUT_RDWR)  # frees a feed that the job no longer reads
        fed.result()
        if "error" in output.outcome:
            raise AiboxError.unpack(*output.outcome["error"])
        if "traceback" in output.outcome:
            raise Crashed(f"the {name} crashed", log=output.outcome["traceback"])
        if "result" not in output.outcome:
            raise AiboxError(
                f"the work on the store ended early (exit code {process.exit_code()})",
                "Run the command again. If it fails again, `aibox doctor` looks for the cause.",
                log="\n".join(output.log),
            )
    return cast("R", msgspec.convert(output.outcome["result"], get_type_hints(job)["return"], strict=False))


def _feed(connection: socket, request: dict[str, object], wiring: Wiring) -> None:
    ends = bool(wiring.feed)  # other jobs take the end of their input for the end of the host process
    try:
        # A job that fails stops reading, and its own error says more than the broken pipe.
        with suppress(BrokenPipeError), io.BufferedWriter(_Input(connection), _BUFFER) as stream:
            stream.write(json.dumps(request).encode() + b"\n")
            stream.flush()
            if wiring.feed:
                wiring.feed(stream)
        ends = ends and bool(request["last"])
    finally:
        if ends:
            _shut(connection, SHUT_WR)


def _shut(connection: socket, how: int) -> None:
    with suppress(OSError):  # macOS refuses once the other end is closed
        connection.shutdown(how)


class _Input(io.RawIOBase):
    """A job's stdin. It fails as a pipe does, whichever error the socket gives."""

    def __init__(self, connection: socket) -> None:
        self._connection = connection

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            self._connection.sendall(data)
        except OSError as error:
            raise BrokenPipeError from error
        return len(data)


class _Output(io.RawIOBase):
    """A job's stdout. Reading it also handles what arrives on stderr."""

    def __init__(self, process: Process, wiring: Wiring) -> None:
        self.outcome: dict[str, Any] = {}
        self.log: deque[str] = deque(maxlen=30)
        self._process, self._wiring, self._is_drained = process, wiring, False
        self._pieces, self._unread = self._stdout(), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count

    def skip(self) -> None:
        """Read on until the outcome is known."""
        self._is_drained = True
        if not self.outcome:
            deque(self._pieces, maxlen=0)

    def _stdout(self) -> Iterator[bytes]:
        stderr = bytearray()
        for is_stdout, data in self._process.output():
            if is_stdout:
                yield data
                continue
            stderr += data
            if b"\n" in data:
                *lines, stderr = stderr.split(b"\n")
                for line in lines:
                    self._handle(line.decode(errors="replace").rstrip())
            if self.outcome and self._is_drained:
                return  # the process takes some milliseconds more to end
        self._handle(stderr.decode(errors="replace").rstrip())

    def _handle(self, line: str) -> None:
        if not line.startswith(MARK):
            self.log.extend([line] if line else [])
            return
        try:
            event = json.loads(line.removeprefix(MARK))
        except ValueError:  # cut off by a kill
            return
        if "progress" in event:
            if self._wiring.step:
                self._wiring.step.progress(*event["progress"])
        elif "question" in event:
            if self._wiring.answer:
                answer = json.dumps(self._wiring.answer(*event["question"]))
                with suppress(OSError):  # it was killed meanwhile
                    self._process.input.sendall(f"{answer}\n".encode())
        else:
            self.outcome = event


class Child:
    """A job's process on this machine."""

    def __init__(self, command: list[str]) -> None:
        self.input, theirs = socketpair()
        with theirs:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=pipe, stderr=pipe)

    def output(self) -> Iterator[tuple[bool, bytes]]:
        with PollSelector() as pipes:
            for pipe in (self._process.stderr, self._process.stdout):
                pipes.register(cast("IO[bytes]", pipe), EVENT_READ)
            while pipes.get_map():
                for key, _ in pipes.select():
                    if data := os.read(key.fd, _BUFFER):
                        yield key.fileobj is self._process.stdout, data
                    else:
                        pipes.unregister(key.fd)

    def exit_code(self) -> int:
        return self._process.wait()

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with self._process:  # closes the pipes, and waits
            self.input.close()
