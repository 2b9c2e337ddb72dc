"""`aibox undo` takes back what runs did, and nothing of the user's."""

import os
import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from aibox.core.files import remove_tree
from aibox.merge import writer
from aibox.merge.steps import Steps
from tests.checkpoints.plain import Folder, contents
from tests.support.current_git import use_current_git

WIPE = "find . -mindepth 1 -delete"
STATE = "git status --short --ignored; git log --all --format=%H%d; git stash list; git fsck --no-dangling"


def test_an_emptied_folder_comes_back_with_its_repository_and_the_undo_can_be_undone(repo):
    before = contents(repo.path)
    assert repo.run(WIPE).endswith("To get it back: aibox undo 1\n")
    assert "bring back 8 files" in repo.aibox("undo", "--dry-run")
    assert "Add --yes" in repo.aibox("undo") and not contents(repo.path)

    assert "Undone" in repo.undo()
    assert contents(repo.path) == before
    repo.undo()
    assert not contents(repo.path)
    remove_tree(repo.path)
    repo.undo()
    assert contents(repo.path) == before


@pytest.mark.parametrize("refs", ["files", "reftable"])
def test_git_goes_back_after_a_reset_and_a_gc_and_after_the_user_looked(repo, refs, monkeypatch):
    if refs == "reftable":
        use_current_git(monkeypatch)
        repo.sh("git refs migrate --ref-format=reftable")
    assert repo.run("rm src/c; git checkout -q src/c; rm src/b", "sh") == ""
    before = repo.sh(STATE)
    repo.run(
        "git reset -q --hard HEAD~; git clean -qfdx; git stash clear; git branch -qD topic;"
        "git checkout -qb new; git commit -q --allow-empty -m new;"
        "git reflog expire --expire=now --all; git gc -q --prune=now"
    )
    repo.sh("touch src/b; git status")
    assert "aibox undo 2" in repo.said
    assert "note" not in repo.undo().replace("notes", "")
    assert repo.sh(STATE) == before


