"""`mounts`, `read_only` and `private`, and the settings that are refused."""

import pytest

from aibox.core.errors import AiboxError


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('mounts = ["~"]', "your home folder"),
        ('mounts = ["~/.ssh/keys"]', "secrets in"),
        ('mounts = ["~/innocent"]', "secrets in"),
        ('mounts = ["~/.config/aibox"]', "controls the sandboxes"),
        ('mounts = ["~/.local/state"]', "controls the sandboxes"),
        ('mounts = ["/var/run/docker.sock"]', "controls the sandboxes"),
        ('mounts = ["~/sockets"]', "secrets in .*agent"),
        ('mounts = ["~/absent"]', "does not exist"),
        ('mounts = ["~/code/shop/docs"]', "use `read_only`"),
        ('mounts = ["~/code/shop/link"]', "link that the sandbox could change"),
        ('mounts = [{ path = "~/data", write = true }, "~/data/link"]', "link that the sandbox could change"),
        ('mounts = ["data"]', "line 1: mounts.path should be a full path"),
        ("mounts = [3]", "should be a path, or a table"),
        ('mounts = [{ path = "~/data", writable = true }]', "no setting mounts.writable"),
        ('hide = ["# keys"]', "one gitignore pattern"),
        ('hide = [""]', "one gitignore pattern"),
        ('hide = ["./.env"]', "from the top of the project"),
        ('read_only = ["../blog"]', "from the top of the project"),
        ('read_only = ["*.lock"]', "only `hide` takes patterns"),
        ('read_only = ["link/file"]', "is a link"),
        ('private = ["link"]', "is a link"),
        ('private = ["docs/terms/cache"]', "terms is not a folder"),
        ('private = ["."]', "folder of dependencies"),
        ('share = ["aws"]', "'gh' or 'ssh'"),
    ],
)
def test_what_cannot_be_done_safely_is_refused(planner, monkeypatch, config, words):
    planner.files(
        "docs/terms", "../../.ssh/keys/id", "../../data/table", "../../sockets/agent", "../blog/post"
    )
    (planner.home / "innocent").symlink_to(".ssh")
    for folder in (planner.project, planner.home / "data"):
        (folder / "link").symlink_to(planner.home / "code/blog")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(planner.home / "sockets/agent"))
    with pytest.raises(AiboxError, match=words):
        planner.modes(config)


def test_a_folder_that_holds_the_project_shows_it_only_with_its_masks(planner):
    planner.files(".env")
    (planner.home / "alias").symlink_to("code")
    config = 'mounts = ["~/alias"]\nhide = [".env"]'
    assert planner.modes(config) == {"..": "ro", ".": "rw", ".env": "hidden"}
    with pytest.raises(AiboxError, match="which a copy must not see"):
        planner.modes(config, "--copy")


def test_nothing_brings_back_what_a_mask_or_a_private_folder_covers(planner):
    planner.files("secrets/key", "build/out", "docs/.env", "docs/site/page")
    modes = planner.modes("""
        hide = ["secrets/", ".env"]
        read_only = ["secrets", "secrets/key", "build/out", "docs/", "later"]
        private = ["build", "build/deeper", "secrets/cache", "docs/site/cache"]
    """)
    private = dict.fromkeys(("build", "docs/site/cache"), "private")
    assert modes == {".": "rw", "secrets": "hidden", "docs": "ro", "docs/.env": "hidden", **private}
    assert planner.warnings == [
        f"read_only: {planner.project}/later does not exist, so the sandbox can make it."
    ]


def test_in_a_linked_worktree_git_hooks_means_the_repositorys(planner):
    planner.git("init")
    planner.git("commit", "--allow-empty", "-m", "first")
    planner.git("worktree", "add", "../fix")
    planner.project = planner.project.with_name("fix")
    assert planner.modes('read_only = [".git/hooks"]')["../shop/.git/hooks"] == "ro"
