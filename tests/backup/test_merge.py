import json
import os
import sqlite3
from contextlib import closing

import pytest

from aibox.backup.inside.draft import Maps
from aibox.backup.inside.manifest import projects_in
from aibox.core.errors import AiboxError
from aibox.store import layout
from tests.stores.trees import BLOG, SHOP, build, migrate, project, said, snapshot, store

STORE = "/code/store"


@pytest.fixture
def root(tmp_path):
    home = {
        ".zsh_history": "old commands",
        ".claude.json": {"projects": {SHOP: {"allowedTools": ["a"]}}},
        ".claude/history.jsonl": [{"display": "hi", "project": SHOP}],
        ".claude/projects/-code-shop/1.jsonl": said(f"look at {SHOP}", SHOP),
        ".claude/projects/-code-shop/memory/MEMORY.md": "remember",
        ".claude/projects/-code-shop-api/2.jsonl": said("api", f"{SHOP}/api"),
        ".claude/projects/-tmp/3.jsonl": said("elsewhere", "/tmp"),
        ".codex/sessions/2026/01/01/rollout-4.jsonl": [{"type": "session_meta", "payload": {"cwd": SHOP}}],
    }
    workspace = {f"{layout.home(SHOP, 'fix')}/.claude/projects/-code-shop/5.jsonl": said("fix", SHOP)}
    return store(tmp_path, project(SHOP, home), workspace, project("/code/shopping", {"list": "milk"}))


def test_home_and_conversations_follow_a_renamed_folder(root):
    os.utime(root / layout.home(SHOP) / ".claude/projects/-code-shop/1.jsonl", (5, 5))
    migrate(root, maps=[[SHOP, STORE]])
    assert sorted(projects_in(root).values()) == ["/code/shopping", STORE]
    home = root / layout.home(STORE)
    folders = home / ".claude/projects"
    assert sorted(os.listdir(folders)) == ["-code-store", "-code-store-api", "-tmp"]
    moved = folders / "-code-store/1.jsonl"
    assert [json.loads(line) for line in moved.read_text().splitlines()] == said(f"look at {SHOP}", STORE)
    assert moved.stat().st_mtime == 5
    assert (folders / "-code-store/memory/MEMORY.md").exists()
    assert json.loads((home / ".claude.json").read_text()) == {"projects": {STORE: {"allowedTools": ["a"]}}}
    assert STORE in (home / ".claude/history.jsonl").read_text()
    assert SHOP in (home / ".codex/sessions/2026/01/01/rollout-4.jsonl").read_text()
    assert (root / layout.home(STORE, "fix") / ".claude/projects/-code-store/5.jsonl").exists()
    assert migrate(root, maps=[[SHOP, STORE]]).changed == []


def test_codexs_index_follows_with_what_is_still_in_its_journal(root):
    folder = root / layout.home(SHOP) / ".codex"
    (folder / "state_4.sqlite").write_text("damaged")
    with closing(sqlite3.connect(folder / "state_5.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE threads (id, cwd)")
        database.execute("INSERT INTO threads VALUES (1, ?), (2, '/tmp')", [SHOP])
        before = snapshot(root)
        migrate(root, maps=[[SHOP, STORE]], dry_run=True)
        assert snapshot(root) == before
        migrate(root, maps=[[SHOP, STORE]])
    with closing(sqlite3.connect(root / layout.home(STORE) / ".codex/state_5.sqlite")) as database:
        assert database.execute("SELECT cwd FROM threads").fetchall() == [(STORE,), ("/tmp",)]


def test_a_home_that_the_new_path_has_already_is_joined(root):
    mine = {".zsh_history": "new commands", ".claude.json": {"projects": {STORE: {"trusted": True}}}}
    build(root, project(STORE, mine))
    if os.geteuid() == 0:
        os.chown(root / layout.home(STORE), 501, 20)
    before = snapshot(root)
    assert migrate(root, maps=[[SHOP, STORE]], dry_run=True).moved[0].merged
    assert snapshot(root) == before
    [(name, beside)] = migrate(root, maps=[[SHOP, STORE]]).both_kept
    assert ((root / name).read_text(), (root / beside).read_text()) == ("new commands", "old commands")
    home = root / layout.home(STORE)
    entry = json.loads((home / ".claude.json").read_text())["projects"][STORE]
    assert entry == {"trusted": True, "allowedTools": ["a"]}
    assert (home / ".claude/projects/-code-store/1.jsonl").stat().st_uid == home.stat().st_uid


@pytest.mark.parametrize(
    ("other", "maps", "cause"),
    [
        (project(BLOG, {}), [["/code", "/new"], [BLOG, "/new/shop"]], "would both become"),
        (project(BLOG, {}) | {f"{layout.home(BLOG, 'fix')}/a": ""}, [[SHOP, BLOG]], "workspace named fix"),
    ],
)
def test_moves_that_collide_change_nothing(root, other, maps, cause):
    before = snapshot(build(root, other))
    with pytest.raises(AiboxError, match=cause):
        migrate(root, maps=maps)
    assert snapshot(root) == before


@pytest.mark.parametrize(
    ("pairs", "path", "mapped"),
    [
        ([("/a/app", "/b")], "/a/app", "/b"),
        ([("/a/app", "/b")], "/a/app/sub", "/b/sub"),
        ([("/a/app", "/b")], "/a/apple", "/a/apple"),
        ([("/a", "/x"), ("/a/b", "/y")], "/a/b/c", "/y/c"),
        ([("/code", "/code/work")], "/code/shop", "/code/work/shop"),
        ([("/a", "/b"), ("/a", "/b")], "/a", "/b"),
        ([("/", "/mnt")], "/a", "/mnt/a"),
    ],
)
def test_a_map_respects_path_boundaries_and_applies_once(pairs, path, mapped):
    maps = Maps.of(pairs)
    assert maps.apply(path) == maps.apply(mapped) == mapped


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([("/a", "/a")], "to itself"),
        ([("/a", "/x"), ("/a", "/y")], "collide"),
        ([("/a", "/x"), ("/b", "/x")], "collide"),
        ([("/a", "/b"), ("/b", "/a")], "collide"),
        ([("/a", "/b/c"), ("/b", "/d")], "collide"),
    ],
)
def test_maps_that_are_identical_or_collide_are_refused(pairs, cause):
    with pytest.raises(AiboxError, match=cause):
        Maps.of(pairs)


def test_only_the_named_field_of_a_line_is_rewritten():
    line = rb'{"cwd":"/a/x","text":"in /a, {\"cwd\":\"/a\"}","n":1.50} ' + b"\xff\n"
    assert Maps.of([("/a", '/é"')]).rewrite(line, "cwd") == line.replace(b"/a/x", r"/é\"/x".encode())
