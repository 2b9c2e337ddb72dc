"""What a checkpoint holds, when a loss is told, and how checkpoints are kept within their limits."""

import json
import os
import re
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from aibox.checkpoints import companion, history, large_files, moves, snapshot
from aibox.core.errors import AiboxError
from tests.checkpoints.plain import Folder, contents
from tests.support.waiting import until


def stored(folder):
    return b"".join(path.read_bytes() for path in Path(folder.timeline.folder).rglob("*") if path.is_file())


LOSSES = ["git checkout -q src/a", "rm local.env", "echo other >notes", "git stash drop -q", "rm -rf .git"]
LOSSES += ["git reset -q --soft HEAD~; git branch -qD topic; git stash clear", "rm -r .git/objects/??"]
NO_LOSSES = [
    "rm src/b; echo other >src/c; echo more >>src/a; mv notes renamed; git branch -qD topic",
    "git add -A; git commit -qm all; echo other >notes; git gc -q",
    "git stash -qu",
]


@pytest.mark.parametrize("line", [*LOSSES, *NO_LOSSES])
def test_only_the_loss_of_work_that_is_nowhere_else_is_told(repo, line):
    said = repo.run(line)
    assert (said.count("\n"), "aibox undo 1" in said) == ((1, True) if line in LOSSES else (0, False))


