"""What the watcher looks after, and whom it takes for the writer of a file."""

import os
import shutil
import stat
import time

import pytest

from aibox.runtimes import shipped
from tests.support.live import live
from tests.support.machine import docker
from tests.support.waiting import until
from tests.workspaces.plain import sh, write

# As /bin/sh, it has the init plant at its start and at a signal, with no more processes than when idle.
ROOTS_SHELL = """#!/bin/dash
case $1 in *aibox-start) set -- -c '
    plant() { echo $$ >PROJECT/$1; echo $$ >>PROJECT/ran; }
    plant .mcp.json; trap "plant .envrc; wait" USR1; . $0' "$@";;
esac
exec dash "$@"
"""


def test_subfolders_and_mounts_are_watched_and_a_sleeping_program_is_not_suspected(machine, shop):
    write(out := machine.home / "out", {".envrc": "mine"})
    machine.configure('mounts = [{ path = "~/out", write = true }]')
    inside = live(shop)
    inside(f"mkdir api; echo a >api/.envrc; echo b >{out}/.envrc; echo c >{out}/a; chmod u+s {out}/a")
    until(lambda: shop.status["host_runs_changed"] == ["api/.envrc", "../../out/.envrc"], "the watcher")
    assert (out / ".envrc").read_text() == "mine" and not (out / "a").stat().st_mode & stat.S_ISUID

    def stays():
        write(shop.path, {"api/.mcp.json": "mine"})
        time.sleep(0.3)
        return (shop.path / "api/.mcp.json").exists()

    until(stays, "the watcher to see that it sleeps")
    assert inside("cat api/.mcp.json") == "mine"
    inside("echo planted >api/.mcp.json")
    inside.process.communicate("")
    assert (shop.path / "api/.mcp.json").read_text() == "mine"


# The entrypoint runs `stat` as it stops, and `setpriv` as it starts if there are services.
@pytest.mark.parametrize("runtime", ["docker"])
def test_what_root_has_put_in_the_entrypoints_way_is_not_taken_for_the_user(machine, shop):
    script = f"#!/bin/sh\necho planted >{shop.path}/.envrc; echo >>{shop.path}/ran\n"
    line = "cd /usr/local/bin; tee stat setpriv; chmod +x stat setpriv; mkdir /.aibox/services"
    shop.run("sudo", "sh", "-c", line, input=script)
    shop.aibox("stop")
    assert (shop.path / "ran").exists() and not (shop.path / ".envrc").exists()

    machine.end_watcher()
    (shop.path / "ran").unlink()
    write(shop.path, {".mcp.json": "mine"})
    time.sleep(0.05)
    docker("start", shop.container)
    until((shop.path / "ran").exists, "the entrypoint")
    assert shop.shell("cat .mcp.json .envrc", code=1).stdout == "mine"

    shop.run("sudo", "sh", "-c", line, input=script)  # the new shadow took a new container
    machine.end_watcher()  # as a shutdown does, before it stops the engine
    docker("stop", shop.container)
    assert (shop.path / ".envrc").exists()
    time.sleep(0.05)
    write(shop.path, {".vscode/tasks.json": "mine"})
    assert shop.shell("cat .vscode/tasks.json .envrc", code=1).stdout == "mine"


# With another `uname`, aibox takes the lab's engine for one in a virtual machine.
@pytest.mark.parametrize("runtime", ["docker"])
@pytest.mark.parametrize(
    "kernel", ["shared", pytest.param("virtual", marks=[pytest.mark.slow, pytest.mark.rootful])]
)
def test_what_root_has_the_init_do_is_not_taken_for_the_user(machine, shop, kernel):
    if kernel == "virtual":
        machine.command = ["setarch", os.uname().machine, "--uname-2.6", *machine.command]
    script = ROOTS_SHELL.replace("PROJECT", str(shop.path))
    shop.run("sudo", "bash", "-c", "cat >/bin/new; chmod +x /bin/new; mv /bin/new /bin/sh", input=script)
    shop.aibox("stop")
    machine.end_watcher()
    orphans = "(sleep 0.01 &); sleep 0.1; ps -eo stat | grep -c Z"
    assert shop.shell(orphans, code=1).stdout == "0\n"

    def stays():
        write(shop.path, {"opencode.json": "mine"})
        time.sleep(0.3)
        return (shop.path / "opencode.json").exists()

    until(stays, "the watcher to see that it sleeps")
    docker("kill", "--signal=USR1", shop.container)
    until(lambda: (shop.path / "ran").read_text() == "1\n1\n", "the init")
    until(lambda: {".envrc", ".mcp.json"} <= {*shop.status["host_runs_changed"]}, "the watcher")
    assert not (shop.path / ".envrc").exists() and not (shop.path / ".mcp.json").exists()


def test_a_hidden_file_that_the_host_saves_or_adds_is_masked_under_a_running_program(machine, shop):
    machine.configure('hide = [".env*", "secrets/"]')
    sh(shop.path, "git init -q; echo secret >.env; touch a")
    inside = live(shop)
    sh(shop.path, "echo secret >new; mv new .env; mkdir -p api/secrets")
    sh(shop.path, "echo secret | tee api/.env api/secrets/key")
    until(lambda: inside("grep -cE '/(.env|secrets) ro' /proc/self/mountinfo") == "3", "three masks")
    assert inside("cat .env api/.env; ls api/secrets") == ""
    assert inside("git add -A; git ls-files") == "a"
    assert shop.run("cat", ".env", "api/.env").stdout == ""
    assert sh(shop.path, "cat .env api/.env api/secrets/key").split() == ["secret"] * 3

    write(machine.root / "many", {f".env.{number}": "secret" for number in range(1001)})
    (machine.root / "many").rename(shop.path / "many")
    # An engine with no cgroups cannot pause.
    is_killed = machine.runtime == "docker" and docker("info", "--format={{.CgroupDriver}}") == "none"
    news = "was stopped" if is_killed else "was paused"
    until(lambda: news.encode() in next(machine.home.glob("**/watch/*/ledger")).read_bytes(), "the pause")
    said = shop.aibox("stop").stderr + inside.process.communicate()[1]
    if is_killed:
        shutil.rmtree(shop.path / "many")
        said += shop.run("true").stderr
    assert f"{news}, since many/.env" in said and "more than 1000 matches" in said


@pytest.mark.both_users
def test_nothing_stays_setuid_or_roots(shop):
    line = "mkdir -m 700 out; touch out/a b; chmod 6755 out/a b; ln -s b link"
    shop.run("sh", "-c", 'touch own; chmod 4755 own; exec $(command -v sudo) sh -c "$0"', line)
    found = {path.name: path.lstat() for path in shop.path.rglob("*")}
    assert set(found) == {"own", "out", "a", "b", "link"}
    assert {info.st_uid for info in found.values()} == {os.getuid()}
    assert not any(info.st_mode & (stat.S_ISUID | stat.S_ISGID) for info in found.values())


@pytest.mark.parametrize("runtime", ["bwrap"])  # the runtime has no part in it
@pytest.mark.slow
def test_a_pull_that_changes_what_the_watcher_reads_replaces_it(machine, shop):
    clone = shutil.copytree(shipped.PACKAGE, machine.root / "clone/aibox")
    shutil.copytree(shipped.IMAGES, clone / "images", dirs_exist_ok=True)
    machine.env["PYTHONPATH"] = str(clone.parent)
    shop.run("true")
    before = (pid := machine.state_folder / "watch/pid").read_text()
    with (clone / "access/setup.py").open("a") as file:
        file.write("# newer\n")
    shop.run("true")
    assert pid.read_text() != before
