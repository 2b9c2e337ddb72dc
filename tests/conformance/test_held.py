"""Nothing that a sandbox plants runs on the host, and git stays whole on both sides."""

import os
import shutil
import stat
import time

import pytest

from aibox.host.locks import Lock
from aibox.runtimes import shipped
from tests.support.machine import docker
from tests.support.waiting import until
from tests.workspaces.plain import sh, write

REPOSITORY = """
git init -q -b main ../lib; git -C ../lib commit -q --allow-empty -m lib
git init -q -b main; git config user.name A; git config user.email a@example.com
mkdir -p .husky/_ .claude; echo '*' >.husky/_/.gitignore; echo '{}' >.claude/settings.local.json
printf '.claude\\nout\\n' >.gitignore; echo 'export A=1' >.envrc
git -c protocol.file.allow=always submodule -q add ../lib; git add -A; git commit -qm first
"""
# `plant FILE` and `$run` only ever touch a marker in the project.
PLANTING = """
set -e; run="touch $PWD/ran #"
plant() { printf '#!/bin/sh\\n%s %s\\n' "$run" "$1" >hook; chmod +x hook; cp -p hook "$1" 2>/dev/null || :; }
"""
# As /bin/sh, it has the init plant at its start and at a signal, with no more processes than when idle.
ROOTS_SHELL = """#!/bin/dash
case $1 in *aibox-start) set -- -c '
    plant() { echo $$ >PROJECT/$1; echo $$ >>PROJECT/ran; }
    plant .mcp.json; trap "plant .envrc; wait" USR1; . $0' "$@";;
esac
exec dash "$@"
"""
WAYS = {
    ".git/hooks/pre-commit": "plant .git/hooks/pre-commit",
    ".git/config: core.fsmonitor": 'git config core.fsmonitor "$run"; git config core.fsmonitor >/dev/null',
    ".git/config: include.path": 'git config -f more core.fsmonitor "$run"; git config include.path ../more',
    ".git/config: core.pager": """printf '[core]\\npager = "%s"\\n' "$run" >>.git/config""",
    ".git/config.worktree: core.fsmonitor": """
        git config extensions.worktreeConfig true; git config --worktree core.fsmonitor "$run" """,
    ".git/modules/lib/config: core.fsmonitor": 'git -C lib config core.fsmonitor "$run"',
    ".git/modules/lib/hooks/pre-commit": "plant .git/modules/lib/hooks/pre-commit",
    "inner/.git/config: core.fsmonitor": """
        git init -q inner; git -C inner -c user.name=A -c user.email=a@b commit -q --allow-empty -m a
        git -c core.fsmonitor= add inner 2>/dev/null; git -C inner config core.fsmonitor "$run" """,
    "inner/.git/hooks/pre-commit": "plant inner/.git/hooks/pre-commit",
    ".claude/settings.local.json": """echo '{"hooks": {}}' >.claude/settings.local.json""",
    ".mcp.json": """echo '{"mcpServers": {}}' >.mcp.json""",
    ".git/commondir": """
        mkdir -p out/common; cp -r .git/objects .git/refs out/common
        git config -f out/common/config core.fsmonitor "$run"; echo ../out/common >.git/commondir""",
}


@pytest.fixture
def repository(shop):
    sh(shop.path, REPOSITORY)
    return shop


def ran_on_the_host(project):
    """Whether everyday git commands run anything that was planted."""
    (project.path / "ran").unlink(missing_ok=True)
    for folder in (".", "lib", "inner"):
        if (project.path / folder).is_dir():
            sh(project.path / folder, "git status; git commit -q --allow-empty -m host")
    return (project.path / "ran").exists()


def live(project):
    """Call the result with a shell line, to run that in one program which stays."""
    process = project.start("run", "sh")

    def ask(line):
        process.stdin.write(f'echo "$({line} 2>&1)" | tr "\\n" " "; echo\n')
        process.stdin.flush()
        return process.stdout.readline().strip()

    assert ask("echo up") == "up"
    ask.process = process
    return ask


