"""With no config, what a real agent does to the real folder can be undone, however it was started."""

import sys

import pytest

from aibox.checkpoints.timeline import WAIT, Timeline
from tests.checkpoints.plain import WORK, contents
from tests.support.ssh import Ssh
from tests.support.waiting import until
from tests.workspaces.plain import sh

WIPE = "git reset -q --hard HEAD~; git stash clear; git clean -qfdx; find . -mindepth 1 -delete"


def reasons(project):
    return [one["reason"] for one in reversed(project.json("checkpoints")["checkpoints"])]


@pytest.mark.usefixtures("agents")
@pytest.mark.mainly("docker")
def test_claude_wipes_a_project_and_undo_restores_every_byte(machine, shop):
    sh(shop.path, WORK)
    before = contents(shop.path)
    said = shop.aibox("--yolo", "-p", f"RUN: {WIPE}").stderr
    assert "To get it back: aibox undo 1\n" in said
    assert not {"src", "notes", "local.env", ".git/HEAD", ".git/objects"} & contents(shop.path).keys()
    shop.aibox("undo", "--yes")
    assert contents(shop.path) == before
    assert "WIP on main" in shop.run("git", "stash", "list").stdout

    # A script starts the agent, under the checkpoint that the undo has just taken.
    said = shop.shell("echo fresh >fresh; claude --dangerously-skip-permissions -p 'RUN: rm fresh'").stderr
    assert said.count("To get it back") == 1
    shop.aibox("undo", "--yes", said.split()[-1])
    assert (shop.path / "fresh").read_text() == "fresh\n"

    machine.configure("checkpoints = false")
    taken = reasons(shop)
    assert "undo" not in shop.aibox("--yolo", "-p", "RUN: rm fresh").stderr
    assert reasons(shop) == taken


@pytest.mark.mainly("docker")
def test_what_the_user_saved_just_after_one_run_survives_the_next(shop):
    shop.run("true")
    (shop.path / "notes").write_text("mine")
    assert "To get it back" in shop.run("rm", "notes").stderr
    shop.aibox("undo", "--yes")
    assert (shop.path / "notes").read_text() == "mine"


@pytest.mark.parametrize("runtime", ["bwrap"])  # on Docker, `clean` removes the images that other tests share
@pytest.mark.slow
def test_a_large_file_comes_back_and_only_the_user_frees_it(shop, terminal):
    sh(shop.path, "mkdir data; echo first >data/set; truncate -s 1100M data/set")
    assert "To get it back: aibox undo 1" in shop.shell("echo careless >data/set").stderr
    assert "stay, unless" in shop.aibox("clean", "--yes").stderr
    shop.aibox("undo", "--yes")
    assert sh(shop.path, "head -1 data/set; stat -c '%s %h' data/set") == f"first\n{1100 << 20} 1"
    assert "copy of a file" in shop.aibox("clean", "--yes").stdout

    sh(shop.path, "truncate -s 1100M data/own")
    shop.run("rm", "data/set")
    sh(shop.path, "rm data/own")
    assert "data/own" in shop.aibox("clean", "--yes").stdout
    screen = terminal(shop)
    screen.type("aibox clean")
    screen.expect(r"data/set +1.2 GB\nRuns deleted these")
    screen.type("y")
    until(lambda: not [*shop.machine.state_folder.glob("checkpoints/*/kept/*")], "the file to be freed")
    assert "data/set: cannot come back, since it is no longer kept" in shop.aibox("undo", "--yes").stderr


@pytest.mark.usefixtures("agents")
def test_each_turn_of_a_detached_agent_has_a_checkpoint_and_edits_in_between_can_stay(shop, terminal):
    program = shop.aibox("--detach", "--yolo").stdout.strip()
    until(lambda: "bypass permissions" in shop.aibox("peek", program).stdout)
    [log] = shop.machine.state_folder.glob("checkpoints/*/log")
    for name in ("one", "two"):
        shop.aibox("send", program, f"RUN: touch {name}")
        until((shop.path / name).exists)
        until(lambda: Timeline(str(log.parent)).read()[-1].kind == WAIT)
        (shop.path / f"after-{name}").touch()
    assert reasons(shop) == ["before claude", "before a turn of claude"]

    screen = terminal(shop)
    screen.type("aibox undo 2")
    screen.expect(r"may be your edits:\n  after-two\nUndo these changes too")
    screen.type("")
    screen.expect(r"delete 1 file\n  two\nUndo that")
    screen.type("y")
    screen.expect("Undone")
    assert sorted(path.name for path in shop.path.iterdir()) == ["after-one", "after-two", "one"]


@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.usefixtures("agents")
def test_an_agent_over_ssh_has_checkpoints_and_its_prompt_takes_one(machine, shop):
    machine.aibox("setup", "ssh")
    shop.aibox("create")
    (shop.path / "notes").write_text("mine")
    provider = f"name='lab',base_url='{machine.model}/v1',env_key='OPENAI_API_KEY',wire_api='responses'"
    codex = f'codex exec --skip-git-repo-check -c model_provider=lab -c "model_providers.lab={{{provider}}}"'
    # Codex waits for its prompt, and meanwhile the folder changes.
    prompt = "until pgrep -f 'bin/code[x] .*exec' >&2; do sleep 0.1; done; touch early; echo 'RUN: rm note?'"
    said = Ssh(machine)("shop.aibox", "sh", input=f"cd {shop.path}; ({prompt}) | {codex} -").stderr
    assert reasons(shop) == ["before sshd", "before codex", "before a turn of codex"]
    assert f"To get it back: aibox -C {shop.path} undo 3" in said
    shop.aibox("undo", "--yes", "3")
    assert sorted(path.name for path in shop.path.iterdir()) == ["early", "notes"]


@pytest.mark.parametrize("runtime", ["bwrap"])  # the runtime has no part in it
def test_undo_takes_back_an_apply_and_no_earlier_run(shop):
    shop.shell("echo mine >notes; touch earlier")
    shop.aibox("--workspace", "fix", "shell", "rm notes; touch made")
    assert "aibox undo" not in shop.aibox("work", "apply", "fix").stderr
    assert "before applying fix" in shop.aibox("undo", "--yes").stderr
    assert sorted(path.name for path in shop.path.iterdir()) == ["earlier", "notes"]
    assert shop.run("cat", "notes").stdout == "mine\n"
    shop.aibox("work", "apply", "fix", "--again")
    assert sorted(path.name for path in shop.path.iterdir()) == ["earlier", "made"]


@pytest.mark.parametrize("runtime", ["bwrap"])  # the runtime has no part in it
@pytest.mark.slow
def test_a_log_reads_the_same_on_a_slow_machine(machine, shop):
    shop.run("touch", "undone")
    shop.aibox("--workspace", "fix", "run", "touch", "made")
    every_step_is_slow = "import aibox.console.terminal as it; it.SHOW_AFTER_S = 0"
    machine.command = [sys.executable, "-c", f"{every_step_is_slow}; from aibox.__main__ import main; main()"]
    for command in ("work list", "work apply fix", "work drop fix", "undo --yes -- undone"):
        assert "...\n" not in shop.aibox(*command.split()).stderr
    assert [path.name for path in shop.path.iterdir()] == ["made"]
