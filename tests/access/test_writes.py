"""What aibox expects a git command to write, against what git then does write."""

import os
import shlex
import shutil
import subprocess

import pytest

from aibox.access.inside import git_check
from aibox.access.inside.git_command import Checkout, Command, split
from tests.workspaces.plain import GIT_ENV, sh

# Commands run in api/. The branch `near` changes only that folder, and `far` changes web/ too.
MONOREPO = """
git init -qb main; mkdir api web; seq 9 >api/a; echo 1 >api/c; echo 1 >web/b
git add .; git commit -qm base; git tag base
git checkout -qb near; seq 10 >api/a; git commit -qam near; git format-patch -1 --stdout >.git/near.patch
git checkout -qb far main; echo 2 >web/b; echo n >api/n; git add .; git commit -qm far
git format-patch -1 --stdout >.git/far.patch
git remote add origin .; git update-ref refs/remotes/origin/new far
git checkout -q main; echo 2 >api/c; git commit -qam main
"""
DIRTY = "echo mine >>a; echo mine >>../web/b"
UNTRACKED = "touch new '../web/né w'"
CONFLICT = "git checkout -qb clash base; echo 3 >c; git commit -qam clash; git cherry-pick far"

ONLY_HERE = [
    (":", "checkout near"),
    (":", "checkout far -- ."),
    (":", "switch -c topic near"),
    (":", "merge near -m far"),
    (":", "rebase near"),
    (":", "cherry-pick main..near"),
    (":", "revert --no-edit HEAD"),
    (":", "reset --hard base"),
    (":", "reset far"),
    (":", "am ../.git/near.patch"),
    (":", "apply ../.git/far.patch"),
    (":", "-C .. bisect start near base"),
    (":", "rm -r --cached ../web"),
    (":", "worktree add -b x wt"),
    (DIRTY, "checkout -b topic"),
    (DIRTY, "checkout ."),
    (DIRTY, "restore a"),
    (DIRTY, "stash -m ../web -- ."),
    ("echo mine >>../web/b", "merge near"),
    ("echo mine >>../web/b; git add ..", "restore --staged .."),
    ("echo mine >>a; git stash", "stash pop"),
    ("touch ../web/b", "reset --hard"),
    (UNTRACKED, "clean -fdq"),
    (UNTRACKED, "stash -u -- ."),
    ("git merge far", "merge near"),
    ("git merge far", "rebase far"),
    ("git checkout -q far", "rebase base"),
    ("git checkout -q far", "merge main"),
    ("git sparse-checkout set api", "checkout far"),
]
BEYOND = [
    (":", "checkout far"),
    (":", "checkout far --"),
    (":", "checkout new"),
    (":", "checkout -qB topic far"),
    (":", "checkout --track origin/new"),
    (":", "checkout :/far"),
    (":", "checkout far .."),
    (":", "-C ../web -c a.b=c checkout far b"),
    (":", "switch new"),
    (":", "switch --det far"),
    (":", "switch --orphan empty"),
    (":", "restore -s far :/"),
    (":", "reset --har far"),
    (":", "reset --keep far"),
    (":", "merge --squash far"),
    (":", "merge near far"),
    (":", "rebase far"),
    (":", "rebase main far"),
    (":", "rebase --onto far base"),
    (":", "rebase -f --root"),
    (":", "cherry-pick -x near far"),
    (":", "am -3 ../.git/near.patch ../.git/far.patch"),
    (":", "-C .. apply .git/far.patch"),
    (":", "rm -r c ../web"),
    (":", "mv c ../web/b .."),
    (":", "read-tree -mu far"),
    (":", "sparse-checkout set api"),
    ("git checkout -q far", "checkout -"),
    ("git checkout -q far", "checkout main...far"),
    ("git checkout -q far", "revert -n HEAD"),
    ("git checkout -q far", "rebase main"),
    ("git checkout -q far; git commit -q --allow-empty -m e", "rebase -f base"),
    ("git merge far", "revert --no-edit -m1 HEAD"),
    ("git branch -u far", "merge"),
    ("git fetch -q . far", "merge FETCH_HEAD"),
    ("git merge --no-commit far", "merge --abort"),
    ("git mv a ../web; git commit -qm moved", "merge near"),
    ("git mv a ../web; git commit -qm moved", "cherry-pick near"),
    ("git checkout -q far; git -C .. bisect start", "-C .. bisect reset main"),
    ("git merge far; git revert --no-edit far", "-C .. bisect start HEAD main~2"),
    (CONFLICT + "; git rebase main || git add c", "-c core.editor=true rebase --continue"),
    (CONFLICT + "; git rebase main || :", "rebase --abort"),
    (CONFLICT + "; git checkout main; git cherry-pick base..clash || :", "cherry-pick --skip"),
    (DIRTY, "checkout -f"),
    (DIRTY, "reset --hard"),
    (DIRTY, "restore .."),
    (DIRTY, "stash"),
    (DIRTY, "stash save a"),
    (DIRTY, "rebase --autostash near"),
    (DIRTY, "merge near"),
    (DIRTY + "; git stash", "stash pop"),
    (DIRTY + "; git stash", "stash branch topic 0"),
    (UNTRACKED, "stash -u"),
    (UNTRACKED, "clean -fq .."),
    (UNTRACKED + "; git stash -u", "stash apply"),
]


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    sh(top := tmp_path_factory.mktemp("monorepo"), MONOREPO)
    return top


def files(top):
    found = (path for path in top.glob("*/*") if path.parent.name != ".git" and path.is_file())
    return {str(path.relative_to(top)): path.stat().st_mtime_ns for path in found}


@pytest.fixture
def outcome(monorepo, tmp_path, monkeypatch):
    def outcome(before, line):
        top = shutil.copytree(monorepo, tmp_path / "shop")
        sh(top / "api", f"git status; {before}")
        for name in files(top):  # so that a file which is written again shows, and git sees no race
            os.utime(top / name, (1e9, 1e9))
        sh(top, "git status; touch -t 200001010000 web/b" if before.startswith("touch ../") else "git status")
        monkeypatch.chdir(top / "api")
        monkeypatch.setattr(os, "environ", GIT_ENV)
        git, words = split(["git", *shlex.split(line)])
        checkout, old = Checkout(git), files(top)
        expected = git_check.written_paths(checkout, Command.parse(words, checkout.usage))
        expected = expected if words[0] == "sparse-checkout" else checkout.without_sparse(expected)
        done = subprocess.run([*git, *words], env=GIT_ENV, stdin=subprocess.DEVNULL, capture_output=True)
        return expected, {name for name, _ in old.items() ^ files(top).items()}, done

    return outcome


@pytest.mark.parametrize(("before", "line"), ONLY_HERE)
def test_a_command_that_stays_in_the_subfolder_is_known_to(outcome, before, line):
    expected, written, done = outcome(before, line)
    assert done.returncode == 0, done.stderr
    assert all(name.startswith("api/") for name in expected | written)
    assert written <= expected


@pytest.mark.parametrize(("before", "line"), BEYOND)
def test_each_file_that_a_command_writes_is_known_beforehand(outcome, before, line):
    expected, written, done = outcome(before, line)
    assert any(name.startswith("web/") for name in written), done.stderr
    assert written <= expected
