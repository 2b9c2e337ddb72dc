import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from aibox.backup.inside.manifest import projects_in
from aibox.core.errors import OldLayout
from aibox.store import layout
from aibox.store.inside.locks import opened
from tests.stores import older
from tests.stores.trees import BLOG, FROZEN, SHOP, build, killed_at, migrate, said, snapshot, texts, use


@pytest.fixture(params=["flat.tar.gz", "layout-2.tar.gz"])
def old(request, tmp_path):
    (root := tmp_path / "store").mkdir()
    subprocess.run(["tar", "-xf", FROZEN / request.param, "-C", root], check=True)
    return root


def read(root, name):
    return json.loads((root / name).read_text())


def test_an_old_store_asks_for_its_migration(old):
    with pytest.raises(OldLayout), opened(old):
        pass


def test_each_project_gets_what_is_its_own_and_nothing_else(old):
    report = migrate(old)
    assert report.conversations == {SHOP: 1, BLOG: 1}
    assert sorted(projects_in(old).values()) == [BLOG, SHOP]
    shop, blog = (old / layout.home(path) for path in (SHOP, BLOG))
    assert "shop talk" in (shop / f".claude/projects/-code-shop/{older.SHOP_ID}.jsonl").read_text()
    assert (shop / f".claude/file-history/{older.SHOP_ID}/a@v1").read_text() == "shop source"
    assert read(shop, ".claude/history.jsonl")["display"] == "shop prompt"
    assert read(shop, ".claude.json") == {
        "theme": "light",
        "projects": {SHOP: {"allowedTools": ["shop-tool"]}},
    }
    assert "blog todo" in texts(blog)
    assert "blog" not in texts(shop)
    assert "shop" not in texts(blog)
    assert {it.lstat().st_uid for it in (shop, *shop.rglob("*"))} == {
        1000 if os.geteuid() == 0 else os.geteuid()
    }


def test_what_was_for_all_becomes_the_profile_and_the_login(old):
    migrate(old)
    profile, login = old / layout.PROFILE, old / layout.login("claude")
    assert sorted(os.listdir(profile)) == ["CLAUDE.md", "commands", "mcp.json", "settings.json"]
    assert read(profile, "mcp.json") == {"mcpServers": {"notes": {"command": "notes"}}}
    assert read(login, "account.json") == {"oauthAccount": {"emailAddress": "me@example.com"}}
    assert [it.parent for it in old.rglob(".credentials.json")] == [login]
    assert (login / ".credentials.json").stat().st_mode & 0o077 == 0


def test_files_that_the_settings_run_or_the_instructions_import_join_the_profile(tmp_path):
    commands = [
        'python3 "$HOME/.claude/bin/my check.py"; sh ${CLAUDE_CONFIG_DIR}/notify.sh>/dev/null',
        "jq .tool_input >> ~/.claude/commands.txt; $CLAUDE_PROJECT_DIR/.claude/unnamed.sh",
        "cat ~/.claude/.claude.json ~/.claude/projects/x/notes ~/.claude/../notes.txt ~/.claude/link/id",
    ]
    settings = {
        "statusLine": {"command": "node ~/.claude/line.js --short"},
        "hooks": {"Stop": [{"hooks": [{"command": command} for command in commands]}]},
        "permissions": {"deny": ["Read(~/.claude/secret)"]},
    }
    naming = {
        "settings.json": settings,
        ".claude.json": {"mcpServers": {"own": {"args": ["/home/aibox/.claude/server.js"]}}},
        "CLAUDE.md": "Follow @docs/style.md, and @~/.claude/tone.md. Mail me@secret or @missing.md",
        "docs/style.md": "@more.md @../CLAUDE.md @../commands/ship.md",
    }
    named = ["bin/my check.py", "notify.sh", "line.js", "server.js", "docs/more.md", "tone.md"]
    others = ["bin/other", "commands.txt", "unnamed.sh", "secret", "projects/x/notes"]
    files = naming | dict.fromkeys(named + others, "text") | {"link": Path("../.ssh")}
    left = migrate(build(tmp_path, older.flat() | older.inside(".claude", files))).left
    profile = tmp_path / layout.PROFILE
    assert {str(it.relative_to(profile)) for it in profile.rglob("*") if it.is_file()} == {
        *named,
        *("settings.json", "mcp.json", "CLAUDE.md", "docs/style.md", "commands/ship.md"),
    }
    assert ".claude/bin" in left and ".claude/docs" not in left


def test_the_rest_stays_and_is_reported(old):
    left = {Path(name).name: old / name for name in migrate(old).left}
    assert (left["statsig"] / "id").read_text() == "unknown to aibox"
    assert json.loads(left["history.jsonl"].read_text()) == {"display": "prompt from nowhere"}
    assert left.keys() & {"notes.txt", "local-bin"}


def test_a_dry_run_and_a_second_run_change_nothing(old):
    before = snapshot(old)
    planned = migrate(old, dry_run=True)
    assert snapshot(old) == before
    assert migrate(old) == planned
    after = snapshot(old)
    assert migrate(old).changed == []
    assert snapshot(old) == after


def test_flat_dotfiles_are_copied_so_that_no_project_can_change_anothers(tmp_path):
    migrate(build(tmp_path, older.flat()))
    (tmp_path / layout.home(SHOP) / ".ssh/id").write_text("changed")
    assert (
        (tmp_path / layout.home(BLOG) / ".ssh/id").read_text() == (tmp_path / ".ssh/id").read_text() == "key"
    )


