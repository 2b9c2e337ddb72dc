import errno
import gzip
import itertools
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from aibox.agents.inside import vault
from aibox.backup.inside import manifest, restore, tar
from aibox.core.errors import AiboxError
from aibox.core.names import hash6
from aibox.store import layout
from aibox.store.inside import projects, swap
from tests.stores.trees import (
    BLOG,
    FROZEN,
    SHOP,
    back_up,
    build,
    job,
    killed_at,
    login,
    project,
    restore_into,
    said,
    snapshot,
    stage,
    store,
    tar_of,
    texts,
    use,
)

WIKI = "/code/wiki"
MARKER = (layout.MARKER, "3\n")
CLAIM = (f"{layout.project(SHOP)}/{layout.PATH_FILE}", SHOP)


@pytest.fixture
def monday(tmp_path):
    shop = project(SHOP, {"note": "shop monday", ".claude/projects/-code-shop/1.jsonl": said("hi", SHOP)})
    return store(tmp_path / "monday", shop, project(BLOG, {"note": "blog monday"}), login("spent"))


@pytest.fixture
def today(tmp_path):
    projects = project(SHOP, {"note": "shop today"}), project(WIKI, {"note": "wiki today"})
    return store(tmp_path / "today", *projects, login("fresh"), {"shared/agents/claude": "program"})


def note(root, path):
    return (root / layout.home(path) / "note").read_text()


def test_a_restore_replaces_the_projects_and_keeps_the_login_and_the_programs(monday, today):
    staged = restore_into(today, back_up(monday))
    assert snapshot(today / "projects") == snapshot(monday / "projects")
    assert {it.path: (bool(it.old), bool(it.new)) for it in staged.changes} == {
        SHOP: (True, True),
        BLOG: (False, True),
        WIKI: (True, False),
    }
    assert staged.kept_logins == ["claude"]
    assert "fresh" in texts(today / "shared")
    assert (today / "shared/agents/claude").exists()
    assert sorted(os.listdir(today)) == [layout.MARKER, "projects", "shared"]


@pytest.mark.parametrize("only", [None, SHOP])
def test_the_archives_login_is_taken_on_request(monday, today, only):
    assert restore_into(today, back_up(monday), only, logins=True).kept_logins == []
    assert "spent" in texts(today / "shared")


def test_a_store_that_is_logged_out_gets_the_archives_login(monday, today):
    build(today, {"shared/claude-login/.credentials.json": {}, "shared/claude-login/account.json": {"a": 1}})
    restore_into(today, back_up(monday))
    assert "spent" in texts(today / "shared")


def test_a_login_made_while_the_question_is_open_is_kept(monday, tmp_path):
    staged = stage(tmp_path / "new", back_up(monday))
    build(tmp_path / "new", login("fresh"))
    restore.swap_in(job(tmp_path / "new", swap.READY), staged.name)
    assert "fresh" in texts(tmp_path / "new/shared")


def test_one_project_is_restored_and_the_others_are_left_alone(monday, today):
    wiki = (today / layout.home(WIKI)).stat().st_ino
    restore_into(today, back_up(monday), SHOP)
    assert note(today, SHOP) == "shop monday"
    assert (today / layout.home(WIKI)).stat().st_ino == wiki
    assert not (today / layout.project(BLOG)).exists()


def test_one_project_comes_back_with_the_logins_that_the_gateway_held_for_it(monday, today):
    def kept(name, path, token):
        return {f"{vault.KEYRING}/{name}/{vault.ABOUT}": {"sandbox": hash6(path), "tokens": {"key": token}}}

    build(monday, kept("a", SHOP, "shop-gone") | kept("b", SHOP, "shop-spent") | kept("c", BLOG, "blog"))
    build(today, kept("b", SHOP, "shop-fresh"))
    restore_into(today, back_up(monday), SHOP)
    tokens = (json.loads(file.read_text())["tokens"]["key"] for file in (today / vault.KEYRING).glob("*/*"))
    assert sorted(tokens) == ["shop-fresh", "shop-gone"]


def test_a_restored_project_does_not_take_anothers_urls(monday, today):
    build(today, project("/elsewhere/blog", {}))
    assert (
        projects.host_label(monday, BLOG, None)
        == projects.host_label(today, "/elsewhere/blog", None)
        == "blog"
    )
    restore_into(today, back_up(monday), BLOG)
    assert projects.host_label(today, BLOG, None) != "blog"


def test_a_project_that_the_archive_lacks_is_answered_with_those_it_has(monday, today):
    with pytest.raises(AiboxError, match="no project /code/wiki") as refusal:
        stage(today, back_up(monday), WIKI)
    assert f"{BLOG}\n  {SHOP}" in refusal.value.hint


