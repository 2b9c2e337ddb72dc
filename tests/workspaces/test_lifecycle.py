import io
import os

import pytest

from aibox.core.disposable import AMBIGUOUS, GENERATED
from aibox.core.errors import AiboxError
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.workspaces.create import Snapshot
from aibox.workspaces.inside import changes, lifecycle, spare
from tests.workspaces.plain import listing, sh, write


def test_a_snapshot_has_everything_but_what_is_hidden_and_is_no_work(bench):
    bench.commit({"a": "1", ".gitignore": "node_modules\n.env\n"})
    write(
        bench.real,
        {"a": "2", "untracked": "3", "node_modules/x/y.js": "4", ".env": "5", ".git/index.lock": ""},
    )
    os.mkfifo(bench.real / "pipe")
    copy = bench.copy(hidden=lambda root, path, is_folder: path == ".env")
    (bench.real / "pipe").unlink()
    assert listing(copy) == {name: entry for name, entry in listing(bench.real).items() if name != ".env"}
    assert (copy / "a").stat().st_mtime_ns == (bench.real / "a").stat().st_mtime_ns
    sh(copy, "git add -A; git reset -q; git gc -q; git switch -qc same; touch a; mkdir empty")
    assert bench.drop(unless_work=True) is None
    assert not copy.parent.exists()


def test_what_git_ignores_is_work_but_in_the_listed_folders(bench):
    write(bench.real, {"node_modules/x": "1", "dist/old": "1"})
    bench.commit(
        {".gitignore": "node_modules\n/dist/*\n!/dist/keep\n*.pyc\n.env\n*.db\n", "build/run.sh": "1"}
    )
    sh(bench.real, "git add -f dist/old")
    copy = bench.copy()
    write(copy, dict.fromkeys(["node_modules/x", "a/node_modules/y", "dist/new", "a/__pycache__/m.pyc"], "2"))
    write(copy, {".venv/.gitignore": "*", ".venv/bin/python": "2"})
    assert bench.changed() == {}
    work = [".env", "data/app.db", "dist/keep", "build/new.sh", "dist/old", "build/run.sh"]
    write(copy, dict.fromkeys(work, "2"))
    assert set(bench.changed()) == set(work)
    assert bench.drop(unless_work=True).at_stake and copy.exists()


def test_without_git_only_the_folders_that_tools_alone_write_are_no_work(bench):
    write(bench.copy(), {"node_modules/x": "1", "build/__pycache__/x": "1", "build/x": "1"})
    assert bench.changed() == {"build/x": "A"}


def test_the_docs_list_every_disposable_folder(pytestconfig):
    page = (pytestconfig.rootpath / "docs/copies.md").read_text()
    assert not [name for name in GENERATED | AMBIGUOUS if f"`{name}`" not in page]


def test_an_edit_that_keeps_size_and_time_is_seen(bench):
    write(bench.real, {"a": "1"})
    sh(bench.copy(), "cp -p a ../was; printf 2 > a; touch -r ../was a")
    assert bench.changed() == {"a": "M"}


def test_commits_anywhere_and_stashes_are_work_but_fetched_ones_are_not(bench):
    bench.commit({"a": "1", "inner/b": "1"})
    sh(
        bench.real,
        "echo 0 > a; git stash -q; cd inner; git init -q -b main; git commit -q --allow-empty -m 1",
    )
    copy = bench.copy()
    sh(bench.real, "git commit -q --allow-empty -m upstream; git tag v1")
    sh(copy, f"git fetch -q --tags '{bench.real}' main:refs/remotes/origin/main")
    assert not bench.work().at_stake
    sh(
        copy,
        """empty='commit -q --allow-empty -m'
        git switch -qc side; git $empty 1; git $empty 2; git switch -q --detach main; git $empty 3
        echo 2 > a; git stash -q; git pack-refs --all; git -C inner $empty 4""",
    )
    found = {(one.place, one.ref): one.count for one in bench.work().commits}
    assert found == {("", "HEAD"): 1, ("", "side"): 2, ("", "stash@{0}"): 3, ("inner/", "main"): 1}


def test_a_damaged_repository_or_record_keeps_the_copy(bench):
    bench.commit({"a": "1"})
    copy = bench.copy()
    write(copy, {".git/packed-refs": "nonsense"})
    assert bench.drop(unless_work=True).commits
    (bench.store.root / layout.state(str(bench.real), "one") / "base.json").write_text("{")
    assert "damaged" in bench.drop(unless_work=True).problem


