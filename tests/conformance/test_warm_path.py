"""The second run takes the warm path, which stays quick by importing next to nothing."""

import subprocess
import sys

from tests.support.machine import AIBOX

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


def test_the_second_run_imports_nothing_slow_and_a_damaged_cache_does_no_harm(machine, shop):
    machine.configure('env = { A = "b" }')
    assert "aibox.cli" in imports(shop, AIBOX, "run", "true")
    assert not (imports(shop, AIBOX, "run", "true") - imports(shop, "-c", "pass")) & SLOW

    caches = list(machine.home.glob(f"**/aibox/{machine.namespace}/launches/*"))
    assert caches
    for cache in caches:
        cache.write_bytes(cache.read_bytes()[:50])
    assert shop.run("printenv", "A").stdout == "b\n"
