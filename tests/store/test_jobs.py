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

from aibox.config.folders import Folders
from aibox.core.errors import AiboxError, Crashed, NotFound
from aibox.runtimes.inside.helper import BEGUN
from aibox.store.client import Child, Store, Wiring, run_job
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


def test_jobs_in_a_series_share_a_process_until_one_fails_or_ends_its_streams(tmp_path):
    folders = Folders("test", *[tmp_path] * 5)
    store, said = Store("", folders, lambda _: Child([*TOOLBOX, "job", "/nowhere"]), lambda: True), []

    def one_line(feed):
        wiring = Wiring(feed, lambda stream: said.append(stream.readline()), delimited=True)
        return store.stream(wiring, jobs.one_line)

    with store.series():
        first = store.call(jobs.pid)
        assert one_line(lambda stream: stream.write(b"hi\n")) == store.call(jobs.pid) == first
        with pytest.raises(NotFound):
            store.call(jobs.refuse)
        assert (second := store.call(jobs.pid)) != first
        store.stream(Wiring(lambda it: it.write(b"all"), lambda it: said.append(it.read())), jobs.echo)
        assert (third := store.call(jobs.pid)) != second and said == [b"hi\n", b"all"]
        with pytest.raises(ZeroDivisionError):  # and the job is not left waiting for its line
            one_line(lambda _: 1 / 0)
        last = store.call(jobs.pid)
    assert not any(Path(f"/proc/{pid}").exists() for pid in (first, second, third, last))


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
