import json
import os
import subprocess

import pytest

from aibox.backup.inside.migrate import UNSORTED, apply, config_folder, send_volume
from aibox.core.errors import AiboxError
from aibox.store import layout
from aibox.store.inside import swap
from tests.stores import older
from tests.stores.trees import (
    BLOG,
    FROZEN,
    SHOP,
    build,
    job,
    login,
    migrate,
    project,
    said,
    snapshot,
    store,
    texts,
)

TALK = f".claude/projects/-code-shop/{older.SHOP_ID}.jsonl"


def aged(folder, files, time):
    for file in build(folder, files).rglob("*"):
        os.utime(file, (time, time))
    return folder


@pytest.mark.parametrize("form", ["config folder", "state inside", "state beside"])
def test_each_form_of_backup_folder_is_merged_and_only_read(tmp_path, form):
    source, root = tmp_path / "source", tmp_path / "store"
    config = build(source if form == "config folder" else source / ".claude", {})
    subprocess.run(["tar", "-xf", FROZEN / "v1.tar.gz", "-C", config], check=True)
    if form == "state beside":
        (config / ".claude.json").rename(source / ".claude.json")
    before = snapshot(source)
    assert migrate(root, source).conversations == {SHOP: 1, BLOG: 1}
    assert snapshot(source) == before
    shop = texts(root / layout.home(SHOP))
    assert all(text in shop for text in ("shop talk", "shop prompt", "shop source", "shop-tool"))
    assert "blog" not in shop
    assert "old-token" in texts(root / layout.login("claude"))
    assert "unknown to aibox" in texts(root / UNSORTED)


def test_a_folder_that_is_no_backup_is_not_taken_for_one(tmp_path):
    assert config_folder(build(tmp_path, {".claude/settings.json": "", "projects/a/b.c": ""})) is None


def test_nothing_is_overwritten_and_a_second_run_changes_nothing(tmp_path):
    profile = {"shared/profile/CLAUDE.md": "Be brief.", "shared/profile/mcp.json": {"mcpServers": {"a": {}}}}
    mine = {TALK: said("went on", SHOP), ".claude/history.jsonl": [{"display": "today", "timestamp": 9}]}
    root = store(tmp_path / "store", project(SHOP, mine), login("fresh"), profile)
    source = build(tmp_path / "source", older.v1())
    report = migrate(root, source)
    [(name, beside)] = report.both_kept
    assert "went on" in (root / name).read_text()
    assert "shop talk" in (root / beside).read_text()
    assert report.identical == 1
    assert "old-token" not in texts(root / "shared")
    assert "old-token" in texts(root / UNSORTED)
    assert json.loads((root / "shared/profile/mcp.json").read_text())["mcpServers"].keys() == {"a", "notes"}
    history = (root / layout.home(SHOP) / ".claude/history.jsonl").read_text().splitlines()
    assert [json.loads(line)["display"] for line in history] == ["shop prompt", "today"]
    after = snapshot(root)
    assert migrate(root, source).changed == []
    assert snapshot(root) == after


@pytest.mark.parametrize("runs", [["ab"], ["ba"], ["a", "b"], ["b", "a"]])
def test_the_newest_entry_wins_in_whichever_order(tmp_path, runs):
    aged(tmp_path / "a", {".claude.json": {"projects": {SHOP: {"model": "older", "only": "here"}}}}, 1000)
    aged(tmp_path / "b", {".claude.json": {"projects": {SHOP: {"model": "newer"}}}}, 2000)
    for names in runs:
        migrate(tmp_path / "store", *(tmp_path / name for name in names))
    state = json.loads((tmp_path / "store" / layout.home(SHOP) / ".claude.json").read_text())
    assert state["projects"] == {SHOP: {"model": "newer", "only": "here"}}


def test_of_two_logins_the_newer_is_taken(tmp_path):
    folders = [aged(tmp_path / str(time), {".credentials.json": {"token": time}}, time) for time in (1, 3, 2)]
    migrate(tmp_path / "store", *folders)
    assert json.loads(texts(tmp_path / "store/shared")) == {"token": 3}


def test_a_source_that_breaks_off_changes_nothing(tmp_path):
    root = store(tmp_path / "store")
    sent = job(build(tmp_path / "source", older.v1()))
    send_volume(sent)
    with pytest.raises(AiboxError, match="ends early"):
        apply(job(root, swap.READY + sent.output.getvalue()[:-2000]), ["v1"], [], None)
    assert os.listdir(root) == [layout.MARKER]


def test_a_part_that_may_be_in_use_is_not_swapped(tmp_path):
    root = store(tmp_path, project(SHOP, {"a": ""}))
    with pytest.raises(AiboxError, match="changed while"):
        apply(job(root, swap.READY), [], [[SHOP, BLOG]], idle=[layout.project(BLOG)])
    assert (root / layout.home(SHOP)).exists()


def test_a_source_does_not_undo_an_earlier_map(tmp_path):
    talk = {"projects/-workspace-shop/6.jsonl": said("in a copy", "/workspace/shop")}
    source, root = build(tmp_path / "source", talk), tmp_path / "store"
    assert migrate(root, source, maps=[["/workspace/shop", SHOP]]).conversations == {SHOP: 1}
    assert migrate(root, source).changed == []
