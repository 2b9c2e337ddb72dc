"""Jobs: functions that work on the store, wherever it is.

A job takes a `Job` and JSON values, and returns JSON values or dataclasses of them. The host names the
function on a line of stdin, and may name its module on an earlier one. The rest of stdin, and stdout, are the
job's own streams. Progress, the outcome and questions go to stderr as marked JSON lines. Answers are stdin.
Unless the host feeds the job, it keeps stdin open to the end. Another job may follow one that is not `last`.
"""

import dataclasses
import errno
import gc
import json
import os
import select
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from aibox.core.errors import AiboxError

MARK = "\x1eaibox "
_ABANDONED = "aibox was ended before the work on the store was done"


@dataclasses.dataclass
class Job:
    root: Path
    input: BinaryIO
    output: BinaryIO
    fed: bool = True
    _reported: float = 0.0

    def progress(self, done: int, total: int | None = None) -> None:
        """Report bytes done, or fail if nobody waits for them. Cheap enough to call for every file."""
        if (now := time.monotonic()) - self._reported > 0.1:
            self._reported = now
            # The engine discards the output of a job whose host process is gone, so no write would fail.
            if not self.fed and select.select([self.input], [], [], 0)[0]:
                raise AiboxError(_ABANDONED)
            _emit(progress=[done, total])

    def ask(self, *question: str) -> bool:
        """Wait for the host's `Wiring.answer`. A job that asks has no other input."""
        _emit(question=question)
        if not (line := self.input.readline()):
            raise AiboxError(_ABANDONED)
        return bool(json.loads(line))


def _fields(value: Any) -> dict[str, object]:
    """Not `dataclasses.asdict`, whose deep copy of a long list takes longer than most jobs."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _emit(**event: object) -> None:
    print(f"\n{MARK}{json.dumps(event, default=_fields)}", file=sys.stderr, flush=True)


def _explain(error: OSError) -> AiboxError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return AiboxError("the disk that holds the store is full", "Free some space, then try again.")
    return AiboxError(f"the store cannot be used: {error}", "`aibox doctor` looks for the cause.")


def main(args: list[str]) -> int:
    gc.set_threshold(50_000)  # imports and scans make many objects, and little garbage
    stdin = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or a child process would wait for its end
    while (line := stdin.readline()).endswith(b"\n"):
        module = import_module((request := json.loads(line))["module"])
        if "function" in request:
            job = Job(Path(args[0]), stdin, sys.stdout.buffer, request["fed"])
            if (code := _run(getattr(module, request["function"]), job, request)) or request.get(
                "last", True
            ):
                return code
    return 1  # the host has no more, or was killed before it asked


def _run(function: Callable[..., object], job: Job, request: dict[str, Any]) -> int:
    try:
        result = function(job, *request["args"], **request["kwargs"])
        job.output.flush()
    except (AiboxError, OSError) as error:
        _emit(error=(error if isinstance(error, AiboxError) else _explain(error)).pack())
        return 1
    except Exception as error:
        import traceback

        _emit(traceback="".join(traceback.format_exception(error)))
        return 1
    _emit(result=result)
    return 0
