import json
import os
from pathlib import Path

import pytest

from aibox.agents.inside import settings, start
from aibox.agents.inside.claude import profile as claude_profile
from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.start import share_login
from aibox.core.agent import builtin_agents

AGENTS = builtin_agents()


@pytest.mark.parametrize(
    ("own", "before", "now", "merged"),
    [
        ({}, {}, {"a": 1}, {"a": 1}),
        ({"a": 1}, {"a": 1}, {"a": 2}, {"a": 2}),
        ({"a": 1}, {"a": 1}, {}, {}),
        ({"a": 9}, {"a": 1}, {"a": 2}, {"a": 9}),
        ({"a": False}, {}, {"a": True}, {"a": False}),
        ({"e": {"x": 1, "y": 9}}, {"e": {"x": 1}}, {"e": {"x": 2}}, {"e": {"x": 2, "y": 9}}),
        ({"e": {"x": 1, "y": 9}}, {"e": {"x": 1}}, {}, {"e": {"y": 9}}),
    ],
)
def test_the_profile_gives_defaults_and_the_project_wins(own, before, now, merged):
    assert settings.merge_defaults(own, before, now) == merged


def test_files_follow_the_profile_until_the_project_changes_them(tmp_path):
    profile, own = tmp_path / "profile", tmp_path / "own"
    (profile / "commands").mkdir(parents=True)
    for name in "abc":
        (profile / "commands" / name).write_text("first")
    seen = settings.copy_defaults(profile, ["commands"], own, {})
    (own / "commands/a").write_text("mine")
    for name in "ab":
        (profile / "commands" / name).write_text("second")
    (profile / "commands/c").unlink()
    settings.copy_defaults(profile, ["commands"], own, seen)
    assert {path.name: path.read_text() for path in (own / "commands").iterdir()} == {
        "a": "mine",
        "b": "second",
    }


def test_an_import_from_a_sandbox_follows_no_link_and_takes_no_login(tmp_path):
    home = tmp_path / "home"
    (home / ".claude/commands").mkdir(parents=True)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/secret").write_text("of another project")
    (home / ".claude/commands/good.md").write_text("good")
    (home / ".claude/commands/link.md").symlink_to(tmp_path / "other/secret")
    (home / ".claude/skills").symlink_to(tmp_path / "other")
    os.mkfifo(home / ".claude/CLAUDE.md")
    server = {"command": "x", "env": {"GITHUB_TOKEN": "ghp", "OTHER_TOKEN": "${OTHER}", "MODE": "fast"}}
    (home / ".claude.json").write_text(json.dumps({"primaryApiKey": "sk", "mcpServers": {"s": server}}))

    files, left_out = claude_profile.collect(home, Path(".claude"), Path(".claude.json"), trusted=False)
    assert sorted(files) == ["commands/good.md", "mcp.json"]
    assert json.loads(files["mcp.json"])["mcpServers"]["s"]["env"] == {
        "OTHER_TOKEN": "${OTHER}",
        "MODE": "fast",
    }
    assert len(left_out) == 4


def test_the_note_fits_the_sandbox_and_keeps_the_users_own_text(tmp_path):
    path = tmp_path / "AGENTS.md"
    path.write_text("Mine.\n")
    start.write_note(path, {"AIBOX_PROJECT": "/p", "AIBOX_WORKSPACE": "fix"})
    assert "workspace `fix`" in path.read_text()
    start.write_note(path, {"AIBOX_PROJECT": "/p"})
    assert "`fix`" not in path.read_text()
    assert path.read_text().count("`/p`") == 1
    assert path.read_text().endswith("\nMine.\n")


def homes(tmp_path):
    for name in ("a", "b", "login"):
        (tmp_path / name).mkdir()
    return [Start(tmp_path / name, "/p", tmp_path, tmp_path / "login", {}) for name in "ab"]


def test_a_login_that_replaced_its_link_is_shared_again(tmp_path):
    first, second = homes(tmp_path)
    for home in (first, second):
        share_login(AGENTS["codex"], home)
    (first.home / ".codex/auth.json").unlink()
    (first.home / ".codex/auth.json").write_text('{"token": 1}')
    share_login(AGENTS["codex"], first)
    assert (first.home / ".codex/auth.json").is_symlink()
    assert (second.home / ".codex/auth.json").read_text() == '{"token": 1}'


def test_codex_is_told_how_to_sign_in_until_it_has(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(os, "isatty", lambda _: True)

    def said(**env):
        hooks_of("codex").prepare(Start(tmp_path, "/p", tmp_path, tmp_path, env))
        return capsys.readouterr().err

    assert "aibox ports forward 1455" in said(AIBOX_URL_BASE="p")
    assert said(AIBOX_URL_BASE="p", OPENAI_API_KEY="made-up") == ""
    assert said() == ""  # on the host's network, the browser finds it
    (tmp_path / "auth.json").write_text('{"token": 1}')
    assert said(AIBOX_URL_BASE="p") == ""


def test_a_console_login_is_shared_and_no_other_state(tmp_path):
    first, second = homes(tmp_path)

    def passed_on(state):
        (first.home / ".claude.json").write_text(json.dumps(state))
        for home in (first, second):
            share_login(AGENTS["claude"], home)
        return json.loads((second.home / ".claude.json").read_text())

    assert passed_on({"primaryApiKey": "sk", "mcpServers": {"s": {}}}) == {"primaryApiKey": "sk"}
    assert passed_on({}) == {"primaryApiKey": "sk"}  # its state was lost
    assert passed_on({"mcpServers": {}}) == {}  # it logged out


def test_any_file_of_the_profile_reaches_claudes_folder(tmp_path):
    (tmp_path / "profile/notes").mkdir(parents=True)
    (tmp_path / "profile/notes/style.md").write_text("Short words.")
    (tmp_path / "profile/mcp.json").write_text("{}")
    hooks_of("claude").prepare(Start(tmp_path, "/shop", tmp_path / "profile", None, {}))
    assert (tmp_path / ".claude/notes/style.md").read_text() == "Short words."
    assert not (tmp_path / ".claude/mcp.json").exists()
