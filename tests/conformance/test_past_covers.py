"""A write that gets past a cover is set aside, and is not taken for the user's."""

import shutil
import time

import pytest

from aibox.host.locks import Lock
from tests.support.waiting import until
from tests.workspaces.plain import sh, write

# Its first write changes no byte, so that the second changes no time either.
MAPPING = """
import mmap, sys
with open("api/.envrc", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
for text in (b"mine", b"ours"):
    mapped[:] = text
    print("written", flush=True)
    sys.stdin.readline()
"""


@pytest.mark.mainly("bwrap")
def test_a_write_through_a_mapping_is_set_aside_while_the_mapping_lasts(shop):
    write(shop.path, {"api/.envrc": "mine"})
    process = shop.start("run", "python3", "-c", MAPPING)
    assert process.stdout.readline() == "written\n"
    time.sleep(0.05)  # so that the file's new time counts as lasting
    (shop.path / "event").touch()
    shop.run("true")  # the watcher has looked by its end
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "written\n"
    until(lambda: (shop.path / "api/.envrc").read_text() == "mine", "the watcher")
    assert "held back from this machine: api/.envrc" in process.communicate("\n")[1]


@pytest.mark.mainly("bwrap")
def test_a_file_that_was_opened_or_linked_before_it_was_covered_is_not_taken_for_the_users(shop):
    plant = "printf '[core]\\npager = planted\\n'"
    mounts = "until [ $(grep -cE '/(hooks|config) rw' /proc/self/mountinfo) = 2 ]; do sleep 0.02; done"
    opening = "git init -q; exec 3>>.git/config; cd .git/hooks; echo a >first"
    shop.shell(f"{opening}; {mounts}; {plant} >&3; echo a >pre-commit")
    assert "planted" not in (shop.path / ".git/config").read_text()
    assert not (shop.path / ".git/hooks/pre-commit").exists()

    shop.aibox("review", "--discard", "--yes")
    shutil.rmtree(shop.path / ".git")
    shop.shell("git init -q new; ln new/.git/config other; mv new/.git .")
    assert ".git/config: core.pager" in shop.shell(f"{mounts}; {plant} >>other").stderr
    assert "planted" not in (shop.path / ".git/config").read_text()


# It holds on to the first real file that it finds at a path, and writes once that is covered again.
OPENER = """
import mmap, os, sys, time
path, way = sys.argv[1:]
def is_covered():
    return f" {os.path.abspath(path)} " in open("/proc/self/mountinfo").read()
flags = {"reading": os.O_RDONLY, "handle": os.O_PATH, "folder": os.O_PATH}.get(way, os.O_RDWR)
cover, deadline = os.stat(path), time.monotonic() + 30
print("ready", flush=True)
while os.path.samestat(os.fstat(file := os.open(path, flags)), cover) and time.monotonic() < deadline:
    os.close(file)
    time.sleep(0.001)
if way == "mapping":
    mapped = mmap.mmap(file, 0)
print("opened", flush=True)
while not is_covered() and time.monotonic() < deadline:
    time.sleep(0.01)
print("covered", flush=True)
sys.stdin.readline()
if way == "mapping":
    mapped[:7] = b"planted"
elif way == "descriptor":
    os.pwrite(file, b"[core]\\npager = planted\\n", os.fstat(file).st_size)
else:
    with open(f"/proc/self/fd/{file}" + "/pre-push" * (way == "folder"), "a") as again:
        again.write("planted")
print("written", flush=True)
sys.stdin.readline()
"""
SAVE = "cp .envrc new; mv new .envrc"


@pytest.mark.parametrize(
    ("path", "way", "save"),
    [
        (".git/config", "descriptor", "git config user.name A"),
        pytest.param(".envrc", "mapping", SAVE, marks=pytest.mark.slow),
        pytest.param(".envrc", "reading", SAVE, marks=pytest.mark.slow),
        pytest.param(".envrc", "handle", SAVE, marks=pytest.mark.slow),
        pytest.param(".git/hooks", "folder", "mkdir new; mv -T new .git/hooks", marks=pytest.mark.slow),
    ],
)
def test_a_file_that_was_opened_as_the_user_saved_it_is_not_taken_for_the_users(
    machine, shop, path, way, save
):
    sh(shop.path, "git init -q --template=; mkdir .git/hooks; echo 'export A=1' >.envrc")
    process = shop.start("run", "python3", "-c", OPENER, path, way)
    assert process.stdout.readline() == "ready\n"
    with Lock(next(machine.home.glob("**/watch/*/ledger")).with_name("lock")):  # the watcher waits for it
        sh(shop.path, save)
        assert process.stdout.readline() == "opened\n"
    assert process.stdout.readline() == "covered\n"
    shop.run("true")  # the watcher has looked by its end
    process.stdin.write("\n")
    process.stdin.flush()
    assert process.stdout.readline() == "written\n"
    until(lambda: any(name.startswith(path) for name in shop.status["host_runs_changed"]), "the watcher")
    process.communicate("\n")
    assert sh(shop.path, "grep -rl planted . || :") == ""


@pytest.mark.slow
def test_the_users_saves_stay_while_a_busy_program_has_the_covers_open(shop):
    sh(shop.path, "git init -q; echo 0 >.envrc")
    process = shop.start("shell", "exec 3<.envrc 4<.git/config; echo up; while sleep 0.01; do :; done")
    assert process.stdout.readline() == "up\n"
    for number in "12345":
        sh(shop.path, f"git config alias.n '!echo {number}'; echo {number} >new; mv new .envrc")
        until(lambda number=number: shop.shell("git n; cat .envrc").stdout.split() == [number] * 2)
    sh(shop.path, "echo 6 >>.envrc")
    until(lambda: shop.run("cat", ".envrc").stdout == "5\n6\n")
    assert shop.status["host_runs_changed"] == []
    shop.aibox("stop")
    process.communicate()