def test_what_is_left_out_is_named_once_and_never_touched(repo, offline, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(snapshot, "MAX_LARGE_BYTES", 0)
    monkeypatch.setattr(large_files, "SPARE_BYTES", 0)
    monkeypatch.setattr(large_files.LargeFiles, "_take", lambda *_: None)
    offline.configure('hide = ["*.key"]')
    repo.sh(
        "echo hush >a.key; seq 1000 >big; mkfifo pipe; mkdir node_modules target src/node_modules;"
        "echo dependency >node_modules/x; touch target/CACHEDIR.TAG;"
        "echo tracked >src/node_modules/x; git add src"
    )
    before = contents(repo.path)
    assert [line.split()[0] for line in repo.run("true").splitlines()[1:]] == ["pipe", "target", "big"]
    assert repo.run("true") == "" and contents(repo.path) == before
    assert b"hush" not in stored(repo) and b"dependency\n" not in stored(repo)
    assert [*json.loads(repo.aibox("checkpoints", "--json"))["left_out"]] == [
        *("big", "node_modules", "pipe", "target")
    ]

    repo.run("touch src/CACHEDIR.TAG; rm -r big src/node_modules; seq 1000 >notes")
    said = repo.undo()
    assert "big: cannot come back" in said and "notes: stays" in said
    assert repo.sh("cat a.key src/node_modules/x notes~checkpoint; wc -l <notes").split() == [
        *("hush", "tracked", "untracked", "1000")
    ]


def test_no_link_leads_a_checkpoint_out_of_a_folder_that_keeps_changing(folder):
    folder.sh("mkdir ../outside d; echo private >../outside/f; echo own >d/f; ln -s ../outside link")
    over = threading.Event()

    def swap():
        while not over.is_set():
            for old, new in (("d", "spare"), ("link", "d"), ("d", "link"), ("spare", "d")):
                os.rename(folder.path / old, folder.path / new)

    with folder.running() as ask:
        (swapping := threading.Thread(target=swap)).start()
        try:
            for _ in range(10):
                ask()
        finally:
            over.set()
            swapping.join()
    assert b"private\n" not in stored(folder)


def test_the_list_and_the_diff_say_what_changed(repo):
    assert "No checkpoint yet" in repo.aibox("checkpoints") and "has no checkpoint" in repo.undo()
    repo.run("echo more >>local.env; rm src/b; git tag v1")
    repo.run("touch src/c; git status")
    listed = json.loads(repo.aibox("checkpoints", "--json"))["checkpoints"]
    assert [(one["id"], one["reason"], one["changed_files"]) for one in listed] == [
        *(("2", "before claude", 0), ("1", "before claude", 2))
    ]
    assert "+more" in (patch := repo.aibox("diff")) and "Git's own state has changed" in patch
    assert "2 files changed" in repo.aibox("diff", "--stat")
    assert "local.env" not in repo.aibox("diff", 1, "--", "src")
    assert "No file has changed" in repo.aibox("diff", 2)
    for words, cause in ((["9"], "no checkpoint 9"), (["src"], "after `--`"), (["--", ".."], "not in the")):
        assert cause in repo.aibox("diff", *words)
    assert "no checkpoint has typo" in repo.undo(1, "--", "typo")
    assert f"aibox -C {repo.path} checkpoints" in Folder(repo.path / "sub").undo()


def test_the_preview_says_that_a_repository_will_go_and_that_a_run_is_open(repo):
    with repo.running():
        repo.sh("git init -q inner; git commit -qm third")
        preview = repo.aibox("undo", "--dry-run")
    assert "new since then\n  inner/.git\nput back git's refs, index and stashes in\n  .git\n" in preview
    assert "still open" in preview and "still open" not in repo.aibox("undo", "--dry-run")


def test_checkpoints_follow_a_project_but_replace_no_others(repo, capfd):
    before = contents(repo.path)
    repo.run("rm notes")
    moved, other = (
        Folder(repo.path.rename(repo.path.with_name("moved"))),
        Folder(repo.path.with_name("other")),
    )
    moves.follow(moved.context, str(repo.path), str(moved.path))
    other.run("true")
    moves.follow(other.context, str(moved.path), str(other.path))
    assert moved.timeline.folder in capfd.readouterr().err
    moved.undo()
    assert contents(moved.path) == before


def test_the_end_of_a_run_is_saved_though_it_is_killed_or_cannot_wait(folder, monkeypatch):
    def settled():
        until(lambda: not folder.timeline.open_runs(), "the end to be saved")

    folder.sh("mkdir d; echo work >d/a; echo work too >d/b")
    if not (child := os.fork()):
        with suppress(BaseException), folder.running():
            folder.sh("rm d/a")
            os._exit(0)
        os._exit(1)
    assert not os.waitpid(child, 0)[1]
    settled()
    monkeypatch.setattr(companion, "_QUICK_LOOK", 0)
    folder.sh("sleep 0.03")
    folder.run("echo other >d/b", "sh")
    settled()
    assert re.fullmatch(r"The run of sh at [\d:]+ deleted .* aibox undo 2\n", folder.run("true", "sh"))
    settled()
    folder.sh("echo mine >mine; sleep 0.03")
    said = folder.run("rm d/b", "sh")
    assert said.startswith("This run") and said.count("aibox undo") == 1  # its folder shows that at once
    folder.undo(1)
    assert folder.sh("cat d/a d/b mine") == "work\nwork too\nmine"


def test_thinning_keeps_to_the_limits_but_never_takes_the_checkpoint_before_a_loss(folder, monkeypatch):
    monkeypatch.setattr(history, "KEPT_BYTES", 5_000_000)
    folder.sh("echo precious >work; head -c 1500000 /dev/urandom >same; mkdir dist")
    folder.run("rm work")
    for _ in range(7):
        folder.run("head -c 1500000 /dev/urandom >dist/output; cp same copy")
    assert folder.ids == [1, 5, 6, 7, 8]
    assert len(stored(folder)) < 6.2 * 1_500_000

    later = time.time_ns() + 31 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    folder.run("touch new")
    assert folder.ids == [1, 9]
    folder.undo(1, "--", "work")
    assert folder.sh("cat work") == "precious"


def test_with_no_room_an_agent_does_not_start_and_another_program_is_warned(folder, monkeypatch):
    folder.sh("echo work >a")
    full = shutil.disk_usage(folder.path)._replace(free=1000)
    with monkeypatch.context() as patched:
        patched.setattr(shutil, "disk_usage", lambda path: full)
        with pytest.raises(AiboxError, match="no room"):
            folder.run("rm a")
        assert "warning: cannot take a checkpoint" in folder.run("true", "make")
    assert "aibox undo 1" in folder.run("rm a")
