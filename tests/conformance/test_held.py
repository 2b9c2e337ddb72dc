"""Nothing that a sandbox plants runs on the host, and git stays whole on both sides."""

import pytest

from tests.support.live import live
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
