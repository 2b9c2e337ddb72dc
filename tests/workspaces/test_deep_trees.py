"""A tree past the limit is refused where it is taken in, and can always be measured, saved and deleted."""

import os
import resource

import pytest

from aibox.access import hide
from aibox.agents.inside.profile import collect, from_sandbox
from aibox.backup.inside.archive import pack, unpack
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.core.walk import MAX_DEPTH, walk
from aibox.store import layout
from aibox.store.inside import projects
from aibox.workspaces.inside import changes, lifecycle
from tests.workspaces.plain import write

ABYSS = 1100  # past Python's limit on recursion, and with these names past the longest path
TOO_DEEP = f"nested more than {MAX_DEPTH} deep in .*down/down/down"


@pytest.fixture(autouse=True)
def few_open_files(tmp_path):
    """As on macOS."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256 + len(os.listdir("/dev/fd")), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    remove_tree(tmp_path)  # which pytest itself cannot


def nest(top, depth, name="down", mode=0o755):
    top.mkdir(parents=True, exist_ok=True)
    folder = os.open(top, os.O_RDONLY)
    for level in range(depth):
        os.mkdir(name, dir_fd=folder)
        above, folder = folder, os.open(name, os.O_RDONLY, dir_fd=folder)
        os.close(os.open("z", os.O_CREAT, 0o644, dir_fd=folder))
        if level:
            os.fchmod(above, mode)
        os.close(above)
    os.close(folder)


def modes(top):
    return {entry.path: entry.info.st_mode for entry in walk(top)}


def test_a_tree_at_the_limit_goes_both_ways_however_long_its_paths(bench):
    nest(bench.real, MAX_DEPTH, "long" * 6)
    copy = bench.copy()
    nest(copy, MAX_DEPTH)
    assert len(bench.apply().files) == MAX_DEPTH
    assert modes(bench.real) == modes(copy)


def test_a_deeper_project_is_refused_before_anything_is_copied(bench):
    nest(bench.real, MAX_DEPTH + 1)
    with pytest.raises(AiboxError, match=TOO_DEEP):
        bench.copy()
    assert not list(bench.store.root.rglob("tree"))
    with pytest.raises(AiboxError, match=TOO_DEEP):
        hide.scan([".env"], str(bench.real), [str(bench.real)], [])


def test_a_deeper_profile_is_refused(tmp_path):
    nest(tmp_path / ".claude/skills", ABYSS)
    (line,) = collect.collect(from_sandbox.source_in(tmp_path)).left_out
    assert "deep in ~/.claude/skills/down" in line


def test_a_workspace_that_grew_deeper_is_kept_and_can_be_dropped(bench):
    copy = bench.copy()
    nest(copy, ABYSS)
    nest(copy.parent / "home/.claude/projects", ABYSS)
    write(copy.parent, {"home/.claude/projects/shop/talk.jsonl": "{}"})
    with pytest.raises(AiboxError, match=TOO_DEEP):
        bench.apply()
    assert f"more than {MAX_DEPTH} deep" in bench.drop(unless_work=True).problem
    assert bench.drop() is None
    bench.store.call(lifecycle.empty_trash)
    assert not bench.store.call(changes.survey, str(bench.real))
    left = modes(bench.store.root)
    assert f"{layout.home(str(bench.real))}/.claude/projects/shop/talk.jsonl" in left
    assert not [path for path in left if "down" in path]


def test_a_home_of_any_depth_is_measured_handed_over_and_purged(bench):
    home = bench.store.root / layout.home("/shop")
    bench.store.call(projects.prepare, "/shop", None, [layout.home("/shop")], [], os.getuid(), os.getgid())
    nest(home, ABYSS, mode=0o555)
    [stored] = bench.store.call(projects.survey)
    assert stored.disk_bytes == sum(entry.info.st_blocks * 512 for entry in walk(home))
    bench.store.call(projects.prepare, "/shop", None, [layout.home("/shop")], [], 1234, 1234)
    assert {entry.info.st_uid for entry in walk(home)} == {os.getuid() or 1234}
    bench.store.call(projects.purge, "/shop", None)
    assert not [path for path in modes(bench.store.root) if "down" in path]


def test_locked_folders_of_any_depth_come_back_from_an_archive(tmp_path):
    nest(tmp_path / "in", ABYSS, mode=0)
    unpack(pack(walk(tmp_path / "in")), tmp_path / "out")
    assert len(modes(tmp_path / "out")) == 2 * ABYSS
    assert modes(tmp_path / "out") == modes(tmp_path / "in")


def test_a_walk_does_not_follow_a_deep_folder_that_is_moved_out_of_its_tree(tmp_path):
    nest(tmp_path / "tree", 100)
    write(tmp_path, {"z": "outside"})
    with pytest.raises(OSError, match="was moved"):
        for entry in walk(tmp_path / "tree"):
            assert entry.name == "down" or entry.info.st_size == 0
            if entry.path == "down/" * 100 + "z":
                (tmp_path / "tree/down/down").rename(tmp_path / "moved")
