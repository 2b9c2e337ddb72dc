"""`aibox clean` frees what can be had again, and nothing else."""

import re
import shutil

import pytest

from tests.support.machine import docker

FILL = "mkdir -p {0} && head -c 3000000 /dev/urandom >{0}/big"


@pytest.mark.alone  # on Docker it removes the images that other tests share
@pytest.mark.mainly("bwrap")
def test_it_keeps_conversations_work_and_what_programs_use(machine, shop, blog):
    gone = machine.project("gone")
    gone.shell("echo kept >~/note")
    shop.shell(f"{FILL.format('~/.npm/_cacache')}; echo kept >~/note; ln -s ~ ~/.cargo; mkdir ~/registry")
    shop.shell(f"echo mine >~/registry/file; {FILL.format('~/go/pkg/mod/a')}; chmod -R a-w ~/go/pkg/mod")
    shop.aibox("--workspace", "fix", "shell", "echo work >made.txt")
    busy = blog.start("shell", f"{FILL.format('~/.cache/pip')}; echo ready; read")
    assert busy.stdout.readline() == "ready\n"
    (shop.path / "go.mod").write_text("module shop\ngo 1.24\n")
    versions = ("agents/claude/1", "agents/claude/2", "tools/go/1.23.0", "tools/go/1.24.1")
    links = "ln -s 2 agents/claude/current; ln -s 1.23.0 tools/go/for-1.23; ln -s 1.24.1 tools/go/for-1.24"
    machine.in_store(f"cd shared; {'; '.join(FILL.format(folder) for folder in versions)}; {links}")
    (stale := machine.state_folder / "locks/abcdef-old.using").touch()
    shutil.rmtree(gone.path)

    shown = machine.aibox("clean", "--dry-run")
    rows = [line.split()[:2] for line in shown.stdout.splitlines()]
    assert (
        ["caches", "shop"] in rows and ["caches", "blog"] not in rows and ["sandbox", "~/code/gone"] in rows
    )
    assert "claude" not in shown.stdout and "programs in blog" in shown.stderr
    assert "--yes" in machine.aibox("clean", code=None).stderr and stale.exists()
    busy.communicate("\n")

    assert re.search(r"toolchain +go 1.23.0 +3.0 MB", machine.aibox("clean", "--yes").stdout)
    assert machine.in_store("cd shared; echo agents/claude/* tools/go/*").split() == [
        *("agents/claude/2", "agents/claude/current", "tools/go/1.24.1", "tools/go/for-1.24")
    ]
    assert not stale.exists()
    (shop.path / "go.mod").unlink()
    assert shop.shell("cat ~/note ~/registry/file; ls ~/.npm ~/go/pkg | grep -v :").stdout.split() == [
        "kept",
        "mine",
    ]
    assert shop.aibox("--workspace", "fix", "run", "cat", "made.txt").stdout == "work\n"
    assert "home only" in machine.aibox("status").stdout
    assert machine.project("gone").shell("cat ~/note").stdout == "kept\n"


@pytest.mark.parametrize("runtime", ["bwrap"])
def test_what_takes_no_disk_is_not_offered_as_0_bytes(machine):
    (stale := machine.state_folder / "locks/abcdef-old.using").parent.mkdir(parents=True)
    stale.touch()
    assert machine.aibox("clean", "--dry-run").stderr.endswith("would remove these.\n")
    said = machine.aibox("clean", "--yes").stderr
    assert "Remove these?" in said and "0 B" not in said and not stale.exists()


@pytest.mark.alone
@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["docker"])
def test_an_old_image_goes_with_its_build_cache_and_one_in_use_stays(machine, shop, blog):
    extra = machine.config_file.with_name("Dockerfile.extra")
    for project in (blog, shop):
        extra.write_text(f"RUN head -c 20000000 /dev/urandom >/{machine.namespace}-{project.path.name}\n")
        project.run("true")
    old = docker("inspect", "--format={{.Image}}", blog.container)
    blog.aibox("rm", "--yes")

    machine.aibox("clean", "--yes")
    assert old not in docker("images", "--no-trunc", "--quiet")
    cache = docker("buildx", "du", "--verbose")
    assert f"{machine.namespace}-shop" in cache and f"{machine.namespace}-blog" not in cache
    assert shop.run("true").stderr == ""  # it built nothing
    assert "nothing to free" in machine.aibox("clean").stderr


@pytest.mark.parametrize("runtime", ["docker"])
def test_status_counts_what_a_sandbox_added_to_its_system(machine, shop):
    shop.shell("sudo sh -c 'head -c 30000000 /dev/urandom >/opt/big'")
    assert 30_000_000 < machine.json("status")["sandboxes"][0]["disk_bytes"] < 40_000_000