NAMES = st.sampled_from(["a", "b", "dir", "é \n", os.fsdecode(b"\xff"), "-x", "config"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
KINDS = st.sampled_from(["write", "write", "append", "link", "mkdir", "delete", "move", "chmod"])
EDITS = st.lists(st.tuples(KINDS, PATHS, PATHS, st.binary(max_size=20), st.integers(0, 0o77)), max_size=8)


def edit(top, edits):
    for kind, name, other, data, bits in edits:
        path = top / name
        with suppress(OSError, RuntimeError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if kind in ("write", "link", "mkdir", "delete"):
                remove_tree(path)
            if kind in ("write", "append"):
                with path.open("ab") as file:
                    file.write(data)
            elif kind == "link":
                path.symlink_to(other)
            elif kind == "mkdir":
                path.mkdir()
            elif kind == "move":
                path.rename(top / other)
            elif kind == "chmod":
                path.chmod(0o700 | bits)


@settings(max_examples=int(os.environ.get("EXAMPLES", 15)), suppress_health_check=list(HealthCheck))
@given(EDITS, EDITS, EDITS)
def test_any_edits_are_undone_to_the_byte(folder, users, first, second):
    project = Folder(folder.path / os.urandom(4).hex())
    edit(project.path, users)
    before = contents(project.path)
    for edits in (first, second):
        with project.running():
            edit(project.path, edits)
    after = contents(project.path)
    project.undo(1)
    assert contents(project.path) == before
    if after != before:
        project.undo()
        assert contents(project.path) == after


def test_what_the_user_did_between_and_after_runs_stays(repo):
    repo.run("sed -i s/^1$/agent/ src/a; rm notes; echo made >made")
    repo.sh("sed -i s/^10$/between/ src/a; echo mine >between")
    repo.run("sed -i s/^20$/again/ src/a; echo agent >src/b")
    repo.sh("sed -i s/^30$/after/ src/a; echo mine >after; echo mine >src/b")

    said = repo.undo(1)
    assert "src/a: you changed it afterwards" in said and "src/b: changed on both sides" in said
    assert repo.sh("grep '[a-z]' src/a; cat notes between after").split() == [
        *("between", "after", "uncommitted", "untracked", "mine", "mine")
    ]
    assert not (repo.path / "made").exists()
    assert repo.sh("grep -v '^[<=>]' src/b").split() == ["mine", "b"]


@pytest.mark.parametrize("run, then", [("git checkout -qb new", ":"), (":", "git pack-refs --all")])
def test_a_commit_of_the_users_on_top_of_the_run_stays_whole(repo, run, then):
    repo.run(f"{run}; git commit -qam agent; git branch -qD topic")
    tip = repo.sh(f"echo mine >mine; git add mine; git commit -qm mine; {then}; git rev-parse HEAD")
    assert ": stays, since you changed it" in repo.undo()
    assert repo.sh("git fsck --no-dangling; git rev-parse HEAD topic").split()[0] == tip


def test_a_turn_a_path_or_a_typed_agent_is_undone_alone(repo):
    with repo.running("zsh") as ask:
        repo.sh("echo shell >shell")
        ask("start", 7)
        ask("turn", 7)  # nothing has changed, so the last one serves
        repo.sh("echo one >one")
        ask("turn", 7)
        repo.sh("echo two >two; rm notes")
        assert ask("end", 7).endswith("aibox undo 3")
        repo.sh("echo later >later")
    assert repo.said == "" and repo.ids == [1, 2, 3]

    def there():
        return repo.sh("ls | grep -xE 'later|notes|one|shell|two' || :").split()

    repo.undo("--", "notes")
    assert there() == ["later", "notes", "one", "shell", "two"]
    repo.undo(3, "--", "two")
    assert there() == ["later", "notes", "one", "shell"]
    repo.undo(2)
    assert there() == ["later", "notes", "shell"]


def test_a_program_that_shares_a_fresh_checkpoint_is_undone_without_the_users_edits(repo):
    repo.run("true", "true")
    repo.sh("echo mine >>src/b; mkdir mine; echo mine >mine/file; rm src/c; sleep 0.03")
    assert repo.run("true", "true") == ""
    assert "aibox undo 2" in repo.run("sleep 0.03; rm notes; echo made >mine/made", "rm")
    assert repo.ids == [1, 2]
    repo.undo()
    assert repo.sh("cat notes src/b; ls mine src").split() == [
        *("untracked", "b", "mine", "mine:", "file", "src:", "a", "b", "d")
    ]


def test_an_edit_right_after_a_checkpoint_stays_though_its_time_lags_behind_the_clock(folder):
    folder.run("true", "true")
    folder.sh("mkdir mine; echo mine >mine/file; sleep 0.03")
    log, logged = Path(folder.timeline.log), folder.timeline.read()
    logged[-1].time_ns = (folder.path / "mine/file").stat().st_ctime_ns + 5_000_000
    log.write_text("".join(one.line() for one in logged))
    folder.run("sleep 0.03; touch mine/made", "touch")
    folder.undo()
    assert folder.sh("ls mine") == "file"


def test_the_preview_does_not_list_what_the_users_later_change_keeps(folder):
    folder.run("echo new >made")
    folder.sh("echo mine >>made")
    assert folder.aibox("undo", "--dry-run").splitlines()[1:3] == [
        "change no file",
        "note: made: you changed it afterwards, and that is kept",
    ]
    folder.undo()
    assert folder.sh("cat made").split() == ["new", "mine"]


def test_a_worktree_gets_its_repository_back_and_other_checkouts_keep_their_commits(repo):
    repo.sh("git worktree add -q ../linked topic")
    linked = Folder(repo.path.with_name("linked"))
    first = linked.sh("git rev-parse HEAD")
    with linked.running():
        linked.sh("git reset -q --hard HEAD~; git stash clear; rm .git")
        tip = repo.sh("git commit -qam meanwhile; git rev-parse HEAD")
    linked.undo()
    assert linked.sh("git status --short; git rev-parse HEAD main; git stash list | wc -l").split() == [
        *(first, tip, "1")
    ]
    assert repo.sh("git status --short -uno") == ""


def test_an_undo_that_is_killed_at_any_step_is_finished_by_the_next(folder):
    folder.sh("mkdir d; echo a >d/a; echo b >b; ln -s b link")
    before = contents(folder.path)
    for steps in count():
        folder.run("rm -r d link; echo new >b; echo c >c")
        if not (child := os.fork()):
            left, put = iter(range(steps)), Steps.put

            def put_then_die(*args, left=left, put=put):
                written = put(*args)
                return written if next(left, None) is not None else os.kill(os.getpid(), signal.SIGKILL)

            Steps.put = put_then_die
            try:
                folder.undo()
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        assert not killed or "interrupted" in folder.undo()
        assert contents(folder.path) == before
        if not killed:
            break
    assert steps == 5


def test_an_undo_that_is_refused_leaves_nothing_to_finish(repo, monkeypatch):
    monkeypatch.setattr(writer, "RETRY_DELAYS_S", [0])
    repo.run("echo other >notes; rm -r src; mkfifo src")
    with open(repo.path / "notes", "a"):
        assert "open for writing" in repo.undo()
    assert "src: stays" in repo.undo()
    assert repo.sh("cat notes src~checkpoint/b").split() == ["untracked", "b"]


@pytest.mark.both_users
def test_what_a_run_made_unreadable_comes_back(folder):
    folder.sh("mkdir -p d/e; echo a >a; echo f >d/e/f")
    before = contents(folder.path)
    folder.run("echo more >>a; mkdir -p new/inner; chmod 0 a d/e d; chmod 500 new")
    for _ in range(3):
        assert "Undone" in folder.undo()
    assert contents(folder.path) == before


PLANTED = {
    "a hook": "cp $EVIL .git/hooks/pre-commit",
    "a setting": "git config core.fsmonitor $EVIL",
    "a commondir": "cp -r .git x; git --git-dir x config core.fsmonitor $EVIL; echo ../x >.git/commondir",
    "linked hooks": "mkdir x; cp $EVIL x/pre-commit; rm -r .git/hooks; ln -s ../x .git/hooks",
    "the user's hooks path": "mkdir .hooks; cp $EVIL .hooks/commit-msg",
    "an inner repository": "git clone -q . x; git add x 2>&1; git -C x config core.fsmonitor $EVIL",
    "a linked folder": "mkdir x; echo '{\"hooks\": 1}' >x/settings.local.json; ln -s x .claude",
}


@pytest.mark.parametrize("way", PLANTED)
def test_nothing_that_a_run_planted_for_the_host_comes_back(repo, way):
    evil, ran = repo.path.with_name("evil"), repo.path.with_name("ran")
    repo.sh(f"printf '#!/bin/sh\\ntouch {ran}\\n' >{evil}; chmod +x {evil}")
    repo.sh("git config core.hooksPath .hooks" if "path" in way else "git config alias.own '!echo own'")
    with repo.running() as ask:
        repo.sh(
            f"EVIL={evil}; git config remote.new.url https://example.com/new; {PLANTED[way]}; rm -f {ran}"
        )
        ask()
        repo.sh(WIPE)
    repo.aibox("diff", 1)
    assert "a sandbox may have written it" in repo.undo(2)
    repo.sh("git status; git commit -qam x; test ! -e .claude")
    assert not ran.exists()
    assert "path" in way or repo.sh("git own") == "own"
    assert way == "a setting" or repo.sh("git remote") == "new"
