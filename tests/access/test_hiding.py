"""What `hide` masks, and what it refuses."""

import json
import re
import subprocess

import pytest

from aibox.access import git_index, hide
from aibox.config.patterns import matcher
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError
from aibox.host import launch_cache
from tests.workspaces.plain import sh

FILES = [
    "two\nlines/.env",
    ".env",
    ".env.example",
    "a/.env",
    "a/b/key.pem",
    "a/secrets",
    "secrets/README",
    "secrets/x/y",
    "é [1]",
]


def test_where_the_disk_ignores_case_and_accents_are_spelled_two_ways_so_do_patterns():
    matches = matcher(["cl\u00e9s.txt", "*.pem", "/Secrets/"], ignore_case=True)
    assert all(matches(path, False) for path in ("cle\u0301s.txt", "a/KEY.PEM", "secrets/x"))
    assert not matches("cles.txt", False)


@pytest.mark.parametrize(
    ("config", "name"),
    [
        ('hide = [".env"]', "code/shop/.env"),
        ('read_only = ["notes"]', "code/shop/notes"),
        ('mounts = ["~/.m2"]', ".m2/settings.xml"),
    ],
)
def test_what_another_spelling_would_reach_is_refused(planner, config, name):
    planner.files(f"../../{name}")
    path = planner.home / name
    if not (other := path.with_name(path.name.swapcase())).exists():
        assert planner.modes(config)
        other.hardlink_to(path)  # as a disk that ignores case has it
    with pytest.raises(AiboxError, match=f"cannot protect {path}: its disk ignores case"):
        planner.modes(config)


def test_patterns_mean_what_they_do_to_git(planner):
    planner.files(*FILES)
    planner.git("init")
    for patterns in (
        [".env*", "!.env.example"],
        ["secrets/", "!secrets/README"],
        ["secrets/*", "!secrets/README"],
        ["secrets/**", "!secrets/README"],
        ["/.env", "a/**/*.pem", "é \\[1\\]"],
        [".env*", "*.pem", "!a/"],
        ["*", "!*/", "!README"],
        ["a", "!a/", "**/"],
        ["a", "!a/", ".env"],
        ["**", "!/a", "!a/*"],
        ["a/**/", "/*/*/y"],
        ["**/secrets", "!/secrets/", "/secrets/*", "!secrets/README"],
    ):
        argv = ["git", "ls-files", "-z", "--others", "--ignored", *(f"--exclude={one}" for one in patterns)]
        ignored = subprocess.check_output(argv, cwd=planner.project, text=True).split("\0")[:-1]
        assert [name for name in sorted(FILES) if matcher(patterns)(name, False)] == ignored, patterns


def test_a_match_is_masked_once_and_the_folders_above_it_are_pinned(planner):
    planner.files("a/b/.env", "secrets/.env", "keys/real", "plain/file", ".git/.env")
    (planner.project / ".env.link").symlink_to("keys/real")
    (planner.project / ".env.outside").symlink_to(planner.home)
    (planner.project / ".env.loop").symlink_to(".env.loop")
    (planner.project / ".env.top").symlink_to(".")
    hidden = dict.fromkeys(("a/b/.env", "secrets", "keys/real"), "hidden")
    assert planner.modes('hide = [".*", "secrets/"]') == hidden | dict.fromkeys(
        (".", ".git", ".git/hooks", "a", "a/b", "keys"), "rw"
    )


@pytest.mark.parametrize("options", [(), ("--copy",)])
def test_a_tracked_match_is_refused_with_lines_that_fix_it(planner, options):
    planner.files(".env", ".env.example", "secrets/key", "secrets/docs/[read] me", "gone/.env")
    planner.git("init")
    planner.git("add", ".env.example", "secrets/docs", "gone")
    planner.git("update-index", "--split-index")
    planner.git("config", "core.fsmonitor", "touch ran")
    (planner.project / "gone/.env").unlink()

    with pytest.raises(AiboxError, match=r"git tracks \.env\.example, gone/\.env, secrets/docs") as refusal:
        planner.modes('hide = [".env*", "secrets/"]', *options)
    lines = re.search("`hide`: (.*)", refusal.value.hint)[1]
    assert "!.env.example" in json.loads(f"[{lines}]")
    modes = planner.modes(f'hide = [".env*", "secrets/", {lines}]')
    assert [path for path, mode in modes.items() if mode == "hidden"] == [".env", "secrets/key"]
    assert not (planner.project / "ran").exists()


def test_a_repository_inside_the_project_counts_too(planner):
    planner.files("vendor/lib/.env")
    planner.git("-C", "vendor/lib", "init")
    planner.git("-C", "vendor/lib", "add", ".")
    with pytest.raises(AiboxError, match=r"git tracks vendor/lib/\.env"):
        planner.modes('hide = [".env"]')