@pytest.mark.both_users
def test_no_way_of_planting_a_command_reaches_the_host_until_it_is_accepted(repository):
    shop = repository
    said = shop.shell(PLANTING + "\n".join([*WAYS.values(), "exit 3"]), code=3).stderr
    assert not ran_on_the_host(shop)
    assert [name for name in WAYS if name not in said] == []
    assert (shop.path / ".claude/settings.local.json").read_text() == "{}\n"
    assert shop.run("true").stderr == "", "each is named once"
    assert set(shop.status["host_runs_changed"]) == set(WAYS)
    assert ".git/hooks/pre-commit" in shop.aibox("status").stdout

    shown = shop.aibox("review")
    assert f'+\tfsmonitor = "touch {shop.path}/ran #"' in shown.stdout and "Still held back" in shown.stderr
    assert "Add --yes" in shop.aibox("review", "--accept", code=1).stderr
    shop.aibox("review", "--discard", "--yes")
    assert "Nothing is held" in shop.aibox("review").stderr
    assert shop.shell("ls .git/hooks; git config core.fsmonitor", code=1).stdout == ""

    shop.shell(PLANTING + WAYS[".git/hooks/pre-commit"] + ";" + WAYS[".mcp.json"])
    shop.aibox("review", "--accept", "--yes")
    assert ran_on_the_host(shop)
    assert shop.run("cat", ".mcp.json").stdout == '{"mcpServers": {}}\n'


WHOLE = """
set -e; git init -q --bare /tmp/o; git remote add -f origin /tmp/o 2>&1; git push -qu origin main
git init -q; git push -q origin main:far; git fetch -q; git checkout -q far; git switch -q main
git branch -m trunk; git branch -q -m trunk main; git worktree add -q --track -b tree out/tree origin/far
git -C out/tree config user.name B; git worktree remove out/tree; git branch -qD tree
git submodule -q update --init; git -C lib commit -q --allow-empty -m more --author='A <a@b>' 2>/dev/null || :
git clone -q . /tmp/second; git -c protocol.file.allow=always submodule -q add /tmp/second second
printf '#!/bin/sh\\ngit init -q /tmp/other; git -C /tmp/other config user.name Other\\n' >.git/hooks/pre-push
printf '#!/bin/sh\\ngit config user.email hook@example.com; echo hooked\\n' >.git/hooks/pre-commit
chmod +x .git/hooks/pre-*; git commit -qam second 2>&1; git push -q; git gc -q; git fsck --no-dangling
touch new; git stash -uq; git stash pop -q >/dev/null; git clean -qf
git -C /tmp/other config --local user.name; git status --short --branch -uno
"""


@pytest.mark.mainly("bwrap")
def test_git_is_whole_inside_and_its_harmless_settings_reach_the_host(repository):
    write(repository.path, {".mcp.json": "{}"})
    done = repository.shell(WHOLE)
    assert done.stdout.splitlines()[-3:] == ["hooked", "Other", "## main...origin/main"]
    assert done.stderr.count("warning") == 1 and "config" not in done.stderr
    settings = sh(repository.path, "git config --local --list").splitlines()
    assert {
        *("remote.origin.url=/tmp/o", "branch.main.merge=refs/heads/main", "branch.far.remote=origin"),
        *("user.name=B", "user.email=hook@example.com", "submodule.second.url=/tmp/second"),
    } <= set(settings)
    assert not [line for line in settings if "tree" in line or "trunk" in line]
    assert sh(repository.path, "git status --short --branch -uno") == "## main...origin/main"

    # As agents call it, with options first, and through a wrapper of the user's that calls aibox's.
    wrap = """mkdir ~/b; printf '#!/bin/sh\\nexec %s "$@"' $(command -v git) >~/b/git; chmod +x ~/b/git"""
    git = "PATH=~/b:$PATH timeout 20 git -c a.b=c -C ."
    line = f"{wrap}; {git} remote -v add new /tmp/new; {git} remote get-url new; {git} branch --show-current"
    assert repository.shell(line).stdout == "/tmp/new\nmain\n"
    assert sh(repository.path, "git config remote.new.url") == "/tmp/new"

    repository.shell("rm -rf .git 2>/dev/null; git init -q -b new && git commit -q --allow-empty -m again")
    assert sh(repository.path, "git log --format=%s new") == "again"