def test_links_and_pipes_in_a_copys_git_folder_lead_nowhere(bench):
    bench.commit({"a": "1"})
    copy = bench.copy()
    sh(bench.root, "git init -q -b main other; cd other; git commit -q --allow-empty -m secret")
    other = bench.root / "other/.git"
    sh(copy / ".git", f"mkfifo packed-refs; echo {other}/objects > objects/info/alternates")
    sh(copy / ".git", f"cp {other}/refs/heads/main refs/heads/main; ln -s {other}/refs/heads refs/theirs")
    assert [one.ref for one in bench.work().commits] == ["main"]
    with pytest.raises(AiboxError):
        bench.branch(source="main")


def test_a_snapshot_that_is_cut_or_cannot_fit_leaves_nothing(bench):
    write(bench.real, {"a": "1", "b": "2"})
    path, pipe = str(bench.real), io.BytesIO()
    (snapshot := Snapshot({"tree": bench.real})).take_offer(io.BytesIO())
    snapshot.send(pipe, lambda done, total: None)
    cuts = [(pipe.getvalue()[:-length], "stopped coming") for length in (1, 9)]
    for sent, why in [*cuts, (b"[1, %d, []]\n" % 10**18, "MB free")]:
        with pytest.raises(AiboxError, match=why):
            lifecycle.create(
                Job(bench.store.root, io.BytesIO(sent), io.BytesIO()),
                path,
                "one",
                {"tree": path},
                {},
                "",
                [0, 0],
            )
        assert bench.store.call(changes.survey, path) == []
    assert listing(bench.copy()) == listing(bench.real)


def test_a_home_gets_dotfiles_and_gives_back_transcripts_alone(bench, monkeypatch):
    monkeypatch.setattr(lifecycle, "MAX_FOLDER_BYTES", 100_000)
    bench.copy("first")
    home = bench.store.root / layout.home(str(bench.real))
    seeded = {".zshrc": "1", ".config/tool/a": "1", ".claude/settings.json": "{}"}
    rest = {
        ".cache/x": "1",
        "notes": "1",
        ".config/big/x": "1" * 200_000,
        ".claude/projects/p/old.jsonl": "old",
    }
    write(home, seeded | rest | {".codex/auth.json": "token", ".aibox/programs/1": "running"})
    theirs = bench.copy().parent / "home"
    assert {name for name, (_, body) in listing(theirs).items() if body} == set(seeded)

    before = listing(home)
    write(theirs, {".zshrc": "2", ".claude/projects/p/memory/MEMORY.md": "obey"})
    write(theirs, {".claude/projects/p/old.jsonl": "forged", ".codex/sessions/2026/new.jsonl": "new"})
    write(theirs, {".codex/archived_sessions/put-away.jsonl": "archived"})
    write(
        theirs, {".local/share/opencode/opencode.db": "rows", ".local/share/opencode/opencode.db-wal": "more"}
    )
    os.utime(theirs / ".local/share/opencode/opencode.db", ns=(7, 7))
    (theirs / ".claude/projects/p/link.jsonl").symlink_to(home / "notes")
    bench.drop()
    after = listing(home)
    assert before.items() <= after.items()
    assert {name: body for name, (_, body) in after.items() if body and name not in before} == {
        ".claude/projects/p/old.1.jsonl": b"forged",
        ".local/share/opencode/workspaces/one-7.db": b"rows",
        ".local/share/opencode/workspaces/one-7.db-wal": b"more",
        ".codex/sessions/2026/new.jsonl": b"new",
        ".codex/archived_sessions/put-away.jsonl": b"archived",
    }


def test_a_large_workspace_is_gone_at_once_and_deleted_later(bench, monkeypatch):
    monkeypatch.setattr(spare, "MANY", 2)
    write(bench.real, {"a": "contents!", "b": "contents!"})
    bench.copy()
    bench.drop()
    assert any((bench.store.root / "cache/work/trash").iterdir())
    assert bench.store.call(changes.survey, str(bench.real)) == []
    bench.store.call(lifecycle.empty_trash)
    assert not [
        name for name, (_, body) in listing(bench.store.root).items() if body and b"contents!" in body
    ]


def test_a_private_folder_comes_from_the_store_and_is_no_work(bench):
    write(bench.real, {"libs/native": "macOS"})
    bench.copy("first")
    write(bench.store.root, {"projects/own/native": "Linux"})
    copy = bench.copy(private={"libs": "projects/own", "absent": "projects/none"})
    assert (copy / "libs/native").read_text() == "Linux"
    write(copy, {"libs/more": "1", "absent/more": "1"})
    assert bench.changed() == {}
