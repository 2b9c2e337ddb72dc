"""An agent's record, and what follows from it without any hooks."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import aibox
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.install import link_program
from aibox.agents.inside.start import arguments, share_login
from aibox.cli.commands import COMMANDS
from aibox.core.agent import Agent, builtin_agents, pack_records, records_text, unpack_records
from aibox.core.errors import AiboxError

MINE = Agent("mine", "npm:my-agent", flags=("--ui", "plain"), yolo=("--mode=auto",), subcommands=("login",))
AGENTS = {**builtin_agents(), "mine": MINE}
BYPASS = "--dangerously-skip-permissions"


@pytest.mark.parametrize("name", AGENTS)
def test_a_record_reaches_the_sandbox_unchanged(name):
    packed = pack_records(records_text(AGENTS.values()))
    assert Agent.from_table(unpack_records(packed)[name]) == AGENTS[name]


def test_the_help_has_each_records_title():
    for name, agent in builtin_agents().items():
        assert f"Run {agent.title} in " in COMMANDS[name].summary


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"package": "my-agent"}, 'like "npm:my-agent"'),
        ({"package": "npm:"}, 'like "npm:my-agent"'),
        ({"package": "npm:a", "login_files": [".a/auth", ".b/auth"]}, "names should differ"),
    ],
)
def test_a_record_that_cannot_work_is_refused(table, problem):
    with pytest.raises(ValueError, match=problem):
        Agent.from_table({"name": "mine", **table})


@pytest.mark.parametrize(
    ("name", "given", "with_yolo"),
    [
        ("mine", ["hi"], ["--ui", "plain", "--mode=auto", "hi"]),
        ("mine", ["--ui=rich", "--mode", "ask"], ["--ui=rich", "--mode", "ask"]),
        ("mine", ["--", "--ui"], ["--ui", "plain", "--mode=auto", "--", "--ui"]),
        ("mine", ["login"], ["login"]),
        ("codex", ["--yolo"], ["--no-daemon", "--yolo"]),
        ("claude", ["-p", "logs"], [BYPASS, "-p", "logs"]),
        ("claude", ["logs", "my-session"], ["logs", "my-session"]),
        ("claude", ["not-known-yet", "x"], ["not-known-yet", BYPASS, "x"]),
    ],
)
def test_flags_are_added_once_and_hide_no_subcommand(name, given, with_yolo, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    assert arguments(AGENTS[name], given, True) == with_yolo
    assert not [word for word in arguments(AGENTS[name], given, False) if "dangerously" in word]


def test_a_login_that_is_not_json_is_shared(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / ".token").write_text("made-up")
    agent = Agent("mine", "npm:my-agent", login_files=(".token",))
    share_login(agent, Start(tmp_path, "/shop", tmp_path, tmp_path / "shared", {}))
    assert (tmp_path / "shared/.token").read_text() == "made-up"


def test_of_several_programs_the_record_must_name_one(tmp_path):
    for name in ("cli", "server"):
        (tmp_path / name).write_text(name)
    with pytest.raises(AiboxError, match="my-agent has no program mine") as raised:
        link_program(MINE, tmp_path)
    assert "one of: cli, server" in raised.value.hint
    assert link_program(Agent("mine", "npm:a", command="cli"), tmp_path).read_text() == "cli"


def test_one_file_adds_a_built_in_agent(tmp_path):
    package = shutil.copytree(Path(aibox.__file__).parent, tmp_path / "aibox")
    (package / "agents/inside/mine").mkdir()
    (package / "agents/inside/mine/record.toml").write_text('package = "npm:my-agent"')
    check = """
from aibox.agents.inside.hooks import Hooks, hooks_of
from aibox.agents.inside.transcripts import readers
from aibox.backup.inside.merge import movers
from aibox.cli.commands import overview
from aibox.config.model import Settings
from aibox.core.agent import builtin_agents
from aibox.core.arguments import parse

launch = parse(["mine", "hi", "--yolo"])
assert launch.launches and launch.options.yolo and launch.argv("sh") == ["mine", "hi"]
assert "Run mine in it." in overview() and "mine" in Settings().logins
assert builtin_agents()["mine"].package_name == "my-agent"
assert hooks_of("mine") == Hooks() and "mine" not in readers() and movers()
"""
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)