@pytest.mark.parametrize("only", [None, SHOP, "/home/me/shop"])
def test_a_map_gives_projects_their_paths_on_a_new_machine(monday, today, only):
    restore_into(today, back_up(monday), only, [["/code", "/home/me"]])
    transcript = today / layout.home("/home/me/shop") / ".claude/projects/-home-me-shop/1.jsonl"
    assert '"cwd":"/home/me/shop"' in transcript.read_text()


def test_a_map_onto_another_project_of_the_archive_is_refused(monday, today):
    with pytest.raises(AiboxError, match="the backup has both"):
        stage(today, back_up(monday), None, [[SHOP, BLOG]])


def test_a_dry_run_leaves_no_trace(monday, today):
    before = snapshot(today)
    assert len(stage(today, back_up(monday), dry_run=True).changes) == 3
    assert snapshot(today) == before


def test_a_restore_mends_a_damaged_marker(monday, today):
    (today / layout.MARKER).write_text("garbage")
    with pytest.raises(AiboxError, match="no layout number"):
        use(today)
    restore_into(today, back_up(monday))
    use(today)
    assert note(today, SHOP) == "shop monday"


@pytest.mark.parametrize("name", ["flat.tar.gz", "layout-2.tar.gz", "layout-3.tar.zst"])
def test_the_frozen_archive_of_each_format_is_restored(tmp_path, name):
    restore_into(tmp_path, (FROZEN / name).read_bytes())
    shop = texts(tmp_path / layout.home(SHOP))
    assert all(text in shop for text in ("shop talk", "shop prompt", "shop source", "shop-tool"))
    assert "blog" not in shop
    assert "old-token" in texts(tmp_path / layout.login("claude"))


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def plain(root):
    return gzip.decompress(back_up(root, gzip=True))


def described(**fields):
    usual = {"format": 1, "layout": 3, "version": "9", "created": "", "files": 1, "disk_bytes": 1}
    return (manifest.MANIFEST, json.dumps(usual | {"projects": []} | fields))


