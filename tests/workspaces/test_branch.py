import pytest

from aibox.core.errors import AiboxError
from tests.workspaces.plain import listing, sh, write

TRAPS = """
mkdir -p .git/hooks; printf '#!/bin/sh\\ntouch {mark}\\n' > .git/trap; chmod +x .git/trap
for hook in reference-transaction post-index-change pre-commit; do cp .git/trap .git/hooks/$hook; done
for key in core.fsmonitor diff.external filter.x.clean; do git config $key $PWD/.git/trap; done
"""


def test_a_branch_gets_the_commits_and_the_rest_and_nothing_else_changes(bench):
    bench.commit({"a": "1", "gone": "1", ".gitignore": ".env\n"})
    sh(bench.copy(), "echo 2 > a; git commit -qam second; echo 3 > b; rm gone; ln -s a link; echo s > .env")
    sh(bench.real, "git commit -q --allow-empty -m meanwhile; echo dirty > a")
    before = listing(bench.real, git=True)
    assert bench.branch("agent/x").commits == 2

    after = listing(bench.real, git=True)
    assert before.items() <= after.items()
    assert {name for name in after.keys() - before.keys() if not name.startswith(".git/objects/")} == {
        ".git/refs/heads/agent",
        ".git/refs/heads/agent/x",
    }
    log = sh(bench.real, "git fsck --strict; git log --format=%s agent/x").splitlines()
    assert log == ["Add the uncommitted work of one", "second", "first"]
    assert sh(bench.real, "git ls-tree --name-only agent/x").split() == [".gitignore", "a", "b", "link"]
    assert not bench.work().commits
    assert [change.path for change in bench.work().files if not change.taken] == [".env"]


def test_no_program_that_a_sandbox_configured_is_run(bench):
    bench.commit({"a": "1", "secret": "1", ".gitattributes": "secret filter=x\n"})
    copy, mark = bench.copy(), bench.root / "ran"
    sh(
        copy,
        "git commit -q --allow-empty -m second; echo 2 > a; echo plain > secret; mkdir dist; touch dist/x",
    )
    for place in (copy, bench.real):
        sh(place, TRAPS.format(mark=mark))
    bench.work()
    bench.branch()
    with (bench.root / "patch").open("wb") as patch:
        bench.client().diff(patch, exact=True)
    assert [change.path for change in bench.work().files if not change.taken] == ["secret"]
    bench.apply()
    assert not mark.exists()
    assert sh(bench.real, "git show agent:a agent:secret") == "2\n1"
    sh(bench.real, "git status")
    assert mark.exists()


def test_work_that_is_not_checked_out_can_be_picked(bench):
    bench.commit({"a": "1"})
    copy = bench.copy()
    with pytest.raises(AiboxError, match="no commits or changes"):
        bench.branch()
    sh(copy, "git switch -qc side; echo 2 > a; git commit -qam side; git switch -q main")
    bench.branch("only")
    sh(copy, "echo 3 > a; echo 4 > untracked; git stash -qu")
    with pytest.raises(AiboxError, match=r"side, stash@\{0\}"):
        bench.branch()
    assert bench.branch("stashed", "stash@{0}").commits == 1
    assert sh(bench.real, "git show only:a stashed:a stashed:untracked").split() == ["2", "3", "4"]
    assert not bench.work().at_stake


@pytest.mark.parametrize("name", ["main", "main/x", "a..b", "-x"])
def test_a_name_that_is_taken_or_invalid_changes_nothing(bench, name):
    bench.commit({"a": "1"})
    write(bench.copy(), {"a": "2"})
    sh(bench.real, "git pack-refs --all")
    before = listing(bench.real, git=True)
    with pytest.raises(AiboxError, match=r"already exists|cannot be a branch"):
        bench.branch(name)
    assert listing(bench.real, git=True) == before


def test_a_link_in_the_real_git_folder_is_not_written_through(bench):
    bench.commit({"a": "1"})
    write(bench.copy(), {"a": "2"})
    sh(bench.real, "mv .git/refs/heads ../elsewhere; ln -s ../../../elsewhere .git/refs/heads")
    with pytest.raises(AiboxError, match="is a link"):
        bench.branch()


def test_history_that_the_real_repository_lost_comes_along(bench):
    bench.commit({"a": "1"})
    write(bench.copy(), {"b": "2"})
    sh(
        bench.real,
        "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now",
    )
    bench.branch()
    assert sh(bench.real, "git fsck; git log --format=%s agent").splitlines()[-1] == "first"


@pytest.mark.parametrize("project", ["shop/api", "linked", "linked/api"])
def test_a_subfolder_or_a_linked_worktree_gives_a_branch_of_the_whole_repository(bench, project):
    bench.commit({"api/a": "1", "web/b": "1", ".gitignore": "dist\n"})
    sh(bench.real, "git worktree add -q ../linked")
    bench.real = bench.root / project
    write(bench.copy(), {"new": "2", "dist/bundle": "x"})
    assert bench.changed() == {"new": "A"}
    bench.branch()
    new = "new" if project == "linked" else "api/new"
    assert sh(bench.root / "shop", "git diff --name-status main agent") == f"A\t{new}"


def test_a_branch_neither_deletes_a_private_folder_nor_adds_an_inner_worktree(bench):
    bench.commit({"a": "1", "gen/kept": "1", ".gitignore": "libs\n"})
    bench.copy("first")
    (bench.store.root / "projects/own").mkdir(parents=True)
    copy = bench.copy(private={"gen": "projects/own", "libs": "projects/own"})
    sh(copy, "echo 2 > b; git worktree add -q trees/f -b f")
    bench.branch()
    assert sh(bench.real, "git diff --name-status main agent").split() == ["A", "b"]


def test_work_that_was_applied_and_then_undone_still_comes_as_a_branch(bench):
    bench.commit({"a": "1"})
    sh(bench.copy(), "echo precious > b")
    bench.apply()
    sh(bench.real, "git clean -fdq")
    bench.branch()
    assert sh(bench.real, "git show agent:b").strip() == "precious"
    assert not bench.work().at_stake


def test_the_work_of_a_worktree_made_inside_is_its_branch_and_what_it_has_not_committed(bench):
    bench.commit({"a": "1", "src/b": "1"})
    copy = bench.copy()
    sh(
        copy,
        "git worktree add -q .claude/worktrees/f -b f; cd .claude/worktrees/f; echo 2 > a; git commit -qam 2",
    )
    # In a sandbox the copy is at the project's path, and git records that.
    pointer = copy / ".claude/worktrees/f/.git"
    pointer.write_text(pointer.read_text().replace(str(copy), str(bench.real)))
    assert bench.changed() == {}
    assert bench.branch().commits == 1
    assert sh(bench.real, "git show agent:a").strip() == "2"

    write(copy, {".claude/worktrees/f/src/b": "not committed"})
    assert bench.changed() == {".claude/worktrees/f/src/b": "A"}
