"""The second run takes the warm path, which stays quick by importing next to nothing."""

import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.conformance.test_background import detach, shows
from tests.network.outside import Site, serving
from tests.support.machine import AIBOX, docker
from tests.workspaces.plain import sh

SLOW = {
    "typing",
    "dataclasses",
    "pathlib",
    "subprocess",
    "aibox.cli",
}


def import_log(project, *argv):
    command, env = [sys.executable, "-X", "importtime", *argv], project.machine.env | {"AIBOX_DEBUG": "1"}
    done = subprocess.run(command, cwd=project.path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def modules(log):
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def imports(project, *argv):
    return modules(import_log(project, *argv))


def slow_imports(project):
    """Two more are slow enough to wait until the program is loading."""
    log = import_log(project, AIBOX, "run", "true")
    early = modules(re.split("/start: 101|bwrap: start a program", log)[0]) & {"json", "threading"}
    return (early | modules(log) & SLOW) - imports(project, "-c", "pass")


def test_the_second_run_imports_nothing_slow_and_a_damaged_cache_does_no_harm(machine, shop):
    machine.configure('env = { A = "b" }')
    assert "aibox.cli" in imports(shop, AIBOX, "run", "true")
    assert not slow_imports(shop)

    name = detach(shop, "run", "cat")
    assert "typer" in imports(shop, AIBOX, "peek", name)
    assert "typer" not in imports(shop, AIBOX, "send", name, "hello") | imports(shop, AIBOX, "peek", name)
    shows(machine, name, "^hello\nhello$")
    shop.aibox("stop", name)
    assert "has ended" in shop.aibox("send", name, "late", code=1).stderr
    assert "has ended" in shop.aibox("peek", name).stderr

    caches = list(machine.home.glob(f"**/aibox/{machine.namespace}/launches/*"))
    assert caches
    for cache in caches:
        cache.write_bytes(cache.read_bytes()[:50])
    assert shop.run("printenv", "A").stdout == "b\n"


@pytest.mark.mainly("bwrap")
def test_hide_stays_warm_through_everyday_work_and_still_catches_a_new_match(machine, shop):
    machine.configure('hide = [".env"]')
    sh(shop.path, "git init -q; mkdir src; echo secret >.env; touch src/a; git add src; git commit -qm a")
    shop.run("true")
    sh(shop.path, "echo edited >src/a.new; mv src/a.new src/a")
    assert "aibox.cli" not in slow_imports(shop)  # the edit takes a checkpoint
    sh(shop.path, "git status; git commit -qam b; mkdir src/new")
    assert "aibox.cli" not in slow_imports(shop)
    assert not slow_imports(shop)

    sh(shop.path, "echo secret >src/new/.env")
    assert shop.run("cat", ".env", "src/new/.env").stdout == ""
    sh(shop.path, "git add .env")
    assert "git tracks .env" in shop.run("true", code=125).stderr


@pytest.mark.parametrize("runtime", ["docker"])
def test_the_allowlist_and_keys_stay_warm_until_something_of_theirs_changes(machine, shop, model, tmp_path):
    here = urlsplit(model).hostname
    ask = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/hello; env'
    machine.configure('net = "allowlist"\ninject_keys = true\nallow_hosts = ["npm"]\n')
    with serving(Site(here, tmp_path)) as site, serving(Site(here, tmp_path)) as other:

        def key_at_the_site(*options):
            said = shop.aibox(*options, "shell", ask).stdout
            assert said.startswith("hello\n") and "sk-real" not in said
            return site.requests.pop()[1]["x-api-key"]

        machine.env["ANTHROPIC_BASE_URL"] = f"http://{here}:{site.port}"
        shop.run("true")
        machine.env["AIBOX_ENV"] = '{ OPENAI_API_KEY = "sk-real-setting" }'
        for key in ("sk-real-first", "sk-real-second"):
            machine.env["ANTHROPIC_API_KEY"] = key
            assert key_at_the_site() == key
        assert not slow_imports(shop)
        assert subprocess.run(["grep", "-rqs", "sk-real", machine.root]).returncode == 1

        fetch = f"curl -s {here}:{other.port}/hello"
        assert f"aibox net allow {here}:{other.port}\n" in shop.shell(fetch).stderr
        assert shop.run("true", env={"TERM": "vt100"}).stderr == ""  # that refusal was an earlier run's

        for fault in (["restart", "--time=0"], ["kill"]):
            docker(*fault, *machine.containers("gateway"))
            assert key_at_the_site() == "sk-real-second"
        (machine.home / ".npmrc").write_text(f"registry=http://{here}:{other.port}/\n")
        assert shop.shell(fetch).stdout == "hello\n"
        assert (
            "is not like http://"
            in shop.run("true", env={"HTTPS_PROXY": f"ftp://{here}:{other.port}"}, code=125).stderr
        )
        assert key_at_the_site("-e", "COPY=sk-real-second and a password") == "sk-real-second"
        assert subprocess.run(["grep", "-rqs", "a password", machine.root]).returncode == 1
