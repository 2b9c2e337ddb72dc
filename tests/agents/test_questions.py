"""Each real agent, at its own questions."""

import json
import subprocess
import sys
from datetime import datetime

import pytest

from tests.agents.test_other_agents import point_at_model

pytestmark = pytest.mark.slow

OPTIONS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cool"}]
ASKED = {"question": "Which colour?", "header": "Colour", "options": OPTIONS}
COLOUR = {"type": "string", "enum": ["Red", "Blue"]}
QUESTIONS = {
    "claude": ("AskUserQuestion", {"questions": [ASKED | {"multiSelect": False}]}),
    "codex": ("request_user_input", {"questions": [ASKED | {"id": "colour"}]}),
    "gemini": ("ask_user", {"questions": [ASKED | {"type": "choice"}]}),
    "opencode": ("question", {"questions": [ASKED]}),
    "copilot": (
        "ask_user",
        {"message": "Which colour?", "requestedSchema": {"properties": {"colour": COLOUR}}},
    ),
}
# What the page calls.
ANSWER = """
import sys
from aibox.console.terminal import Terminal
from aibox.context import Context
from aibox.core.arguments import Options
from aibox.sandboxes.programs import answer
answer(Context(Options(), Terminal()), sys.argv[1], allow=sys.argv[2] == "True", since=float(sys.argv[3]))
"""


def start(name, machine, shop, prompt):
    """In a mode in which it asks for permission."""
    if name in ("opencode", "copilot", "pi"):
        (shop.path / "opencode.json").write_text('{"permission": {"bash": "ask"}}')
        args = point_at_model(name, machine, shop)[:-1]
    else:
        machine.use_model(machine.model)
        machine.env |= {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": machine.model}
        asks = ["--enable", "default_mode_request_user_input"]
        args = {
            "claude": ["--permission-mode", "manual"],
            "codex": [*machine.codex_settings, *asks],
            "gemini": ["-i"],
        }[name]
    machine.give_agents([name])
    return shop.aibox("--detach", name, *args, prompt).stdout.strip()


@pytest.mark.parametrize("name", [*QUESTIONS, "pi"])
def test_done_a_permission_and_a_question_are_told_apart(machine, shop, model, name):
    def waits_for(kind, words=""):
        done = machine.aibox("wait", program, "--json", "--timeout", "300", code=None)
        seen = json.loads(done.stdout or '{"programs": [{}]}')["programs"][0]
        assert (seen.get("waiting_for"), words in (seen.get("question") or "")) == (kind, True), (
            f"{seen}\n{machine.aibox('peek', program).stdout}"
        )

    def answer(allow, since):
        argv = [sys.executable, "-c", ANSWER, program, str(allow), since]
        return subprocess.run(argv, cwd=shop.path, env=machine.env, capture_output=True, text=True).stderr

    def asks_and_is_told(allow):
        (shop.path / "build").mkdir(exist_ok=True)
        machine.aibox("send", program, "RUN: rm -rf ./build")
        waits_for("permission", "rm -rf ./build")
        [live] = machine.json("status", "--watch")["agents"]
        since = str(datetime.fromisoformat(live["since"]).timestamp())
        assert answer(allow, since) == ""
        assert "no longer open" in answer(allow, since)
        waits_for("prompt", "done:" if allow else "")
        assert (shop.path / "build").exists() != allow

    machine.model = model
    program = start(name, machine, shop, "all well?")
    waits_for("prompt", "echo: ")
    if name == "pi":  # it asks nothing
        return
    asks_and_is_told(True)

    tool, arguments = QUESTIONS[name]
    machine.aibox("send", program, f"CALL: {tool} {json.dumps(arguments)}")
    waits_for("answer", "Which colour?")
    [row] = [row for row in machine.json("sessions", "list")["sessions"] if row["program"] == program]
    assert (row["waiting_for"], row["question"]) == ("answer", "Which colour?")
    machine.aibox("send", program, "")
    waits_for("prompt", "Red")
    asks_and_is_told(False)  # last, since the scripted model would take the next prompt for the tool's result
    assert machine.aibox("sessions", "export", row["id"]).stdout.count("```denied") == 1


def test_claudes_plan_mode_writes_nothing_unasked(machine, agents, shop):
    write = json.dumps({"file_path": str(shop.path / "made"), "content": "x"})
    program = shop.aibox("--detach", "claude", "--permission-mode", "plan", f"CALL: Write {write}").stdout
    [seen] = machine.json("wait", program.strip(), "--timeout", "300")["programs"]
    assert seen["waiting_for"] == "permission"
    assert not (shop.path / "made").exists()
