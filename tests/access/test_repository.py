from types import SimpleNamespace

import pytest

from aibox.access import repository
from aibox.core.guard import Guard
from aibox.core.names import Project, Sandbox
from aibox.workspaces.mounts import plan_files
from tests.workspaces.plain import sh


class Home:
    def __init__(self, root):
        self.path, self.warnings = root / "home", []
        self.path.mkdir()
        self.context = SimpleNamespace(
            guard=Guard((str(self.path),), (f"{self.path}/.ssh",), ()),
            folders=SimpleNamespace(state=root / "state"),
            ui=SimpleNamespace(warn=self.warnings.append),
        )
        sh(self.path, "git init -q repo; cd repo; mkdir api; git commit -q --allow-empty -m first")

    def sandbox(self, project):
        return Sandbox(Project(str(self.path / project)))

    def mounts(self, project):
        files = plan_files(self.context, self.sandbox(project))
        return [f"{mount.target.removeprefix(f'{self.path}/')} {mount.mode}" for mount in files.mounts]


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path.resolve())


def test_a_project_gets_what_its_git_needs(home):
    sh(
        home.path,
        "mkdir plain; git -C repo worktree add -q ../linked; mkdir linked/web; git clone -q repo lib",
    )
    sh(home.path / "repo", "git -c protocol.file.allow=always submodule -q add ../lib")
    assert home.mounts("plain") == ["plain rw"]
    assert home.mounts("repo") == ["repo rw"]
    assert home.mounts("repo/api") == ["repo ro", "repo/api rw", "repo/.git rw"]
    assert home.mounts("linked") == ["linked rw", "repo/.git rw"]
    assert home.mounts("linked/web") == ["linked ro", "linked/web rw", "repo/.git rw"]
    assert home.mounts("repo/lib") == ["repo/lib rw", "repo/.git/modules/lib rw"]
    assert not home.warnings


def test_other_worktrees_inside_a_bare_repository_are_hidden(home):
    sh(
        home.path,
        "git clone -q --bare repo b.git; cd b.git; echo one f/two f/three | xargs -n1 git worktree add -q",
    )
    assert home.mounts("b.git/f/two") == [
        "b.git rw",
        "b.git/f/two rw",
        "b.git/f/three hidden",
        "b.git/one hidden",
    ]


@pytest.mark.parametrize(
    "line",
    [
        "git init -q .; mkdir shop",
        "mv repo/.git .git; git worktree add -q shop",
        "git clone -q --bare repo .cfg; git -C .cfg worktree add -q ../shop",
        "mv repo .ssh; git -C .ssh worktree add -q ../shop",
    ],
)
def test_dotfiles_and_secrets_are_never_mounted(home, line):
    sh(home.path, line)
    assert home.mounts("shop") == ["shop rw"]
    assert "git will not work" in home.warnings[0]


@pytest.mark.parametrize(
    "rewrite",
    [
        "echo gitdir: ../other/.git > .git",
        "echo gitdir: ../other/.git/worktrees/theirs > .git",
        "rm .git; ln -s ../other/.git .git",
        "echo ../../../../other/.git > ../repo/.git/worktrees/shop/commondir",
        "mkdir -p x/worktrees/y; echo $PWD/.git > x/worktrees/y/gitdir; echo gitdir: x/worktrees/y > .git",
        # Even with the help of a sandbox in the other repository.
        "echo $PWD/.git > ../other/.git/worktrees/theirs/gitdir; cp ../theirs/.git .git",
    ],
)
def test_a_rewritten_git_file_adds_nothing(home, rewrite):
    sh(home.path, "git clone -q repo other; git -C other worktree add -q ../theirs")
    sh(home.path, "git -C repo worktree add -q ../shop")
    before = home.mounts("shop")
    sh(home.path / "shop", rewrite)
    assert set(home.mounts("shop")) <= set(before)


def test_a_deleted_git_folder_uncovers_the_repository_above_only_after_rm(home):
    sh(home.path, "git init -q repo/inner")
    assert home.mounts("repo/inner") == ["repo/inner rw"]
    sh(home.path, "rm -rf repo/inner/.git")
    assert home.mounts("repo/inner") == home.mounts("repo/inner") == ["repo/inner rw"]
    assert "aibox rm" in home.warnings[0]
    repository.forget(home.context, home.sandbox("repo/inner"))
    assert "repo ro" in home.mounts("repo/inner")


def test_a_repository_that_the_user_makes_above_a_project_is_taken(home):
    sh(home.path, "mkdir -p code/shop")
    assert home.mounts("code/shop") == ["code/shop rw"]
    sh(home.path, "git init -q code")
    assert "code/.git rw" in home.mounts("code/shop")
