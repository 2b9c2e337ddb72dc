"""The host's handle on the store: it runs jobs (see inside/job.py) where the store is."""

import json
import os
import shutil
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Any, Concatenate, ParamSpec, TypeVar, cast, get_type_hints

from pydantic import TypeAdapter

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError
from aibox.core.ui import Step
from aibox.store.inside.job import MARK, Job

P = ParamSpec("P")
R = TypeVar("R")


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


class Store:
    def __init__(
        self,
        name: str,
        folders: Folders,
        command: Callable[[Reach], list[str]],
        exists: Callable[[], bool],
        *,
        place: str = "",
        older: Older | None = None,
    ) -> None:
        """`command` gives the argv that runs `aibox-guest job ROOT`. The first job makes the store."""
        self.name = name
        self.place = place  # tells apart the stores that share a name
        self.exists = exists
        self.older = older or Older()
        self._folders = folders
        self._command = command
        self._alone = threading.Event()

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

    def call(self, job: Callable[Concatenate[Job, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.stream(Wiring(), job, *args, **kwargs)

    def stream(
        self, wiring: Wiring, job: Callable[Concatenate[Job, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        with self.shared():
            return run_job(self._command(wiring.reach), wiring, job, *args, **kwargs)


def run_job(
    command: list[str],
    wiring: Wiring,
    job: Callable[Concatenate[Job, P], R],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> R:
    """Run a job in the process that `command` starts. Its result is checked against its annotation."""
    request = {"module": job.__module__, "function": job.__name__, "args": args, "kwargs": kwargs}
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
    stdin, stdout, stderr = cast("list[IO[bytes]]", [process.stdin, process.stdout, process.stderr])
    with ThreadPoolExecutor(2) as threads:
        try:
            fed = threads.submit(_feed, stdin, json.dumps(request), wiring)
            heard = threads.submit(_listen, stderr, stdin, wiring)
            result_type = TypeAdapter(get_type_hints(job)["return"])
            if wiring.drain:
                wiring.drain(stdout)
            # Removing a helper takes as long as most jobs. It goes on beside us, and ends before we exit.
            ending = threading.Thread(target=_see_out, args=(process, stdout, stderr, heard))
            ending.start()
            if wiring.drain or "result" not in heard.result()[0]:
                ending.join()
        except BaseException:
            process.kill()
            process.wait()
            raise
    fed.result()
    outcome, log = heard.result()
    if "error" in outcome:
        raise AiboxError.unpack(*outcome["error"])
    if "result" not in outcome:
        raise AiboxError(
            f"the work on the store ended early (exit code {process.returncode})",
            "Run the command again. If it fails again, `aibox doctor` looks for the cause.",
            log=log,
        )
    return cast("R", result_type.validate_python(outcome["result"]))


def _feed(stdin: IO[bytes], request: str, wiring: Wiring) -> None:
    # A job that refuses stops reading, and its own error says more than the broken pipe.
    with suppress(BrokenPipeError), nullcontext() if wiring.answer else stdin:
        stdin.write(request.encode() + b"\n")
        stdin.flush()
        if wiring.feed:
            wiring.feed(stdin)


def _listen(stderr: IO[bytes], stdin: IO[bytes], wiring: Wiring) -> tuple[dict[str, Any], str]:
    outcome: dict[str, Any] = {}
    log: deque[str] = deque(maxlen=30)
    # If an answer fails, the end of its input ends the job.
    with stdin if wiring.answer else nullcontext():
        for raw in stderr:
            line = raw.decode(errors="replace").rstrip()
            if not line.startswith(MARK):
                log.extend([line] if line else [])
                continue
            try:
                outcome = json.loads(line.removeprefix(MARK))
            except ValueError:  # cut off by a kill
                continue
            if "result" in outcome:
                break
            if wiring.step and "progress" in outcome:
                wiring.step.progress(*outcome["progress"])
            if wiring.answer and "question" in outcome:
                answer = json.dumps(wiring.answer(*outcome["question"]))
                with suppress(BrokenPipeError):
                    os.write(stdin.fileno(), f"{answer}\n".encode())
    return outcome, "\n".join(log)


def _see_out(
    process: "subprocess.Popen[bytes]", stdout: IO[bytes], stderr: IO[bytes], heard: Future[Any]
) -> None:
    with stdout, stderr:
        _discard(stdout)
        wait([heard])
        _discard(stderr)
    process.wait()


def _discard(stream: IO[bytes]) -> None:
    with open("/dev/null", "wb") as nowhere:
        shutil.copyfileobj(stream, nowhere)
