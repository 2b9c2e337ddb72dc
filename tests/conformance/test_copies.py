import re

import pytest

from aibox.workspaces.inside.spare import MANY
from tests.support.internet import PUBLIC
from tests.support.waiting import until
from tests.workspaces.plain import listing, sh, write

TEXT = "".join(f"line {number}\n" for number in range(30))


def commit(project, files):
    write(project.machine.home, {".gitconfig": "[user]\nname = Me\nemail = me@example.com\n"})
    write(project.path, files)
    sh(project.path, "git init -q -b main; git add -A; git commit -qm first")


def names(project):
    return [item["name"] for item in project.json("work", "list")["workspaces"]]


@pytest.mark.parametrize("runtime", ["docker"])  # slow, and the runtime has little part in it
def test_three_agents_and_the_user_change_one_project_at_once(shop, agents):
    commit(shop, {"notes.txt": TEXT})
    codex = f"{{name='lab',base_url='{shop.machine.model}/v1',env_key='OPENAI_API_KEY',wire_api='responses'}}"
    programs = {
        2: ["claude", "-p"],
        10: ["claude", "-p"],
        18: ["run", "codex", "exec", "-c", "model_provider=lab", "-c", f"model_providers.lab={codex}"],
    }
    runs = [
        shop.start(
            "--copy", "--yolo", *argv, f"RUN: sed -i 's/^line {line}$/agent/' notes.txt; date > {line}"
        )
        for line, argv in programs.items()
    ]
    for run in runs:
        run.stdin.close()
    until(lambda: len(names(shop)) == 3)
    write(shop.path, {"notes.txt": TEXT.replace("line 26", "user")})
    kept = [re.search(r"aibox work apply (\S+)", said := run.stderr.read()) or said for run in runs]
    assert [run.wait() for run in runs] == [0, 0, 0], kept
    assert set(listing(shop.path)) == {"notes.txt"}

    for name in kept:
        shop.aibox("work", "apply", name[1])
    assert set(listing(shop.path)) == {"notes.txt", "2", "10", "18"}
    expected = re.sub(r"line (2|10|18)\n", "agent\n", TEXT).replace("line 26", "user")
    assert (shop.path / "notes.txt").read_text() == expected
    shop.aibox("work", "drop", *(name[1] for name in kept))
    assert shop.shell("find ~/.claude/projects ~/.codex/sessions -name '*.jsonl' | wc -l").stdout == "3\n"


@pytest.mark.mainly("docker")
def test_a_workspace_is_reconnected_and_its_work_is_guarded_until_it_is_taken(shop):
    commit(shop, {"a": "1\n", ".gitignore": "node_modules\n"})
    write(shop.path, {"node_modules/dep": "dep\n", "untracked": "new\n", ".env": "secret\n"})
    shop.machine.configure('hide = [".env"]')
    shop.shell("echo mine > ~/.rc")
    work = (
        "cat ~/.rc node_modules/dep untracked .env; pwd; echo 2 > a; git commit -qam 2; echo theirs > ~/.rc"
    )
    assert shop.aibox("--workspace", "fix", "shell", work).stdout == f"mine\ndep\nnew\n{shop.path}\n"
    assert shop.aibox("--workspace", "fix", "shell", "cat a ~/.rc").stdout == "2\ntheirs\n"
    assert shop.shell("cat a ~/.rc").stdout == "1\nmine\n"
    mounts = shop.json("plan", "--workspace", "fix")["mounts"]
    assert all(mount["source"].startswith("store:") for mount in mounts)

    [listed] = shop.json("work", "list")["workspaces"]
    assert (listed["path"], listed["changed_files"], listed["commits"]) == (str(shop.path), 1, {"main": 1})
    assert "-1\n+2\n" in shop.aibox("work", "diff", "fix").stdout
    assert "Did you mean fix?" in shop.aibox("work", "apply", "fx", code=1).stderr
    assert "1 changed file, 1 commit on main" in shop.aibox("work", "drop", "fix", code=1).stderr
    write(shop.path, {"a": "3\n"})
    assert "a: changed on both sides" in shop.aibox("work", "apply", "fix", code=1).stderr
    shop.aibox("work", "apply", "fix", "--branch", "fix")
    assert sh(shop.path, "git show fix:a; cat a") == "2\n3"
    assert "all on a branch" in shop.aibox("work").stdout
    shop.aibox("--workspace", "fix", "shell", "echo theirs > .env")
    assert "left out" in shop.aibox("work", "apply", "fix", "--markers", code=1).stderr
    assert (shop.path / ".env").read_text() == "secret\n"
    shop.aibox("work", "drop", "fix", "--yes")
    assert names(shop) == []


