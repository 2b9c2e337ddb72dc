"""The status of running agents, and what each agent's own files say about it."""

import json
import os
import time
from datetime import UTC, datetime

import pytest

from aibox.agents.inside import attention, status
from aibox.agents.inside.claude import hooks as claude
from aibox.agents.inside.codex import hooks as codex
from aibox.agents.inside.copilot import hooks as copilot
from aibox.agents.inside.opencode import hooks as opencode
from aibox.agents.inside.status import Observation, Run
from aibox.core import presence, processes
from aibox.core.names import hash6
from aibox.detached.inside.records import Program
from aibox.store import layout
from aibox.store.inside import projects
from tests.agents.test_rest import ASLEEP, agent

ONE, TWO = "11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222"


def publish(root, path, slot, **fields):
    projects.claim(root, path)
    (folder := root / layout.home(path) / status.FOLDER).mkdir(parents=True, exist_ok=True)
    (folder / f"{slot}.json").write_text(json.dumps(fields))
    return presence.hold(folder / f"{slot}.lock")


def test_an_agent_that_was_killed_is_not_listed(tmp_path):
    lock = publish(tmp_path, "/shop", 0, agent="claude", state="working", conversation=ONE)
    (placed,) = status.everywhere(tmp_path)
    assert (placed.path, placed.live.state, placed.live.conversation) == ("/shop", "working", ONE)
    os.close(lock)
    assert status.everywhere(tmp_path) == []


def test_a_status_file_cannot_smuggle_text_or_claim_another_sandboxs_program(tmp_path):
    foreign = f"{hash6('/blog')}-aaaa"
    odd = {"conversation": "--help", "remote": "x\x1b[2J", "pid": -1, "since": 1e99, "cpu_percent": "9"}
    locks = [
        publish(tmp_path, "/shop", 0, agent="codex", program=foreign, state=[], **odd),
        publish(tmp_path, "/shop", 1, agent="\x1b]0;title\a"),
    ]
    assert [placed.live for placed in status.everywhere(tmp_path)] == [
        status.LiveAgent("codex", "", "waiting", 0, None, None, 0, 0, 0, 0, rested=None)
    ]
    for lock in locks:
        os.close(lock)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([], Observation()),
        (["-p", "hello"], Observation(working=True)),
        (["--session-id", ONE], Observation(conversation=ONE)),
        ([f"--resume={ONE}"], Observation(conversation=ONE)),
        (["--resume", ONE, "--fork-session"], Observation()),
        (["--resume", "a title"], Observation()),
    ],
)
def test_claude_is_known_from_its_arguments_until_it_says_more(tmp_path, args, expected):
    assert next(claude.observe(Run(7, args, tmp_path, time.time()))) == expected


def test_claude_is_believed_but_not_an_earlier_one_with_its_pid(tmp_path):
    (file := tmp_path / ".claude/sessions/7.json").parent.mkdir(parents=True)
    observations = claude.observe(Run(7, [], tmp_path, started=1_800_000_000))
    for started, said_status, expected in [
        (1_700_000_000_000, "busy", Observation()),
        (1_800_000_000_500, "busy", Observation(True, TWO, "session_01")),
        (1_800_000_000_500, "waiting", Observation(False, TWO, "session_01", blocked="answer")),
        (1_800_000_000_500, "idle", Observation(False, TWO, "session_01")),
    ]:
        said = {
            "startedAt": started,
            "status": said_status,
            "sessionId": TWO,
            "bridgeSessionId": "session_01",
        }
        file.write_text(json.dumps(said))
        assert next(observations) == expected


@pytest.mark.parametrize(
    ("state", "since", "typed", "drawn", "rested", "now", "settled"),
    [
        ("waiting", 100, 0, 0, 100, 999, False),  # it is starting, and has drawn nothing yet
        ("waiting", 100, 0, 102, 0, 999, False),  # on a loaded machine
        ("waiting", 100, 0, 102, 100, 110, True),  # it has no prompt
        ("waiting", 105, 0, 105, 0, 105, True),
        ("waiting", 105, 120, 105, 100, 999, False),  # it has not yet taken up the next prompt
        ("waiting", 105, 120, 121, 120, 130, True),  # that was a slash command
        ("working", 105, 0, 105, 100, 999, False),
        ("waiting", 100, 0, 109, None, 110, False),  # an older aibox started it
        ("waiting", 100, 0, 102, None, 110, True),
    ],
)
def test_an_agent_that_has_not_yet_taken_up_its_prompt_is_not_done(
    state, since, typed, drawn, rested, now, settled
):
    live = status.LiveAgent("claude", "", state, 7, "id", None, 0, 0, started=100, since=since, rested=rested)
    program = Program("id", ["claude"], "", 99, typed=typed, drawn=drawn)
    assert attention.has_settled(live, program, now) == settled


