"""Data as the bash tool and its first version left it."""

from aibox.store import layout
from tests.stores.trees import BLOG, SHOP, said

SHOP_ID = "11111111-1111-4111-8111-111111111111"
BLOG_ID = "22222222-2222-4222-8222-222222222222"


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def shared_config():
    """What one config folder held for two projects, conversations aside."""
    return {
        ".claude.json": {
            "theme": "light",
            "oauthAccount": {"emailAddress": "me@example.com"},
            "mcpServers": {"notes": {"command": "notes"}},
            "githubRepoPaths": {"me/other": ["/code/only-a-value"]},
            "lastFolder": SHOP,
            "projects": {SHOP: {"allowedTools": ["shop-tool"]}, BLOG: {"allowedTools": ["blog-tool"]}},
        },
        ".credentials.json": {"claudeAiOauth": {"refreshToken": "old-token"}},
        "settings.json": {"model": "opus"},
        "CLAUDE.md": "Be brief.",
        "commands/ship.md": "Ship it.",
        "history.jsonl": [
            {"display": "shop prompt", "project": SHOP, "sessionId": SHOP_ID, "timestamp": 1},
            {"display": "blog prompt", "project": BLOG, "timestamp": 2},
            {"display": "prompt from nowhere"},
        ],
        f"file-history/{SHOP_ID}/a@v1": "shop source",
        f"file-history/{BLOG_ID}/b@v1": "blog source",
        f"todos/{BLOG_ID}-agent-{BLOG_ID}.json": "blog todo",
        "statsig/id": "unknown to aibox",
    }


def conversations(path):
    name, session = {SHOP: ("shop", SHOP_ID), BLOG: ("blog", BLOG_ID)}[path]
    return {f"-code-{name}/{session}.jsonl": said(f"{name} talk", path)}


def v1():
    return shared_config() | inside("projects", conversations(SHOP) | conversations(BLOG))


def flat():
    return inside(".claude", v1()) | {".gitconfig": "[user]", ".ssh/id": "key", "notes.txt": "mine"}


def layout_2():
    files = {layout.MARKER: "2\n", "shared/local-bin/tool": "#!/bin/sh"}
    for path in (SHOP, BLOG):
        own = {layout.PATH_FILE: path, "home/.gitconfig": "[user]"}
        files |= inside(layout.project(path), own | inside("claude-projects", conversations(path)))
    return files | inside("shared/claude-cfg", shared_config())
