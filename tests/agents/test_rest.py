"""Whether an agent rests. The looks come at once, so it gets no CPU between them, as under load."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from aibox.agents.inside import ready, rest, status
from aibox.agents.inside.rest import Rest, Stall
from aibox.agents.inside.status import Run
from aibox.core import processes
from aibox.detached.inside import records
from aibox.detached.inside.records import Program
from tests.support.waiting import until

QUIET_LOOKS = int(rest.QUIET_S / rest.LOOK_S)
SPIN = "def spin():\n    print(flush=True)\n    while os.getppid() != 1 and time.process_time() < 20: pass\n"
ASLEEP = "print(flush=True); input()"
RUNNING = {
    "itself": "spin()",
    "a thread": "threading.Thread(target=spin).start(); input()",
    "a child": "os.wait() if os.fork() else spin()",
}


@contextmanager
def agent(code):
    argv = [sys.executable, "-c", f"import os, threading, time\n{SPIN}{code}"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as process:
        try:
            process.stdout.readline()
            if code == ASLEEP:
                until(lambda: b") S " in processes.Process(process.pid).read("stat"))
            yield process.pid
        finally:
            os.killpg(process.pid, 9)


@pytest.mark.parametrize("who", RUNNING)
def test_one_that_wants_the_cpu_neither_rests_nor_waits_for_approval(who):
    with agent(RUNNING[who]) as pid:
        watched, stall = Rest(pid), Stall(pid)
        stall.look(called=False)
        assert not any(watched.look(1, 2) or stall.look(called=True) for _ in range(2 * QUIET_LOOKS))


def test_one_that_sleeps_rests_until_its_screen_changes_or_it_gets_input():
    with agent(ASLEEP) as pid:
        watched = Rest(pid)
        assert not any(watched.look(1, 0) for _ in range(2 * QUIET_LOOKS))  # it has drawn nothing yet
        for given, drawn in ((1, 2), (1, 3), (4, 3)):
            seen = [watched.look(given, drawn) for _ in range(QUIET_LOOKS + 1)]
            assert seen == [False] * (QUIET_LOOKS - 1) + [True, True]


def test_a_screen_that_never_comes_to_rest_holds_nobody_up_for_ever(monkeypatch):
    monkeypatch.setattr(rest, "_TIMEOUT_S", 10)
    with agent(ASLEEP) as pid:
        watched = Rest(pid)
        assert [watched.look(1, drawn) for drawn in range(20)] == [False] * 19 + [True]
        assert not watched.look(21, 20)


@pytest.mark.parametrize(("code", "working"), [(ASLEEP, False), (RUNNING["itself"], True)])
def test_an_agent_of_the_users_own_works_until_it_rests(tmp_path, monkeypatch, code, working):
    monkeypatch.setattr(os, "isatty", lambda _: True)
    with agent(code) as pid:
        observations = status._observe_screen(Run(pid, [], tmp_path, 1, program="abc123-aaaa"))
        for drawn in (2, 3):
            records.write(records.Snapshot(Program("abc123-aaaa", [], "", 0, drawn=drawn), ""), tmp_path)
            seen = [next(observations).working for _ in range(QUIET_LOOKS)]
            assert (seen[0], seen[-1]) == (True, working)


@pytest.mark.parametrize(("rested", "takes"), [(None, False), (0, False), (100, True)])
def test_the_first_text_waits_for_an_agent_that_has_drawn_but_is_starting(monkeypatch, rested, takes):
    """With None, it has no status yet: a warning of aibox's own is on its screen."""
    live = status.LiveAgent("gemini", "", "waiting", 7, "id", None, 0, 0, 100, 100, rested=rested)
    monkeypatch.setattr(status, "read", lambda: [] if rested is None else [live])
    started = time.time() if rested is None else 99
    assert ready._takes_keys(Program("id", ["gemini"], "", started, drawn=101)) == takes


@pytest.mark.parametrize(("state", "since"), [("working", 100), ("waiting", 105)])
def test_one_of_the_users_own_takes_the_first_text_only_at_rest(tmp_path, monkeypatch, state, since):
    """It seems to work while it starts, and to wait if it sleeps before it has drawn anything."""
    (tmp_path / "mine").symlink_to("aibox-agent")
    (tmp_path / "sudo").touch()
    monkeypatch.setattr(ready, "_OWN_AGENTS", tmp_path)
    for name, rested, takes in (("mine", 0, False), ("mine", 100, True), ("sudo", 0, True)):
        live = [status.LiveAgent("mine", "", state, 7, "id", None, 0, 0, 100, since, rested=rested)]
        monkeypatch.setattr(status, "read", live.copy)
        assert ready._takes_keys(Program("id", [name], "", 99)) == takes
