"""What changes while an agent waits for a prompt may be the user's work, so `aibox undo` asks about it."""

import time

import pytest

from aibox.checkpoints import history
from aibox.console.terminal import Terminal
from tests.checkpoints.plain import contents

DOUBT = "while the agent waited"


@pytest.fixture
def undo(repo, monkeypatch):
    """Agrees to the undo, and answers whether all goes back. Returns the paths that it was asked about."""

    def run(*args, everything=False):
        asked = []

        def ask(_, question):
            asked.extend(question.split("\n")[1:-1] if DOUBT in question else ())
            return everything or DOUBT not in question

        monkeypatch.setattr(Terminal, "ask", ask)
        assert "error" not in repo.aibox("undo", *args)
        return [line.strip() for line in asked]

    return run


def converse(repo):
    with repo.running() as ask:
        for users, agents in [
            ("echo first >first", "sed -i s/^1$/agent/ src/a; echo made >made"),
            ("sed -i s/^10$/mine/ src/a; echo mine >mine", "sed -i s/^20$/again/ src/a; rm mine notes"),
        ]:
            ask("wait")
            repo.sh(users)
            ask("turn")
            repo.sh(agents)
        ask("wait")
        repo.sh("rm src/b")


def test_the_users_edits_between_prompts_stay_even_in_a_file_that_the_agent_changed(repo, undo):
    converse(repo)
    assert repo.ids == [1, 2, 3]
    assert undo() == ["first", "mine", "src/a", "src/b"]
    assert repo.sh("grep '[a-z]' src/a; cat first mine notes; ls src").split() == [
        *("mine", "uncommitted", "first", "mine", "untracked", "a", "c", "d")
    ]
    assert not (repo.path / "made").exists()


def test_the_word_of_a_sandbox_keeps_nothing_by_itself(repo, undo):
    before = contents(repo.path)
    converse(repo)
    assert f"{DOUBT} for a prompt, so they may be your edits:\n  first\n" in repo.aibox("undo", "--dry-run")
    assert "Add --yes" in repo.aibox("undo")
    assert DOUBT in repo.undo() and contents(repo.path) == before
    repo.undo()
    assert undo(1, everything=True) and contents(repo.path) == before


def test_it_asks_only_about_the_turns_and_paths_that_go_back(repo, undo):
    converse(repo)
    assert undo(3, "--", "notes") == []
    assert undo(3) == ["src/b"]


def test_a_turn_is_no_wait_though_it_has_no_checkpoint_of_its_own_or_no_prompt(repo, undo):
    before = contents(repo.path)
    with repo.running() as ask:
        ask("wait")
        repo.sh("rm src/a")  # as when a task in the background wakes the agent
        ask("wait")
        ask("turn")
        ask("wait")
        ask("turn")
        repo.sh("rm notes")
    assert repo.ids == [1, 2]
    assert undo() == [] and contents(repo.path) == before


@pytest.mark.parametrize("thin_every", [1, 20])
def test_edits_can_stay_though_the_agent_then_worked_with_no_prompt(repo, undo, monkeypatch, thin_every):
    monkeypatch.setattr(history, "THIN_EVERY", thin_every)
    with repo.running() as ask:
        ask("wait")
        repo.sh("echo mine >mine; rm src/b")
        began = time.time()
        time.sleep(0.05)  # a file's time lags by a tick
        repo.sh("echo made >made; rm notes")
        ask("wait", worked_ms=int(1000 * (time.time() - began)))
        ask("turn")
        repo.sh("touch later")
    repo.run("true")
    assert undo(1) == ["mine", "src/b"]
    assert repo.sh("ls . src | grep -xE 'mine|made|notes|later|b'").split() == ["mine", "notes"]


def test_a_turn_after_an_undo_is_what_the_next_undo_takes_back(repo, undo):
    before = contents(repo.path)
    with repo.running() as ask:
        repo.sh("touch wrong")
        ask("wait")
        undo()
        ask("turn")
        ask("wait")
        assert "(before undo, " in repo.aibox("undo", "--dry-run")  # that turn only talked
        ask("turn")
        repo.sh("touch wrong-again")
        ask("wait")
        assert undo() == [] and contents(repo.path) == before


def test_a_server_that_was_started_later_does_not_halve_the_agents_run(repo, undo):
    before = contents(repo.path)
    with repo.running() as ask:
        repo.sh("touch one")
        ask("wait")
        with repo.running("npm"):
            ask("turn")
            repo.sh("touch two")
            assert undo() == [] and contents(repo.path) == before


def test_what_another_run_does_in_a_wait_is_not_the_users(repo, undo):
    with repo.running("npm"), repo.running() as ask:
        ask("wait")
        repo.sh("echo mine >before")
        repo.run("touch made")
        repo.sh("echo mine >after")
    assert undo(1) == ["after", "before"]
    assert repo.sh("ls | grep -xE 'after|before|made'").split() == ["after", "before"]


def test_a_late_word_does_not_open_the_run_again(repo, undo):
    with repo.running("zsh") as ask:
        ask("start", 7)
        repo.sh("touch made")
        ask("end", 7)
        ask("wait", 7)
        repo.sh("touch shells")
    assert undo() == []
    assert repo.sh("ls | grep -xE 'made|shells'") == "shells"


def test_deleting_what_the_agent_just_made_is_no_loss(repo):
    with repo.running() as ask:
        repo.sh("echo made >made")
        ask("wait")
        repo.sh("rm made")
    assert repo.said == ""


def test_thinning_keeps_the_waits_of_what_it_keeps(repo, undo, monkeypatch):
    monkeypatch.setattr(history, "THIN_EVERY", 1)
    converse(repo)
    repo.run("touch later")
    assert undo(1) == ["first", "mine", "src/a", "src/b"]


def test_a_run_that_has_lost_its_first_checkpoints_goes_back_to_the_oldest_left(repo, undo, monkeypatch):
    converse(repo)
    monkeypatch.setattr(history, "THIN_EVERY", 1)
    monkeypatch.setattr(history, "KEPT_COUNT", 0)
    repo.aibox("checkpoints")
    assert repo.ids == [3]
    assert undo() == ["src/b"] and (repo.path / "notes").exists()


@pytest.mark.parametrize("between", ["prompts", "runs"])
@pytest.mark.parametrize(
    "first", ["git commit -qam agent", "touch src/b; git status", "rm -rf .git; git init -q"]
)
def test_a_commit_of_the_users_in_between_stays_whole(repo, undo, between, first):
    commit = "echo mine >mine; git add mine; git commit -qm mine; git rev-parse HEAD"
    later = "touch mine; git status; git commit -q --allow-empty -m later"
    if between == "runs":
        repo.run(first)
        tip = repo.sh(commit)
        repo.run(later)
    else:
        with repo.running() as ask:
            repo.sh(first)
            ask("wait")
            tip = repo.sh(commit)
            ask("turn")
            repo.sh(later)
    assert undo(1) == ([".git", "mine"] if between == "prompts" else [])
    assert repo.sh("git fsck --no-dangling; git diff --cached --name-only; git rev-parse HEAD") == tip
