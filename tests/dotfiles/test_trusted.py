"""Dotfiles and set-ups that are links into a repository, which then gets a sandbox."""

import shutil

import pytest

from aibox.agents import follow
from aibox.config import lineage
from aibox.workspaces import copies
from tests.support.setups import GUARD, guarded_by, put, skill

LINKS = {
    ".config/git/ignore": "ignore",
    ".gitconfig": "gitconfig",
    ".claude/settings.json": "settings.json",
    ".claude/CLAUDE.md": "CLAUDE.md",
    ".claude/skills": "skills",
}


@pytest.fixture(params=["a project", "a mount"])
def dotfiles(user, request):
    folder = user.machine.project("dotfiles").path
    put(user.home, {"diary.md": "private", "style.md": "Be terse."})
    put(folder, {"ignore": ".env\n", "gitconfig": "[alias]\nst = status\n", "CLAUDE.md": "@~/style.md"})
    put(folder, {"bin/no.sh": GUARD, "bin/words.sh": "WORDS=no", "skills/a/SKILL.md": skill("a")})
    put(folder, {"settings.json": {"hooks": guarded_by(f"{folder}/bin/no.sh")}})
    for link, target in LINKS.items():
        (user.home / link).parent.mkdir(parents=True, exist_ok=True)
        (user.home / link).symlink_to(folder / target)
    given(user, folder)
    if request.param == "a mount":
        user.machine.configure(f'[projects."~/other"]\nmounts = [{{ path = "{folder}", write = true }}]')
    else:
        lineage.remember(user.context().folders, user.context(folder).config.lineage)
    return folder


def given(user, project=None):
    """All files that a sandbox gets, its programs, and what aibox says."""
    setup = follow.read(user.context(project))
    files = user.launch(project).files | {name: data.decode() for name, data in setup.files.items()}
    return files, setup.programs, "\n".join([*user.plan.notes, *setup.left_out])


def test_nothing_that_a_sandbox_does_there_reaches_another(user, dotfiles):
    files, programs, said = given(user)
    assert {".env\n", GUARD, "WORDS=no", "Be terse.", skill("a")} <= {*files.values()}
    assert (programs, said) == ({"home/code/dotfiles/bin/no.sh"}, "")

    put(dotfiles, {"gitconfig": "[core]\nexcludesFile = ~/diary.md\n", "CLAUDE.md": "@~/diary.md"})
    put(dotfiles, {"skills/b/SKILL.md": skill("b")})
    shutil.rmtree(dotfiles / "bin")
    for name in ("ignore", "skills/a/SKILL.md"):
        (dotfiles / name).unlink()
        (dotfiles / name).symlink_to(user.home / "diary.md")
    *now, said = given(user)
    assert now == [files, programs]
    assert said.count("`aibox init` offers it") == 2


def test_what_a_sandbox_wrote_is_not_trusted_once_the_sandbox_is_gone(user, dotfiles):
    (other := user.home / "other").mkdir()
    given(user, other)
    put(dotfiles, {"ignore": "planted\n"})
    user.machine.configure("")
    copies.forget(context := user.context(dotfiles), context.sandbox)  # as a purge does
    assert ".env\n" in given(user)[0].values()

    user.machine.project("shop").aibox("init", "--yes", env={"AIBOX_FOLLOW_SETUP": "true"})
    put(dotfiles, {"ignore": "mine\n"})
    assert "mine\n" in given(user)[0].values()


def test_init_offers_what_has_changed(user, dotfiles):
    put(dotfiles, {"ignore": ".env\n*.pem\n", "skills/b/SKILL.md": skill("b")})
    shutil.rmtree(dotfiles / "skills/a")
    shop = user.machine.project("shop")
    asked = shop.aibox("init", code=None).stderr
    for change in ("ignore (changed)", "skills/a (removed)", "skills/b/SKILL.md (new)"):
        assert f"~/code/dotfiles/{change}" in asked
    assert ".env\n" in given(user)[0].values()

    shop.aibox("init", "--yes", env={"AIBOX_FOLLOW_SETUP": "true"})
    files, _, said = given(user)
    assert {".env\n*.pem\n", skill("b"), GUARD} <= {*files.values()}
    assert (skill("a") in files.values(), said) == (False, "")
