"""Each real agent, at its own questions."""

import json
import shlex
import subprocess
import sys
from datetime import datetime

import pytest

from tests.agents.test_other_agents import point_at_model
from tests.support.waiting import until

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
from aibox.conversations.steering import answer
answer(Context(Options(), Terminal()), sys.argv[1], allow=sys.argv[2] == "True", since=float(sys.argv[3]))
"""
# An MCP server, whose one tool runs until there is a file `go`.
SERVER = """
import json, os, sys, time
about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "slow", "version": "1"}}
for asked in map(json.loads, sys.stdin):
    while asked.get("method") == "tools/call" and not os.path.exists("go"):
        open("called", "w").close()
        time.sleep(0.2)
    result = {
        "initialize": about | {"protocolVersion": "2025-06-18"},
        "tools/list": {"tools": [{"name": "nap", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": "rested"}]},
    }.get(asked.get("method"), {})
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def answer(shop, program, allow):
    """Returns the error of a second answer to the same question."""
    [live] = shop.json("status", "--watch")["agents"]
    argv = [
        sys.executable,
        "-c",
        ANSWER,
        program,
        str(allow),
        str(datetime.fromisoformat(live["since"]).timestamp()),
    ]
    options = {"cwd": shop.path, "env": shop.machine.env, "capture_output": True, "text": True}
    assert subprocess.run(argv, **options).stderr == ""
    return subprocess.run(argv, **options).stderr


def start(name, machine, shop, prompt, *more):
    return shop.aibox("--detach", *asking(name, machine, shop, *more), prompt).stdout.strip()


def asking(name, machine, shop, *more):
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
    return [name, *more, *args]


@pytest.mark.parametrize("name", [*QUESTIONS, "pi"])
def test_done_a_permission_and_a_question_are_told_apart(machine, shop, model, name):
    def waits_for(kind, words=""):
        done = machine.aibox("wait", program, "--json", "--timeout", "300", code=None)
        seen = json.loads(done.stdout or '{"programs": [{}]}')["programs"][0]
        assert (seen.get("waiting_for"), words in (seen.get("question") or "")) == (kind, True), (
            f"{seen}\n{machine.aibox('peek', program).stdout}"
        )

    def asks_and_is_told(allow):
        (shop.path / "build").mkdir(exist_ok=True)
        machine.aibox("send", program, "RUN: rm -rf ./build")
        waits_for("permission", "rm -rf ./build")
        assert "no longer open" in answer(shop, program, allow)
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


def waiting_for(machine, program):
    return machine.json("wait", program, "--timeout", "300")["programs"][0]["waiting_for"]


def add_server(shop, ui):
    settings = {"mcpServers": {"slow": {"command": "python3", "args": ["slow.py"]}}, "ui": ui}
    (shop.path / "slow.py").write_text(SERVER)
    for file, text in {
        ".codex/config.toml": 'mcp_servers.slow = { command = "python3", args = ["slow.py"] }',
        ".gemini/settings.json": json.dumps(settings),
    }.items():
        (shop.path / file).parent.mkdir()
        (shop.path / file).write_text(text)


WITH_A_TOOL = pytest.mark.parametrize(
    ("name", "tool", "ui"),
    [
        ("codex", "mcp__slow.nap", {}),
        ("gemini", "mcp_slow_nap", {}),
        pytest.param("gemini", "mcp_slow_nap", {"dynamicWindowTitle": False}, id="gemini-fixed-title"),
        pytest.param("gemini", "mcp_slow_nap", {"hideWindowTitle": True}, id="gemini-no-title"),
    ],
)


@WITH_A_TOOL
def test_an_agent_works_while_an_mcp_tool_runs_that_was_allowed(machine, shop, model, name, tool, ui):
    add_server(shop, ui)
    machine.model = model
    program = start(name, machine, shop, "all well?")
    assert waiting_for(machine, program) == "prompt"
    machine.aibox("send", program, f"CALL: {tool} {{}}")
    assert waiting_for(machine, program) == "permission"
    answer(shop, program, True)
    until((shop.path / "called").exists)
    until(lambda: machine.json("ps")["programs"][0]["agent_state"] == "working")
    machine.aibox("wait", program, "--timeout", "8", code=124)
    (shop.path / "go").touch()
    assert waiting_for(machine, program) == "prompt"


@WITH_A_TOOL
def test_so_does_one_in_a_terminal_whose_screen_is_not_known(machine, shop, model, terminal, name, tool, ui):
    def seen():
        return [(each["state"], each["waiting_for"]) for each in machine.json("status", "-w")["agents"]]

    def becomes(*wanted):
        until(lambda: seen() == [wanted], lambda: f"{wanted}, not {seen()}:\n{screen.text}", seconds=240)

    add_server(shop, ui)
    machine.model = model
    words = asking(name, machine, shop)
    screen = terminal(shop)
    screen.type(shlex.join(["aibox", *words, "all well?"]))
    until(lambda: "echo: " in screen.text, lambda: screen.text, seconds=240)
    for turn in range(2):  # the first answer does not count for the second question
        screen.paste(f"try {turn}\nCALL: {tool} {{}}")
        screen.expect(f"try {turn}")
        becomes("waiting", "prompt")
        screen.press("Enter")
        becomes("waiting", "permission")
        screen.press("Down", "Up")
        becomes("waiting", "permission")
        screen.press("1")
        until((shop.path / "called").exists)
        becomes("working", None)
        assert [seen() for _ in range(12)] == [[("working", None)]] * 12
        (shop.path / "go").touch()
        becomes("waiting", "prompt")
        assert "rested" in screen.text
        for file in ("go", "called"):
            (shop.path / file).unlink()


@pytest.mark.parametrize("permissions", [{}, {"disableAutoMode": "disable"}])
def test_allow_lets_claude_do_it_once_with_or_without_auto_mode(machine, shop, model, permissions):
    machine.model, settings = model, json.dumps({"permissions": permissions})
    program = start("claude", machine, shop, "RUN: mkdir made", "--settings", settings)
    assert waiting_for(machine, program) == "permission"
    assert ("auto mode" in machine.aibox("peek", program).stdout) != bool(permissions)
    assert "no longer open" in answer(shop, program, True)
    assert waiting_for(machine, program) == "prompt"
    (shop.path / "made").rmdir()
    machine.aibox("send", program, "RUN: mkdir made")
    assert waiting_for(machine, program) == "permission"
    assert not (shop.path / "made").exists()


def test_a_text_that_is_sent_as_an_agent_starts_is_its_first_prompt(machine, agents, shop):
    program = shop.aibox("--detach", "codex", *machine.codex_settings).stdout.strip()
    machine.aibox("send", program, "all well?")
    assert "echo: all well?" in machine.aibox("wait", program, "--timeout", "300").stdout


def test_claudes_plan_mode_writes_nothing_unasked(machine, agents, shop):
    write = json.dumps({"file_path": str(shop.path / "made"), "content": "x"})
    program = shop.aibox("--detach", "claude", "--permission-mode", "plan", f"CALL: Write {write}").stdout
    [seen] = machine.json("wait", program.strip(), "--timeout", "300")["programs"]
    assert seen["waiting_for"] == "permission"
    assert not (shop.path / "made").exists()