def test_in_a_subfolder_the_rest_of_the_repository_is_looked_through(planner):
    planner.files(".env", "local", "web/.env", "web/local")
    planner.git("init")
    planner.project /= "web"
    modes = planner.modes('hide = [".env", "/local"]')
    assert [path for path, mode in modes.items() if mode == "hidden"] == ["../.env", ".env", "local"]


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ("echo more >>src/a; echo b >src/new; mv src/new src/a; mkdir -p new/er; touch new/er/b", True),
        ("git status; touch b; git add b; git commit -qm b; git checkout -qb other; git gc -q", True),
        ("rm -r src; git init -q inner; touch private/.env", True),
        ("touch src/deep/.env", False),
        ("mkdir -p new/er; touch new/er/.env", False),
        ("mv src/deep other; mv .env other", False),
        ("touch new; mv new .env", True),  # the watcher masks it again
        ("rm .env; mkdir .env", False),
        ("rm .env", False),
        ("touch src/deep/target", False),  # of the link .env.link
        ("mkdir src/deep/folder", False),  # now the link `secrets` leads to a folder
        ("git add -f .env", False),
        ("git add -fN .env", False),
        ("git update-index --index-version 4; git add -f .env", False),
        ("git add -f .env; git update-index --split-index", False),
        ("git update-index --add --cacheinfo 100644,$(git hash-object -w src/a),src/.env", False),
        (
            "cd src; git init -q; git update-index --add --cacheinfo 100644,$(git hash-object -w a),.env",
            False,
        ),
    ],
)
def test_a_later_launch_notices_just_the_changes_that_bear_on_what_is_hidden(planner, change, same):
    planner.files(".env", "src/a", "src/deep/a", "private/a")
    links = "ln -s src/deep/target .env.link; ln -s src/deep/folder secrets"
    sh(planner.project, f"git init -q; git add src; git commit -qm a; {links}")
    project = str(planner.project)
    checks = hide.scan([".env*", "secrets/"], project, [project], [f"{project}/private"]).checks()
    assert launch_cache.passes(checks, Options())
    sh(planner.project, change)
    assert [launch_cache.passes(checks, Options()) for _ in range(2)] == [same, same]


@pytest.mark.parametrize(
    ("making", "readable"),
    [
        ("git init -q; git add .; git commit -qm a; git update-index --untracked-cache", True),
        ("git init -q; git add a; git add -N .", True),
        ("git init -q; git add .; git update-index --index-version 4", False),
        ("git init -q; git add .; git update-index --split-index", False),
        ("git init -q --object-format=sha256; git add .", False),
        ("git init -q; git add .; truncate -s 200 .git/index", False),
        ("git init -q; mkfifo .git/index", False),
    ],
)
def test_an_index_is_read_as_git_reads_it_or_left_to_git(planner, making, readable):
    planner.files(
        *(names := sorted([*FILES, *("n" * size for size in range(1, 10)), "x" * 250 + "/" + "y" * 9]))
    )
    sh(planner.project, making)
    expected = [name.encode() for name in names] if readable else None
    assert git_index.paths(f"{planner.project}/.git/index") == expected


def test_too_many_matches_are_refused(planner):
    planner.files(*(f"{number}.pem" for number in range(1001)))
    with pytest.raises(AiboxError, match="1000 is the most"):
        planner.modes('hide = ["*.pem"]')


def test_a_subfolder_keeps_what_its_repository_hides(planner):
    planner.files(".env", "config/keys", "web/config/keys", "web/certs/a.pem", "web/index.html")
    planner.git("init")
    table = f'[projects."{planner.project}"]\nhide = [".env", "/config/keys", "web/certs/"]'
    planner.project /= "web"
    modes = planner.modes(table)
    assert [path for path in modes if modes[path] == "hidden"] == ["../.env", "../config/keys", "certs"]
    assert not planner.warnings


@pytest.mark.parametrize(
    ("key", "modes"), [("hide", {".": "rw", "key": "hidden"}), ("read_only", {".": "ro"})]
)
def test_a_project_in_a_closed_folder_is_closed_until_its_own_table_opens_it(planner, key, modes):
    planner.files("key")
    above = f'[projects."~"]\n{key} = ["code"]\n[projects."~/code/shop"]\n'
    assert planner.modes(above) == modes
    [warning] = planner.warnings
    assert f"aibox config set --project {key} '[]'" in warning
    assert planner.modes(f"{above}{key} = []") == {".": "rw"}


def test_a_read_only_git_folder_is_so_from_a_worktree(planner):
    planner.git("init")
    planner.git("commit", "--allow-empty", "-m", "first")
    planner.git("worktree", "add", "../fix")
    planner.project = planner.home / "code/fix"
    assert planner.modes('[projects."~/code/shop"]\nread_only = [".git"]')["../shop/.git"] == "ro"


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ('[projects."~/code/shpo"]\nnet = "none"', "does not apply here"),
        ('[projects."~/code/*"]\nnet = "none"', "does not apply here"),
        ('[projects."~/old/shop"]\nnet = "none"', "does not apply here"),
        ('hide = ["HOME/code/shop/.env"]', "counts from the top"),
        ('hide = [".env, keys/"]', "is one pattern"),
        ('[env]\nnet = "none"', "is set as a variable"),
        ('[projects."~/code/blog"]\nnet = "none"', None),
    ],
)
def test_a_restriction_that_misses_its_mark_gets_a_warning(planner, config, warning):
    planner.modes(config.replace("HOME", str(planner.home)))
    assert [warning in warning for warning in planner.warnings] == ([True] if warning else [])