@pytest.mark.mainly("bwrap")
def test_a_copy_is_dropped_or_kept_however_its_run_ends(shop):
    assert (
        "Kept"
        not in shop.aibox(
            "--copy", "shell", "mkdir node_modules; touch node_modules/x; exit 7", code=7
        ).stderr
    )
    runs = []
    for line in ("touch new", "test ! -e new"):
        runs.append(shop.start("--copy", "shell", f"{line} && echo up && sleep 600"))
        assert runs[-1].stdout.readline() == "up\n"
    assert len(names(shop)) == 2
    for run in runs:
        run.kill()
        run.wait()
    said = []

    def settled():
        said.append(shop.aibox("work", "list"))
        return said[-1].stdout.count("copy-") == 1 and "stopped" in said[-1].stdout

    until(settled)
    assert "A new" in "".join(done.stderr for done in said)
    assert not listing(shop.path)


@pytest.mark.mainly("bwrap")
def test_git_works_in_a_subfolder_and_in_a_linked_worktree_and_spares_the_others(machine, shop, agents):
    commit(shop, {"api/a": "1", "web/b": "1"})
    sh(shop.path, "git worktree add -q ../linked; git worktree add -q ../other")
    sh(shop.path, "git config gc.worktreePruneExpire now; cd ../other; echo staged > s; git add s")
    api, linked = machine.project("shop/api"), machine.project("linked")
    routine = "git add .; git commit -qm {}; git worktree prune; git -C . gc -q --prune=now; git status -s"
    assert (
        api.shell(f"touch new; ! touch ../web/c 2>/dev/null || exit 9; {routine.format('api')}").stdout == ""
    )
    assert linked.shell(f"touch new; {routine.format('linked')}").stdout == ""
    assert sh(shop.path, "git log -1 --format=%s main; git log -1 --format=%s linked") == "api\nlinked"
    assert sh(shop.path, "git -C ../other show :s") == "staged"
    assert {"source": str(shop.path), "target": str(shop.path), "mode": "ro"} in api.json("plan")["mounts"]

    for project in (api, linked):
        name = project.path.name
        project.claude("--yolo", "-w", name, "-p", "RUN: touch made; git add made; git commit -qm inside")
        assert sh(project.path / ".claude/worktrees" / name, "git log -1 --format=%s") == "inside"

    copied = api.aibox("--copy", "shell", "cat ../web/b; touch c; git add c; git commit -qm copied")
    assert copied.stdout == "1" and "1 changed file, 1 commit on main" in copied.stderr
    assert sh(shop.path, "git log -1 --format=%s main") == "api"


def test_a_workspace_that_has_what_is_now_hidden_is_refused(shop):
    write(shop.path, {".env": "secret\n"})
    shop.aibox("--workspace", "old", "create")
    shop.machine.configure('hide = [".env"]')
    assert "AIBOX_HIDE='!*'" in shop.aibox("--workspace", "old", "run", "cat", ".env", code=125).stderr
    shop.aibox("--workspace", "old", "run", "rm", ".env", env={"AIBOX_HIDE": "!*"})
    shop.aibox("--workspace", "old", "run", "cat", ".env", code=1)


@pytest.mark.parametrize("runtime", ["docker"])  # which alone has system folders to write in
def test_a_workspace_can_be_dropped_whatever_it_has_nested(shop):
    nest = "for _ in range(250): os.mkdir('d' * 20); os.chdir('d' * 20)"
    line = f'sudo chmod 777 /opt; for at in . ~ /tmp /opt; do (cd $at; python3 -c "import os\n{nest}"); done'
    shop.aibox("--workspace", "deep", "shell", line)
    assert "nested more than 200 deep" in shop.aibox("work", "apply", "deep", code=1).stderr
    shop.aibox("work", "drop", "deep", "--yes")
    assert not names(shop)


@pytest.mark.mainly("docker")
def test_a_large_copy_inherits_nothing_from_the_last_and_a_kept_one_is_online_again(shop):
    commit(shop, {"a": "1\n", ".gitignore": "node_modules\n"})
    write(shop.path, {f"node_modules/{number // 100}/{number}": "dep\n" for number in range(MANY)})
    shop.aibox("--copy", "shell", "echo changed >node_modules/0/0; touch node_modules/1/new")
    assert names(shop) == []
    second = shop.aibox("--copy", "shell", "cat node_modules/*/* | uniq -c; ls node_modules/1/new; echo 2 >a")
    assert second.stdout.split() == [str(MANY), "dep"]
    [kept] = names(shop)
    shop.aibox("--workspace", kept, "run", "curl", "--fail", "--max-time", "30", f"http://{PUBLIC}/hello")