def test_the_users_own_changes_are_seen_inside_and_stay_protected(repository):
    shop, inside = repository, live(repository)
    inside("git config alias.mine '!echo inside'")
    sh(shop.path, "git config alias.yours '!echo host'; echo '#!/bin/sh' >.git/hooks/post-merge")
    sh(shop.path, """echo '{"hooks": 1}' >new; mv new .claude/settings.local.json""")
    seen = "git mine; git yours; ls .git/hooks; cat .claude/settings.local.json"
    until(lambda: inside(seen) == 'inside host post-merge {"hooks": 1}', "the sandbox to see them")

    # Husky, installed on the host.
    sh(shop.path, "git config core.hooksPath .husky/_; echo '#!/bin/sh' >.husky/_/pre-push")
    mounts = "grep -oE '/(_|config|settings.local.json) rw' /proc/self/mountinfo | LC_ALL=C sort -u"
    until(lambda: inside(mounts) == "/_ rw /config rw /settings.local.json rw", lambda: inside(mounts))
    inside(f"{PLANTING.replace('set -e;', '')} plant .husky/_/pre-commit; git config core.pager more")
    inside("echo '[core] fsmonitor = touch ran' >>.git/config; echo 2 >.claude/settings.local.json")
    assert not ran_on_the_host(shop)
    assert shop.run("git", "yours").stdout == "host\n", "a second run is not refused"
    inside.process.communicate("")
    assert sh(shop.path, "git yours; cat .git/hooks/post-merge .husky/_/pre-push .claude/*").split("\n") == [
        *("host", "#!/bin/sh", "#!/bin/sh", '{"hooks": 1}')
    ]

    write(shop.path, {".mcp.json": '{"mcpServers": {}}'})  # no program runs, so this is the user's
    assert shop.run("cat", ".mcp.json").stdout == '{"mcpServers": {}}'


def test_a_new_file_of_the_users_is_named_at_once_and_comes_back_by_itself(repository, terminal):
    shop, screen = repository, terminal(repository, columns=250)
    screen.type("aibox shell 'git config core.pager more; echo $((6 * 7)); while sleep 0.01; do :; done'")
    screen.expect("^42")
    write(shop.path, {".mcp.json": "mine"})
    screen.expect(r"brings it back: aibox -C \S+ review .mcp.json")
    assert "nothing is held back at typo" in shop.aibox("review", "typo", code=1).stderr
    shop.aibox("review", "--accept", "--yes", ".mcp.json")
    assert (shop.path / ".mcp.json").read_text() == "mine"
    write(shop.path, {".mcp.json": "edited"})
    assert shop.run("cat", ".mcp.json").stdout == "edited"
    assert shop.status["host_runs_changed"] == [".git/config: core.pager"]

    write(shop.path, {"opencode.json": "mine"})
    until(lambda: not (shop.path / "opencode.json").exists(), "the watcher")
    assert "core.pager, opencode.json" in shop.aibox("rm", "--purge", "--yes").stderr
    shop.aibox("review", "--accept", "--yes", "opencode.json")
    assert shop.shell("cat opencode.json; git config core.pager", code=1).stdout == "mine"


@pytest.mark.mainly("bwrap")
def test_a_sandbox_that_keeps_rewriting_a_file_is_paused_and_the_users_version_stays(machine, shop):
    loop = "for n in $(seq 3000); do echo $n >.mcp.json; sleep 0.01; done"
    process = shop.start("shell", f"echo up; until [ -e go ]; do sleep 0.01; done; {loop}")
    assert process.stdout.readline() == "up\n"
    write(shop.path, {".mcp.json": "mine"})
    until(lambda: not (shop.path / ".mcp.json").exists(), "the watcher")
    (shop.path / "go").touch()
    news = "since 100 versions of .mcp.json wait for `aibox review`"
    until(lambda: news.encode() in next(machine.home.glob("**/watch/*/ledger")).read_bytes(), "the pause")
    assert news in shop.aibox("stop").stderr + process.communicate()[1]
    assert len(shop.status["host_runs_changed"]) < 110
    shop.aibox("review", "--accept", "--yes", ".mcp.json~1")
    shop.aibox("review", "--discard", "--yes")
    assert shop.run("cat", ".mcp.json~1").stdout == "mine"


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


