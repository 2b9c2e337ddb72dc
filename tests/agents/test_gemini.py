"""Gemini CLI: its arguments, its settings, its login and its live state."""

import json
import os
import time
from datetime import UTC, datetime

import pytest

from aibox.agents.inside.gemini import hooks as gemini
from aibox.agents.inside.gemini.hooks import ACCOUNTS, CREDENTIALS
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.start import arguments, share_login
from aibox.agents.inside.status import Observation, Run
from aibox.core.agent import builtin_agents
from tests.agents.test_rest import ASLEEP, agent


def start(root, name, **env):
    """What happens in a home before Gemini starts there."""
    (root / "login").mkdir(exist_ok=True)
    (root / name).mkdir(exist_ok=True)
    at = Start(root / name, "/shop", root / "profile", root / "login", env)
    share_login(builtin_agents()["gemini"], at)
    gemini.prepare(at)
    return at.home / ".gemini"


def method(folder):
    return json.loads((folder / "settings.json").read_text())["security"]["auth"].get("selectedType")


@pytest.mark.parametrize(
    ("given", "run"),
    [
        (["-p", "hi"], ["--yolo", "-p", "hi"]),
        (["-y"], ["-y"]),
        (["--approval-mode=plan"], ["--approval-mode=plan"]),
        (["mcp", "list"], ["mcp", "list"]),
    ],
)
def test_yolo_is_added_only_where_gemini_takes_it(given, run):
    assert arguments(builtin_agents()["gemini"], given, True) == run
    assert arguments(builtin_agents()["gemini"], given, False) == given


def test_a_login_a_refresh_and_a_logout_in_one_project_reach_another(tmp_path):
    shop = start(tmp_path, "shop")
    assert method(shop) is None
    for token in ("first", "refreshed"):
        (shop / "new").write_text(json.dumps({"access_token": token}))
        (shop / "new").rename(shop / CREDENTIALS)  # as Gemini does, over the link
        start(tmp_path, "shop")
        assert method(start(tmp_path, "blog", GEMINI_API_KEY="made-up")) == "gemini-api-key"
        blog = start(tmp_path, "blog")
        assert token in (blog / CREDENTIALS).read_text()
        assert method(blog) == "oauth-personal"

    os.utime(blog / CREDENTIALS, (1, 1))
    (blog / CREDENTIALS).unlink()
    (blog / ACCOUNTS).write_text('{"active": null, "old": ["me@example.com"]}')
    assert method(start(tmp_path, "blog", GEMINI_API_KEY="made-up")) == "gemini-api-key"
    assert not (shop / CREDENTIALS).exists()


def test_the_users_own_settings_win(tmp_path):
    settings = start(tmp_path, "shop", GEMINI_API_KEY="made-up") / "settings.json"
    settings.write_text('{"security": {"auth": {"selectedType": "vertex-ai"}}}')
    assert method(start(tmp_path, "shop", GEMINI_API_KEY="made-up")) == "vertex-ai"


@pytest.fixture
def asleep():
    with agent(ASLEEP) as pid:
        yield pid


def test_it_works_until_it_has_answered_or_asks_for_consent(tmp_path, asleep):
    (chats := tmp_path / ".gemini/tmp/shop/chats").mkdir(parents=True)
    observations = gemini.observe(Run(asleep, [], tmp_path, time.time() - 1, tmp_path / "0.event"))

    def after(name, kind, content, **more):
        if not (path := chats / f"session-{name}.jsonl").exists():
            path.write_text(json.dumps({"sessionId": name}) + "\n")
        message = {"timestamp": datetime.now(UTC).isoformat(), "type": kind, "content": content, **more}
        with path.open("a") as file:
            file.write(json.dumps(message) + "\n")
        return next(observations)

    assert after("one", "user", [{"text": "<session_context>"}]) == Observation(False, "one")
    assert after("one", "user", [{"text": "hello"}]).working
    assert after("one", "gemini", "", toolCalls=[{"name": "replace", "status": "scheduled"}]).working
    assert [next(observations).working for _ in range(2)] == [True, False]
    for title, working in (("✋  Action Required", False), ("✦  Working…", True), ("Gemini CLI", False)):
        (tmp_path / "0.log").write_text(title)
        assert next(observations).working == working
    assert after("one", "gemini", "", toolCalls=[{"name": "replace", "status": "success"}]).working
    assert after("one", "gemini", "", toolCalls=[{"name": "web_fetch", "status": "scheduled"}]).working
    assert not after("one", "gemini", "Done.").working
    os.utime(chats / "session-one.jsonl", (1, 1))
    assert after("two", "user", [{"text": "after /clear"}]) == Observation(True, "two")
