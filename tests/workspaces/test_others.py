"""What a copy holds beyond the files that `apply` brings."""

import os

import pytest

from aibox.store import layout
from aibox.workspaces.inside.changes import Work
from tests.workspaces.plain import sh, write

CLONE = "git clone -q {upstream}"
COMMIT = "commit -q --allow-empty -m new"


@pytest.fixture
def copy(bench):
    """A copy of a project with ignored outputs, a repository among its dependencies, and something staged."""
    bench.commit({"a": "1", ".gitignore": "out\ndeps\nnode_modules\n"})
    sh(bench.root, "git init -q -b main upstream; cd upstream; echo 1 > f; git add f; git commit -qm 1")
    sh(bench.root / "upstream", "git tag -am 1 v1")
    sh(bench.real, "git clone -q ../upstream deps/lib; git tag before; echo 2 > a; git add a; echo 3 > a")
    write(bench.real, {"out/old.md": "1"})
    return bench.copy()


def held(bench):
    work = bench.work()
    found = {name: getattr(work, name) for name in ("files", "refs", "staged", "uncommitted", "others")}
    found["commits"] = [one.place + one.ref for one in work.commits]
    return {name: items for name, items in found.items() if items}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("git status; git add -A; git gc -q; git switch -qc begun; git -C deps/lib gc -q", {}),
        (f"{CLONE} deps/new; {CLONE} -b v1 node_modules/@a/b; touch deps/x node_modules/y", {}),
        ("git fetch -q --tags {upstream} main:refs/remotes/o/next; git branch next o/next", {}),
        ("mkdir out/deps; touch out/deps/a .git/NOTES.md", {"others": [".git/NOTES.md", "out/deps/a"]}),
        ("git tag v2", {"refs": ["tag v2"]}),
        ("git tag -am words v2; git branch mark", {"refs": ["branch mark", "tag v2"]}),
        ("git notes add -m words", {"commits": ["refs/notes/commits"]}),
        ("echo new > n; git add n; rm n", {"staged": ["n"]}),
        ("echo 4 > a; git add a; echo 3 > a", {"staged": ["a"]}),
        (f"git -C deps/lib {COMMIT}", {"commits": ["deps/lib/main"]}),
        ("git -C deps/lib tag v2", {"refs": ["tag v2 in deps/lib/"]}),
        (
            "cd deps/lib; echo 2 > f; git stash -q; touch -r ../../out/old.md f",
            {"commits": ["deps/lib/stash@{0}"]},
        ),
        ("echo 22 > deps/lib/f", {"uncommitted": ["deps/lib/f"]}),
        (
            f"{CLONE} node_modules/@a/b; git -C node_modules/@a/b {COMMIT}",
            {"commits": ["node_modules/@a/b/main"]},
        ),
        (f"{CLONE} ../tmp/r; git -C ../tmp/r {COMMIT}", {"commits": ["/tmp/r/main"], "others": ["/tmp/r/"]}),
        ("echo 22 > out/old.md; touch out/new.md", {"others": ["out/new.md", "out/old.md"]}),
        ("touch ../home/a.md ../tmp/b.md ../var-tmp/c", {"others": ["~/a.md", "/tmp/b.md", "/var/tmp/c"]}),
        (
            "mkdir .git/hooks; touch .git/hooks/pre-push; git remote add o /o",
            {"others": [".git/config", ".git/hooks/pre-push"]},
        ),
    ],
)
def test_what_is_gits_is_work_and_other_new_files_are_named(bench, copy, line, expected):
    sh(copy, line.format(upstream=bench.root / "upstream"))
    assert held(bench) == expected
    kept = bench.drop(unless_work=True)
    assert copy.exists() == bool(expected)
    assert bool(kept and kept.holds_work) == bool(expected.keys() - {"others"})


def test_a_commit_that_no_ref_names_and_staged_contents_can_be_taken(bench, copy):
    sh(copy, f"git switch -q --detach; git {COMMIT}; git reset -q --soft main; git switch -q main")
    [abandoned] = bench.work().commits
    bench.branch("found", abandoned.ref)
    sh(copy, "echo new > n; git add n; rm n")
    bench.branch("staged")
    assert sh(bench.real, "git log -1 --format=%s found; git show staged:n") == "new\nnew"
    assert held(bench) == {}


def test_caches_and_an_agents_bookkeeping_are_nothing_but_what_its_model_wrote_is_kept(bench, copy):
    write(bench.store.root / layout.PROFILE, {"skills/given/SKILL.md": "1"})
    routine = [".claude.json", ".claude/projects/p/1.jsonl", ".claude/skills/given/SKILL.md", ".npm/_logs/1"]
    routine += [".codex/state_5.sqlite-wal", ".cache/pip/1", ".zsh_history", "app/node_modules/x"]
    results = [".claude/plans/plan.md", ".claude/projects/p/memory/MEMORY.md", ".codex/AGENTS.md"]
    write(copy.parent / "home", dict.fromkeys(routine + results, "1"))
    assert held(bench) == {"others": [f"~/{name}" for name in results]}


def test_a_workspace_of_an_older_aibox_still_tells_new_from_old(bench, copy):
    (bench.store.root / layout.state(str(bench.real), "one") / "origin.json").unlink()
    write(copy, {"out/new.md": "1"})
    os.utime(copy / "out/new.md", (2**32, 2**32))
    assert held(bench)["others"] == ["out/new.md"]
    assert "refs" not in held(bench)


def test_a_commit_among_the_system_files_is_work():
    cloned = ["/opt/report.md", "/srv/r/.git/HEAD", "/srv/r/.git/packed-refs"]
    assert Work("one").with_system_files(cloned).others == ["/opt/report.md", "/srv/r/"]
    assert not Work("one").with_system_files(cloned).holds_work
    assert Work("one").with_system_files([*cloned, "/srv/r/.git/COMMIT_EDITMSG"]).holds_work
