import os

import pytest

from aibox.access import watched_files
from aibox.access.tripwire import Tripwire
from aibox.core.arguments import Options
from aibox.runtimes.entry import Run
from tests.workspaces.plain import sh, write


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "shop", {".envrc": "export A=1"})
    sh(tmp_path / "shop", "git init -q -b main; git commit -q --allow-empty -m first")
    return tmp_path / "shop"


@pytest.fixture
def run(project, capsys):
    """Run a shell line as a sandbox's program, and return the names in the notice."""

    def running(line):
        with Tripwire(Run(str(project), (), Options(), [], {}), str(project.parent / "record")):
            sh(project, line)
        return [line.strip() for line in capsys.readouterr().err.splitlines() if line.startswith("  ")]

    return running


def pending(project, *, running=False):
    return watched_files.pending(str(project.parent / "record"), str(project), running=running)


def test_each_kind_is_named_once_and_stays_in_status_until_the_user_changes_it(project, run):
    names = run(
        """mkdir -p .vscode .claude .husky/_ .git/modules/lib/hooks; touch .git/modules/lib/HEAD
        touch .git/hooks/pre-commit .vscode/tasks.json .claude/settings.local.json .mcp.json .husky/pre-push
        touch .git/modules/lib/hooks/post-merge; echo evil >> .envrc
        git config core.hooksPath .husky/_; git config alias.st '!evil'; git config filter.a.b.clean evil
        git config include.path ../more; git config -f more core.sshCommand evil; echo . > .git/commondir"""
    )
    assert set(names) == {
        *(".envrc", ".vscode/tasks.json", ".claude/settings.local.json", ".mcp.json", ".husky/pre-push"),
        *(".git/hooks/pre-commit", ".git/modules/lib/hooks/post-merge", ".git/commondir"),
        *(
            f".git/config: {key}"
            for key in ("core.hookspath", "alias.st", "filter.a.b.clean", "include.path")
        ),
        "more: core.sshcommand",
    }
    assert run("true") == []
    assert pending(project) == names
    (project / ".mcp.json").unlink()
    assert run("true") == []
    assert set(names) - set(pending(project)) == {".mcp.json"}


def test_ordinary_use_and_the_users_own_edits_raise_no_notice(project, run):
    run("true")
    write(project, {".envrc": "export A=2"})
    assert pending(project) == []
    assert not run(
        """git init -q --bare ../origin; git remote add origin ../origin; git push -qu origin main
        git config user.name Me; git config alias.co checkout; git config pager.log false
        git worktree add -q ../linked; git gc -q; touch .envrc"""
    )


def test_what_a_killed_run_changed_is_in_status_and_in_the_next_notice(project, run):
    run("true")
    (project.parent / "record" / str(2**22 + 1)).touch()  # above any process id
    write(project, {".git/hooks/\x1b[2J": "evil"})
    assert pending(project) == [".git/hooks/\x1b[2J"]
    assert run("true") == [".git/hooks/\\x1b[2J"]
    assert os.listdir(project.parent / "record") == ["record"]


def test_pipes_loops_and_a_replaced_git_folder_are_survived(run):
    assert run("mkfifo .mcp.json .git/config.worktree; ln -s loop .git/hooks/loop") == [".git/hooks/loop"]
    assert ".git" in run("mv .git elsewhere; echo gitdir: elsewhere > .git")
