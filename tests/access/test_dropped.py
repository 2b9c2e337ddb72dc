"""An engine in a virtual machine can lose a mount. With another `uname`, aibox takes the lab's for one."""

import os

import pytest

from tests.support.live import live
from tests.support.machine import docker
from tests.support.waiting import until
from tests.workspaces.plain import sh, write

pytestmark = [pytest.mark.slow, pytest.mark.rootful]


def drop(project, name):
    """As the kernel of a virtual machine does, when it finds its cache out of date."""
    rights = ["--cap-add=SYS_ADMIN", "--cap-add=SYS_PTRACE", "--security-opt=apparmor=unconfined"]
    beside = ["run", "--rm", "--network=none", f"--pid=container:{project.container}", *rights]
    docker(
        *beside, "node:24-bookworm", "nsenter", "--mount", "--target=1", "umount", "-l", project.path / name
    )


def test_a_lost_mount_lets_no_hook_through_and_leaves_nothing_uncovered(machine, shop):
    machine.command = ["setarch", os.uname().machine, "--uname-2.6", *machine.command]
    machine.configure('hide = [".env"]\nprivate = ["node_modules"]')
    sh(shop.path, "git init -q")
    ask = live(shop)

    drop(shop, ".git/hooks")
    ask("echo true >.git/hooks/pre-commit")
    until(lambda: not (shop.path / ".git/hooks/pre-commit").exists(), "the hook to be set aside")
    assert shop.status["host_runs_changed"] == [".git/hooks/pre-commit"]

    write(shop.path, {".env": "secret"})
    until(lambda: ask("grep -c /.env /proc/self/mountinfo") == "1", "a mask")
    drop(shop, ".env")
    until(lambda: ask("grep -c /.env /proc/self/mountinfo; cat .env") == "1", "another mask")

    drop(shop, "node_modules")
    state = ["inspect", "--format={{.State.Status}}", shop.container]
    until(lambda: docker(*state) == "paused", "a pause")
    assert "dropped the mount that protects" in shop.run("true", code=125).stderr
    until(lambda: docker(*state) == "paused", "another pause")
    shop.aibox("stop")
    ask.process.communicate()
    assert shop.shell("cat .env; grep -c node_modules /proc/self/mountinfo").stdout == "1\n"
