"""The way between the host and a job, and the life of the shared helper, with plain processes."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

from aibox.core.errors import AiboxError, Crashed, NotFound
from aibox.runtimes.inside.helper import BEGUN
from aibox.store.client import Child, Wiring, run_job
from tests.store import jobs
from tests.support.waiting import until

TOOLBOX = [sys.executable, "-m", "aibox.toolbox"]


@pytest.fixture(autouse=True)
def at_the_top(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])


def run(job, **wiring):
    return run_job(Child([*TOOLBOX, "job", "/nowhere"]), Wiring(**wiring), job)


def test_a_job_streams_both_ways_at_once_and_asks_its_questions():
    data, back, step = os.urandom(5_000_000), [], Mock()
    run(jobs.echo, feed=lambda stream: stream.write(data), drain=lambda stream: back.append(stream.read()))
    assert back == [data]
    assert run(jobs.ask, answer=lambda word: word == "yes", step=step) == [True, False]
    step.progress.assert_called_once_with(1, 2)


def test_each_way_to_fail_is_told_apart():
    with pytest.raises(NotFound, match="no such thing"):  # and not the broken pipe of its feed
        run(jobs.refuse, feed=lambda stream: stream.write(bytes(5_000_000)))
    with pytest.raises(Crashed, match=r"jobs\.crash") as crashed:
        run(jobs.crash)
    assert "KeyError: 'lost'" in crashed.value.log
    with pytest.raises(AiboxError, match=r"ended early \(exit code 7\)") as died:
        run(jobs.die)
    assert died.value.log == "last words"
    with pytest.raises(ZeroDivisionError):
        run(jobs.endless, step=Mock(progress=lambda *_: 1 / 0))


def start_in_helper(lock):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*TOOLBOX, "helper", "job", lock, "/nowhere"], **pipes)


@pytest.mark.parametrize("idle_s", ["0.05", "600"], ids=["idle", "stopped"])
def test_a_helper_ends_only_after_its_job_and_a_job_that_is_late_does_not_begin(tmp_path, idle_s):
    lock = tmp_path / "lock"
    job = start_in_helper(lock)
    assert job.stdout.read(1) == BEGUN
    request = {"module": jobs.__name__, "function": "endless", "args": [], "kwargs": {}, "fed": False}
    job.stdin.write(json.dumps(request).encode() + b"\n")
    job.stdin.flush()

    early = partial(signal.pthread_sigmask, signal.SIG_BLOCK, {signal.SIGTERM})  # so that it may come at once
    helper = subprocess.Popen([*TOOLBOX, "helper", "wait", lock, idle_s], preexec_fn=early)
    if idle_s == "600":
        helper.terminate()
    until(lambda: f"-> FLOCK  ADVISORY  WRITE {helper.pid} " in Path("/proc/locks").read_text())
    assert helper.poll() is None

    # The end of its input is all that a job in a container sees of a killed host process.
    assert b"aibox was ended" in job.communicate(timeout=60)[1]
    assert helper.wait(60) == 0
    late = start_in_helper(lock)
    assert (late.communicate()[0], late.returncode) == (b"", 1)