@pytest.mark.parametrize("last", [("permission.completed", "abort"), ("abort", "permission.completed")])
def test_copilot_waits_after_a_refusal_whichever_record_comes_first(tmp_path, last):
    log = tmp_path / f".copilot/session-state/{ONE}/events.jsonl"
    log.parent.mkdir(parents=True)
    stamp, data = datetime.now(UTC).isoformat(), {"permissionRequest": {"kind": "shell"}}
    kinds = ("assistant.turn_start", "permission.requested", *last)
    log.write_text("".join(json.dumps({"timestamp": stamp, "type": it, "data": data}) + "\n" for it in kinds))
    assert next(copilot.observe(Run(os.getpid(), [], tmp_path, time.time() - 9))) == Observation(False, ONE)


def test_opencode_has_worked_after_an_answer_however_soon_its_turn_ended(tmp_path):
    """Or `wait` would not hold on for its last words."""
    (event := tmp_path / "0.event").write_text('{"waiting_for": "permission", "time": 1}')
    observations = opencode.observe(Run(7, [], tmp_path, 0, event))
    assert next(observations).blocked
    event.unlink()
    assert [next(observations).working for _ in range(2)] == [True, False]


def test_codex_works_from_the_start_of_a_turn_to_its_end(tmp_path, monkeypatch):
    rollout = tmp_path / f"rollout-2026-01-01T10-00-00-{ONE}.jsonl"
    monkeypatch.setattr(processes, "open_files", lambda _: ["/dev/null", str(rollout)])

    def after(kind, when=None, end="\n", **more):
        stamp = when or datetime.now(UTC).isoformat()
        line = {"timestamp": stamp, "type": "event_msg", "payload": {"type": kind, **more}}
        with rollout.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + end)
        return next(observations)

    monkeypatch.setattr(codex, "_DIALOG_DELAY_S", 999)
    observations = codex.observe(Run(os.getpid(), ["resume"], tmp_path, time.time()))
    assert after("task_started", when="2020-01-01T10:00:00.000Z") == Observation(
        False, ONE
    )  # killed, long ago
    assert after("task_started").working
    assert after("function_call", name="request_user_input").working  # its dialog takes no answer yet
    monkeypatch.setattr(codex, "_DIALOG_DELAY_S", 0)
    assert not next(observations).working
    assert after("function_call_output").working
    assert not after("turn_aborted").working
    assert after("task_started").working
    assert after("task_complete", end="").working  # still being written


def test_codex_in_a_terminal_works_once_each_permission_is_answered(tmp_path, monkeypatch):
    rollout = tmp_path / f"rollout-2026-01-01T10-00-00-{ONE}.jsonl"
    monkeypatch.setattr(processes, "open_files", lambda _: [str(rollout)])

    def add(path, **fields):
        with path.open("a") as file:
            file.write(json.dumps(fields, separators=(",", ":")) + "\n")

    def blocked_after(*steps):
        for step in steps:
            now = datetime.now(UTC)
            if step == "ask":
                (tmp_path / "0.event").unlink(missing_ok=True)
                for name in ("0.event", "0.asked"):
                    add(tmp_path / name, waiting_for="permission", time=now.timestamp())
            elif step == "ResolveElicitation":
                add(tmp_path / "0.log", ts=now.isoformat(), dir="from_tui", kind="op", payload={step: {}})
            else:
                add(rollout, timestamp=now.isoformat(), type="event_msg", payload={"type": step})
        return [next(observations) for _ in range(3)][-1].blocked

    with agent(ASLEEP) as pid:
        observations = codex.observe(Run(pid, [], tmp_path, time.time() - 1, tmp_path / "0.event"))
        assert not blocked_after("task_started")
        assert blocked_after("function_call", "ask", "ask")
        assert blocked_after("ResolveElicitation")
        assert not blocked_after("ResolveElicitation")
        assert blocked_after("ResolveElicitation", "ask")  # the first answered a server's own question
        assert not blocked_after("turn_aborted")
        assert blocked_after("task_started", "function_call", "ask")
        assert not blocked_after("ResolveElicitation")


def test_codex_logs_its_answers_for_aibox_unless_the_user_wants_that_log():
    outer = codex.variables({"AIBOX_EVENT_FILE": "/h/.aibox/live/0.event"})
    inner = codex.variables(outer | {"AIBOX_EVENT_FILE": "/h/.aibox/live/1.event"})
    assert inner["CODEX_TUI_SESSION_LOG_PATH"] == "/h/.aibox/live/1.log"
    assert not codex.variables(
        {"AIBOX_EVENT_FILE": "/h/.aibox/live/0.event", "CODEX_TUI_RECORD_SESSION": "1"}
    )