def test_paths_that_share_a_transcript_folder_are_told_apart(tmp_path):
    files = {"1.jsonl": said("dash", "/a/b-c"), "1/subagents/x.jsonl": "", "2.jsonl": said("slash", "/a/b/c")}
    build(
        tmp_path, older.inside(".claude/projects/-a-b-c", files | {"3.jsonl": "no cwd", "memory/m": "whose?"})
    )
    assert migrate(tmp_path).left == [".claude/projects"]
    held = {path: tmp_path / layout.home(path) / ".claude/projects/-a-b-c" for path in ("/a/b-c", "/a/b/c")}
    assert [sorted(os.listdir(it)) for it in held.values()] == [["1", "1.jsonl"], ["2.jsonl"]]
    assert sorted(os.listdir(tmp_path / ".claude/projects/-a-b-c")) == ["3.jsonl", "memory"]


def test_work_in_a_subfolder_or_a_worktree_stays_with_its_project(tmp_path):
    sub, tree = f"{SHOP}/api", f"{BLOG}/.claude/worktrees/w"
    files = {
        f"{layout.project(SHOP)}/claude-projects/-code-shop-api/3.jsonl": said("api", sub),
        "shared/claude-cfg/.claude.json": {"projects": {sub: {"a": 1}, tree: {"b": 2}}},
    }
    migrate(build(tmp_path, older.layout_2() | files))
    assert sorted(projects_in(tmp_path).values()) == [BLOG, SHOP]
    assert read(tmp_path, f"{layout.home(SHOP)}/.claude.json")["projects"] == {sub: {"a": 1}}


def test_flat_data_that_layout_2_never_claimed_is_migrated_too(tmp_path):
    files = {".claude/projects/-code-wiki/4.jsonl": said("wiki talk", "/code/wiki"), ".zshrc": "flat"}
    migrate(build(tmp_path, older.layout_2() | files))
    assert all(text in texts(tmp_path / layout.home("/code/wiki")) for text in ("wiki talk", "flat"))
    assert not (tmp_path / layout.home(SHOP) / ".zshrc").exists()


def test_a_flat_home_may_use_the_names_of_layout_3(tmp_path):
    outside = build(tmp_path / "outside", {})
    root = build(
        tmp_path / "store", older.flat() | {"cache/mine": "kept", "projects": outside, "shared/a": "a"}
    )
    assert {"cache.aibox-old", "projects.aibox-old", "shared/a"} <= set(migrate(root).left)
    assert (root / "cache.aibox-old/mine").read_text() == "kept"
    assert "shop talk" in texts(root / layout.home(SHOP))
    assert not os.listdir(outside)


def test_planted_links_lead_nowhere(tmp_path):
    outside = build(tmp_path / "outside", {"secret": "not yours", "x/5.jsonl": said("not yours", SHOP)})
    links = {
        f"{layout.home(SHOP)}/.claude": outside,
        f"{layout.home(BLOG)}/.claude.json": outside / "secret",
        ".claude/projects": outside,
        ".claude/.credentials.json": outside / "secret",
    }
    before = snapshot(outside)
    migrate(root := build(tmp_path / "store", older.layout_2() | links))
    assert snapshot(outside) == before
    assert (root / layout.home(SHOP) / ".claude.aibox-old").readlink() == outside
    assert "shop talk" in texts(root / layout.home(SHOP) / ".claude")


@pytest.mark.parametrize(
    "state", ["{half", "[]", '{"projects": 7}', '{"projects": {"relative": 1, "/a": 2}}']
)
def test_a_damaged_state_file_stays_and_hides_no_conversation(tmp_path, state):
    report = migrate(build(tmp_path, older.flat() | {".claude/.claude.json": state}))
    assert report.conversations == {SHOP: 1, BLOG: 1}
    assert (tmp_path / ".claude/.claude.json").read_text() == state


def test_a_map_joins_old_copies_to_their_project(tmp_path):
    copy = {".claude/projects/-workspace-shop/6.jsonl": said("in a copy", "/workspace/shop")}
    report = migrate(build(tmp_path, older.flat() | copy), maps=[["/workspace/shop", SHOP]])
    assert report.conversations[SHOP] == 2
    assert (
        f'"cwd":"{SHOP}"'
        in (tmp_path / layout.home(SHOP) / ".claude/projects/-code-shop/6.jsonl").read_text()
    )


def test_killed_at_any_step_it_is_whole_and_the_next_run_finishes(tmp_path):
    own = {layout.PATH_FILE: SHOP, "claude-projects/-code-shop/1.jsonl": said("shop", SHOP)}
    shared = {".claude.json": {"projects": {SHOP: {}}}, ".credentials.json": {"a": 1}}
    files = older.inside(layout.project(SHOP), own) | older.inside("shared/claude-cfg", shared)
    pristine, root = build(tmp_path / "pristine", files | {layout.MARKER: "2\n"}), tmp_path / "root"
    source = build(tmp_path / "v1", {"projects/-code-blog/2.jsonl": said("blog", BLOG)})

    def work():
        migrate(root, source, maps=[["/code", "/work"]])

    shutil.copytree(pristine, root)
    work()
    before, after, outcomes = snapshot(pristine, times=False), snapshot(root, times=False), []
    for step in itertools.count():
        if not outcomes or outcomes[-1] or step % 10 == 1:
            shutil.rmtree(root)
            shutil.copytree(pristine, root)
        if not killed_at(step, work):
            break
        use(root)
        found = snapshot(root, times=False)
        assert found in (before, after), f"after step {step}"
        outcomes.append(found == after)
        if step % 10 == 0:
            work()
            assert snapshot(root, times=False) == after
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), outcomes.count(True)) > 10
