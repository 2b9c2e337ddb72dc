"""What an agent waits for, from its hooks to its status."""

import io
import json
import os
import sys
import time
from pathlib import Path

import pytest

from aibox.agents.inside import events, status
from aibox.agents.inside.events import Event
from aibox.agents.inside.status import Observation, Publisher
from aibox.detached.inside import records
from aibox.sandboxes import programs
from tests.support.waiting import until

ASKED = {"questions": [{"question": "Which one?"}, {"question": "Why?"}]}


def permission(tool, given):
    return {"hook_event_name": "PermissionRequest", "tool_name": tool, "tool_input": given}


def ask(monkeypatch, command):
    said = json.dumps(permission("Bash", {"command": command})).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(said)))
    assert events.main([]) == 0


@pytest.mark.parametrize(
    ("said", "event"),
    [
        ({"hook_event_name": "Stop", "last_assistant_message": None}, Event("prompt", "")),
        ({"hook_event_name": "AfterAgent", "prompt_response": "Done.\n"}, Event("prompt", "Done.")),
        (permission("Edit", {"file_path": "/a"}), Event("permission", "Edit: /a")),
        (permission("mcp__mail__send", {}), Event("permission", "mcp__mail__send")),
        (permission("AskUserQuestion", ASKED), Event("answer", "Which one?\nWhy?")),
        (permission("ExitPlanMode", {"plan": "# Plan"}), Event("answer", "Go ahead with this plan?\n# Plan")),
        (permission("Bash", {"command": "x" * 2000}), Event("permission", f"Bash: {'x' * 993}…")),
        ({"notification_type": "ToolPermission", "details": {"command": "ls"}}, Event("permission", "ls")),
        (
            {"notification_type": "ToolPermission", "details": {"filePath": "/a"}},
            Event("permission", "Edit: /a"),
        ),
        ({"hook_event_name": "SessionStart"}, None),
        ([], None),
    ],
)
def test_a_hook_says_what_its_agent_waits_for(said, event):
    assert events.from_hook(said) == event


@pytest.mark.parametrize("allowed", [True, False])
def test_a_question_stands_until_it_is_answered(tmp_path, monkeypatch, allowed):
    monkeypatch.setattr(status, "LOOK_S", 0.01)
    monkeypatch.setattr(status, "_HOOK_DELAY_S", 0.05)
    monkeypatch.setenv(events.FILE, "")
    monkeypatch.delenv("AIBOX_PROGRAM", raising=False)
    now = [Observation(working=True)]

    def becomes(observation, *expected):
        now[0] = observation
        until(lambda: [(it.waiting_for, it.question) for it in status.read(tmp_path)] == [expected])

    with Publisher("claude", lambda _: iter(lambda: now[0], None), tmp_path) as publisher:
        publisher.follow(os.getpid(), [])
        ask(monkeypatch, "ls")
        becomes(Observation(working=True), None, None)
        becomes(Observation(blocked="answer"), "permission", "Bash: ls")
        if allowed:
            becomes(Observation(working=True), None, None)
        becomes(Observation(), "prompt", None)


def test_the_end_of_each_turn_is_told_even_of_one_too_short_to_see(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "LOOK_S", 0.01)
    monkeypatch.setattr(status, "_TURN_OVER_S", 0.01)
    monkeypatch.setenv(events.FILE, "")
    monkeypatch.delenv("AIBOX_PROGRAM", raising=False)
    told = []

    with Publisher("claude", lambda _: iter(Observation, None), tmp_path) as publisher:
        publisher.follow(os.getpid(), [], told.append)
        until(lambda: len(told) == 1, "the wait for the first prompt")
        Path(os.environ[events.FILE]).write_text('{"waiting_for": "prompt", "question": "done", "time": 1}')
        over = time.time()
        until(lambda: len(told) == 2, "the wait for the second")
    assert told[0] < told[1] < over  # when each began


@pytest.mark.parametrize("is_same_wait", [True, False])
def test_an_answer_still_counts_if_the_hook_comes_after_the_dialog(tmp_path, monkeypatch, is_same_wait):
    """An answer names the `since` that the user saw."""
    monkeypatch.setenv(events.FILE, "")
    monkeypatch.delenv("AIBOX_PROGRAM", raising=False)
    monkeypatch.setattr(status, "LOOK_S", 0.01)
    began, seen = time.time(), []

    def observe(_):
        yield Observation(blocked="permission", blocked_at=began)
        seen.extend(status.read(tmp_path))
        blocked_at = began if is_same_wait else time.time()
        ask(monkeypatch, "ls")
        while True:
            yield Observation(blocked="permission", blocked_at=blocked_at)

    with Publisher("claude", observe, tmp_path) as publisher:
        publisher.follow(os.getpid(), [])
        [named] = until(lambda: [it for it in status.read(tmp_path) if it.question == "Bash: ls"])
    assert (seen[0].question, seen[0].since == named.since) == (None, is_same_wait)


def test_no_one_of_several_open_questions_is_taken_for_the_one_on_the_screen(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "LOOK_S", 0.01)
    monkeypatch.setattr(status, "_NEXT_QUESTION_S", 0)
    monkeypatch.setattr(status.Announcer, "update", lambda *_: None)
    monkeypatch.setenv(events.FILE, "")
    monkeypatch.setenv("AIBOX_PROGRAM", name := "abc123-k7mp")
    now = [Observation(blocked="permission", blocked_at=time.time())]

    def live(question):
        return until(lambda: [it for it in status.read(tmp_path) if it.question == question])[0]

    with Publisher("claude", lambda _: iter(lambda: now[0], None), tmp_path) as publisher:
        publisher.follow(os.getpid(), [])
        ask(monkeypatch, "rm -r src")
        ask(monkeypatch, "ls")
        first = live(both := f"{events.SEVERAL}\n• Bash: rm -r src\n• Bash: ls")
        assert programs.questions([(name, first)])[1].endswith("shows: • Bash: rm -r src • Bash: ls")

        # The agent shows the next one without a sign, and that must take an answer too.
        records.write(records.Snapshot(records.Program(name, [], "", 0, typed=time.time()), ""), tmp_path)
        until(lambda: live(both).since > first.since)

        now[0] = Observation(blocked="permission", blocked_at=time.time())
        ask(monkeypatch, "make")
        live("Bash: make")