BAD = {
    "empty": (lambda root: b"", "the file is empty"),
    "text": (lambda root: b"dear diary", "no tar archive"),
    "long text": (lambda root: gzip.compress(b"dear diary" * 999), "no tar archive"),
    "someone else's": (lambda root: tar_of(("src/a.c", ""), (".claude/settings.json", "")), "not an aibox"),
    "a Claude folder": (
        lambda root: tar_of((".claude.json", "{}"), ("projects/-a/m", "")),
        "one Claude folder",
    ),
    "a Claude folder with no conversation": (
        lambda root: tar_of((".claude.json", "{}"), (".credentials.json", "{}")),
        "one Claude folder",
    ),
    "a host's Claude folder": (lambda root: tar_of(("projects/-a/1.jsonl", "")), "aibox migrate FOLDER"),
    "cut zstd": (lambda root: back_up(root)[:-2], "ends early"),
    "cut gzip": (lambda root: back_up(root, gzip=True)[:-2], "ends early"),
    "cut between members": (lambda root: tar_of(MARKER, CLAIM)[:1024], "ends early"),
    "corrupt zstd": (lambda root: flipped(back_up(root), -2), "damaged .zstd"),
    "corrupt gzip": (lambda root: flipped(back_up(root, gzip=True), -6), "damaged .gzip"),
    "corrupt data": (lambda root: plain(root).replace(b"shop monday", b"shop mondax"), f"checksum of {SHOP}"),
    "corrupt header": (lambda root: plain(root).replace(b"/note", b"/nose"), "makes no sense"),
    "zeroed stretch": (lambda root: tar_of(MARKER) + tar_of(CLAIM), "follows its end mark"),
    "no checksums": (lambda root: tar_of(described(), MARKER), "checksums are missing"),
    "bad manifest": (lambda root: tar_of((manifest.MANIFEST, "[]")), "manifest cannot be read"),
    "newer layout": (lambda root: tar_of(described(layout=4)), "layout 4, which is newer"),
    "newer marker": (lambda root: tar_of((layout.MARKER, "4\n")), "layout 4, which is newer"),
    "newer format": (lambda root: tar_of(described(format=2)), "format 2, which is newer"),
    "too much promised": (lambda root: tar_of(described(disk_bytes=10**18)), "no room"),
    "too big a file": (lambda root: tar.encode(tar.Member("a", tar.FILE, size=10**18)), "no room"),
    "dots": (lambda root: tar_of(MARKER, ("a/../../../../outside", "")), "leads out"),
    "absolute": (lambda root: tar_of(MARKER, (f"{root}/outside", "")), "leads out"),
    "through a link": (
        lambda root: tar_of(MARKER, ("a", tarfile.SYMTYPE, str(root)), ("a/outside", "")),
        "leads out",
    ),
    "hard link": (lambda root: tar_of(("a", tarfile.LNKTYPE, f"{root}/{layout.MARKER}")), "leads out"),
    "hard link through a link": (
        lambda root: tar_of(("a", tarfile.SYMTYPE, str(root)), ("b", tarfile.LNKTYPE, f"a/{layout.MARKER}")),
        "leads out",
    ),
    "linked home": (
        lambda root: tar_of(MARKER, CLAIM, (layout.home(SHOP), tarfile.SYMTYPE, "..")),
        "leads out",
    ),
    "linked group": (lambda root: tar_of(MARKER, ("projects", tarfile.SYMTYPE, str(root))), "leads out"),
    "linked project": (
        lambda root: tar_of(MARKER, (layout.project(WIKI), tarfile.SYMTYPE, "/")),
        "leads out",
    ),
    "a file for a group": (lambda root: tar_of(MARKER, ("projects", "")), "projects is no folder"),
    "false claim": (lambda root: tar_of(MARKER, (CLAIM[0], BLOG)), "not the folder of the project"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_archive_is_refused_with_its_cause_and_nothing_changes(monday, today, tmp_path, case):
    make, cause = BAD[case]
    archive, before = make(monday), snapshot(tmp_path, times=False)
    with pytest.raises(AiboxError, match=cause):
        stage(today, archive)
    assert snapshot(tmp_path, times=False) == before


def test_no_cut_and_no_flipped_bit_goes_unnoticed(tmp_path, today):
    archive = plain(store(tmp_path / "small", {"a": "data"}))
    for position in range(3, archive.rindex(b"}"), 197):
        for bad in (archive[:position], flipped(archive, position)):
            with pytest.raises(AiboxError):
                stage(today, bad, dry_run=True)


def test_an_archive_cannot_plant_a_swap_or_join_two_projects(today):
    one, other = f"{layout.home(SHOP)}/file", f"{layout.home(BLOG)}/file"
    journal = (f"{swap.FOLDER}/parts.json", '{"out": [], "in": []}')
    restore_into(today, tar_of(MARKER, journal, (one, "text"), (other, tarfile.LNKTYPE, one)))
    assert not (today / swap.FOLDER).exists()
    assert (today / other).read_text() == "text"
    assert not (today / other).samefile(today / one)


def test_a_swap_whose_host_is_gone_changes_nothing(monday, today):
    staged = stage(today, back_up(monday))
    with pytest.raises(AiboxError, match="was ended"):
        restore.swap_in(job(today), staged.name)
    assert note(today, SHOP) == "shop today"


def test_a_swap_that_could_not_be_finished_is_not_begun(monday, tmp_path):
    root = store(tmp_path / "odd", {"projects": "a file"})
    with pytest.raises(AiboxError, match="no folder"):
        restore_into(root, back_up(monday), SHOP)
    assert not (root / swap.FOLDER).exists()


def test_an_unanswered_restore_is_cleared_away_after_a_day(monday, today):
    staged = stage(today, back_up(monday))
    use(today)
    os.utime(today / staged.name / swap.NOTE, (0, 0))
    use(today)
    assert not (today / staged.name).exists()
    with pytest.raises(AiboxError, match="waited too long"):
        restore.swap_in(job(today, swap.READY), staged.name)


def visible(root):
    """The store as the next command finds it. An unpacked archive may still be waiting for its answer."""
    use(root)
    swap.tidy_staging(root, grace_s=0)
    return snapshot(root, times=False)


def test_killed_at_any_step_the_store_is_wholly_old_or_wholly_new(monday, today, tmp_path):
    archive, old, outcomes = back_up(monday), snapshot(today, times=False), []
    root = tmp_path / "root"
    restore_into(shutil.copytree(today, root), archive)
    new = visible(root)
    for step in itertools.count():
        if not outcomes or outcomes[-1] == "new":
            shutil.rmtree(root)
            shutil.copytree(today, root)
        if not killed_at(step, lambda: restore_into(root, archive)):
            break
        if (root / swap.FOLDER).exists():
            killed_at(1, lambda: use(root))  # and so is the recovery
        found = visible(root)
        assert found in (old, new), f"after step {step}"
        outcomes.append("old" if found == old else "new")
    assert outcomes == sorted(outcomes, reverse=True)
    assert min(outcomes.count("old"), outcomes.count("new")) > 10


@pytest.mark.parametrize("call", ["pwrite", "rename", "fsync"])
def test_on_a_full_disk_the_store_is_wholly_old_or_wholly_new(monday, today, tmp_path, monkeypatch, call):
    archive, real = back_up(monday), getattr(os, call)
    restore_into(shutil.copytree(today, tmp_path / "new"), archive)
    for step in itertools.count():
        root, calls = Path(shutil.copytree(today, tmp_path / str(step))), itertools.count()

        def fill_up(*args, calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, fill_up)
            try:
                restore_into(root, archive)
                break
            except (AiboxError, OSError):
                pass
        assert visible(root) in (visible(today), visible(tmp_path / "new"))
    assert step > 3