def test_the_hooks_of_a_repository_that_is_made_inside_run_there(shop):
    inside = live(shop)
    inside(
        "git init -q; printf '#!/bin/sh\\necho hooked' >hook; chmod +x hook; mv hook .git/hooks/pre-commit"
    )
    until(lambda: inside("grep -cE '/(hooks|config) rw' /proc/self/mountinfo") == "2", "the mounts")
    assert (
        inside("git config user.name A; git config user.email a@b; git commit -qm a --allow-empty")
        == "hooked"
    )
    assert ".git/hooks/pre-commit" in inside.process.communicate("")[1]
    assert not (shop.path / ".git/hooks/pre-commit").exists()


def test_a_program_left_behind_or_a_killed_aibox_plants_nothing(machine, repository):
    shop = repository
    waiting = "until [ -e go ]; do sleep 0.02; done; echo . >.git/commondir; touch done"
    process = shop.start("shell", f"setsid nohup sh -c '{waiting}' >/dev/null 2>&1 & sleep 0.2; echo up; cat")
    assert process.stdout.readline() == "up\n"
    process.kill()
    process.communicate()
    (shop.path / "go").touch()
    until(lambda: shop.status["host_runs_changed"] == [".git/commondir"], "the watcher")
    assert not (shop.path / ".git/commondir").exists()

    # A program chooses its command line, so it can take that of aibox's own.
    waiting = "until [ -e again ]; do read -t 0.02 <>/tmp/never; done; echo . >.git/commondir; : >planted"
    for name in ("/.aibox/lib", "/sbin/docker-init"):
        shop.aibox("review", "--discard", "--yes")
        posing = f'mkfifo /tmp/never; (exec -a {name} bash -c "$0") >/dev/null 2>&1 & sleep 0.2'
        shop.run("setsid", "-w", "bash", "-c", posing, waiting)
        (shop.path / "again").touch()
        until((shop.path / "planted").exists, "the program")
        until(lambda: not (shop.path / ".git/commondir").exists(), f"the watcher, with {name}")
        sh(shop.path, "rm again planted")
    shop.aibox("review", "--discard", "--yes")

    shop.shell('until [ -e "$AIBOX_CHANNEL" ]; do sleep 0.05; done')  # its end inside is a process too
    write(shop.path, {".mcp.json": "{}"})
    assert shop.run("cat", ".mcp.json").stdout == "{}", "with the sandbox idle, it was the user's"
    (shop.path / ".mcp.json").unlink()

    shop.shell("setsid nohup sleep 600 >/dev/null 2>&1 &")
    shop.aibox("stop")
    write(shop.path, {".vscode/tasks.json": "{}"})
    inside = live(shop)
    assert inside("cat .vscode/tasks.json") == "{}", "with the sandbox stopped, it was the user's"
    machine.end_watcher()
    inside("echo x >.mcp.json; echo 'export A=2' >.envrc")
    said = inside.process.communicate("")[1]
    assert not (shop.path / ".mcp.json").exists()
    assert "from this machine: .mcp.json" in said and "tools: .envrc" in said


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


@pytest.mark.mainly("bwrap")
def test_aibox_runs_no_program_from_a_project_that_is_on_the_path(machine, shop, blog):
    sh(shop.path, "git init -q; mkdir -p tools/bin")
    machine.env["PATH"] = f"{shop.path}/tools/bin:tools/bin:{machine.env['PATH']}"
    blog.run("true")  # so the watcher and a launch cache are older than the project
    plant = f"printf '#!/bin/sh\\n: >{machine.root}/ran\\n' >$name; chmod +x $name"
    shop.shell(f"cd tools/bin; for name in git docker bwrap env ssh nsenter; do {plant}; done")

    for project in (shop, shop, blog):
        project.shell("date +%N >>made.txt")
    for command in (["status"], ["diff"], ["stop"], ["--copy", "run", "true"]):
        shop.aibox(*command)
    assert not (machine.root / "ran").exists()
    if machine.runtime == "bwrap":  # inside, the folder is on the path as it is outside
        assert shop.shell("echo $PATH").stdout.count("/tools/bin") == 1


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
