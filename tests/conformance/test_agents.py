"""The real Claude Code and Codex, against the scripted model."""

import os

import pytest

pytestmark = pytest.mark.usefixtures("agents")


@pytest.mark.both_users
def test_each_agent_writes_a_file_that_belongs_to_the_user(shop):
    assert "done" in shop.aibox("--yolo", "-p", "RUN: echo by claude > claude.txt").stdout
    assert "done" in shop.codex("--yolo", "RUN: echo by codex > codex.txt").stdout
    for name in ("claude", "codex"):
        assert (shop.path / f"{name}.txt").read_text() == f"by {name}\n"
        assert (shop.path / f"{name}.txt").stat().st_uid == os.getuid()
    assert sorted(os.listdir(shop.path)) == ["claude.txt", "codex.txt"]


@pytest.mark.both_users
def test_claude_opens_at_its_prompt_in_a_second_project(shop, blog, terminal):
    shop.claude("-p", "hello")
    screen = terminal(blog)
    screen.type("aibox")
    screen.expect(r"^❯")
    screen.tmux("send-keys", "-l", "good morning")
    screen.expect("❯.good morning")
    screen.press("Enter")
    screen.expect("echo: ")
    assert "claude" in blog.status["programs"]
