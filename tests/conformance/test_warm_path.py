"""The second run takes the warm path, which stays quick by importing next to nothing."""

import subprocess
import sys

from tests.support.machine import AIBOX
from tests.workspaces.plain import sh

SLOW = {
    "typing",
    "dataclasses",
    "pathlib",
    "subprocess",
    "threading",
    "aibox.cli",
}


def imports(project, *argv):
    command = [sys.executable, "-X", "importtime", *argv]
    done = subprocess.run(command, cwd=project.path, env=project.machine.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def slow_imports(project):
    return (imports(project, AIBOX, "run", "true") - imports(project, "-c", "pass")) & SLOW


def test_the_second_run_imports_nothing_slow_and_a_damaged_cache_does_no_harm(machine, shop):
    machine.configure('env = { A = "b" }')
    assert "aibox.cli" in imports(shop, AIBOX, "run", "true")
    assert not slow_imports(shop)

    caches = list(machine.home.glob(f"**/aibox/{machine.namespace}/launches/*"))
    assert caches
    for cache in caches:
        cache.write_bytes(cache.read_bytes()[:50])
    assert shop.run("printenv", "A").stdout == "b\n"


def test_hide_stays_warm_through_everyday_work_and_still_catches_a_new_match(machine, shop):
    machine.configure('hide = [".env"]')
    sh(shop.path, "git init -q; mkdir src; echo secret >.env; touch src/a; git add src; git commit -qm a")
    shop.run("true")
    sh(shop.path, "echo edited >src/a.new; mv src/a.new src/a")
    assert not slow_imports(shop)
    sh(shop.path, "git status; git commit -qam b; mkdir src/new")
    assert "aibox.cli" not in slow_imports(shop)
    assert not slow_imports(shop)

    sh(shop.path, "echo secret >src/new/.env")
    assert shop.run("cat", ".env", "src/new/.env").stdout == ""
    sh(shop.path, "git add .env")
    assert "git tracks .env" in shop.run("true", code=125).stderr
