"""A copy that starts from the last one's files is the same as one that starts from nothing."""

import os
import time

import pytest

from aibox.store import layout
from aibox.store.inside import projects, unused
from aibox.workspaces import create
from aibox.workspaces.inside import spare
from tests.workspaces.plain import listing, sh, write

FILES = {"top": "0", "src/a/one": "1", "src/b/two": "2", "lib/same/three": "3", ".gitignore": "node_modules"}


@pytest.fixture
def first(bench, monkeypatch):
    monkeypatch.setattr(create, "MANY", 2)
    monkeypatch.setattr(create, "TICK_NS", 0)
    monkeypatch.setattr(spare, "mmap_updates_mtime", lambda scratch: True)  # the tests may run on tmpfs
    bench.commit(FILES | {"node_modules/left/index.js": "4", "node_modules/right/index.js": "5"})
    (bench.real / "lib/same").chmod(0o555)
    time.sleep(0.02)  # a tick of the file system's clock
    return bench.copy("first", is_copy=True)


def mark(copy):
    """Only a file that is moved keeps its ctime."""
    return (copy / "lib/same/three").stat().st_ctime_ns


def test_unchanged_folders_pass_from_copy_to_copy_and_changes_in_them_are_work(bench, first):
    planted = mark(first)
    bench.drop("first")
    assert mark(bench.copy("second", is_copy=True)) == planted
    assert bench.drop("second", unless_work=True) is None
    third = bench.copy()
    assert mark(third) == planted
    assert listing(third, git=True) == listing(bench.real, git=True)
    write(third, {"src/a/one": "new"})
    bench.apply()
    assert (bench.real / "src/a/one").read_text() == "new"
    assert sh(bench.real, "git status --short") == "M src/a/one"


@pytest.mark.parametrize("side", ["copy", "real"])
@pytest.mark.parametrize(
    "change",
    [
        "cd node_modules/left; cp -p index.js ../../old; printf 9 >index.js; touch -r ../../old index.js",
        "touch src/a/new",
        "rm src/a/one",
        "rm -r src/a",
        "mkdir -p src/a/empty",
        "chmod 755 src/a/one",
        "chmod 700 src/a",
        "mv src x; mv node_modules src; mv x node_modules",
        "mv src/a x; mv src/b src/a; mv x src/b",
        "mv src moved; ln -s moved src",
        "mkdir -p .git/hooks; echo false >.git/hooks/pre-commit",
    ],
)
def test_no_change_on_either_side_is_missed(bench, first, side, change):
    planted = mark(first)
    sh(first if side == "copy" else bench.real, change)
    bench.drop("first")
    second = bench.copy()
    assert listing(second, git=True) == listing(bench.real, git=True)
    assert mark(second) == planted
    assert not bench.work().at_stake


@pytest.mark.parametrize("secret", ["src/a/one", "src/a"])
def test_what_is_hidden_since_does_not_come_along(bench, first, secret):
    bench.drop("first")
    second = bench.copy(hidden=lambda root, path, is_folder: path == secret)
    assert not (second / secret).exists()
    assert (second / "src/b/two").exists()


def test_a_file_that_could_not_be_read_is_tried_again(bench, first, monkeypatch):
    def read_at(folder, name, *rest, real=create.tree.read_at):
        if name == "two" and os.path.samestat(os.fstat(folder), (bench.real / "src/b").stat()):
            raise PermissionError
        return real(folder, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(create.tree, "read_at", read_at)
        assert not (bench.copy("second", is_copy=True) / "src/b/two").exists()
    bench.drop("second")
    assert (bench.copy() / "src/b/two").exists()


def test_where_a_write_can_go_unnoticed_nothing_is_reused(bench, first, monkeypatch):
    monkeypatch.setattr(spare, "mmap_updates_mtime", lambda scratch: False)
    bench.copy("second", is_copy=True)
    bench.drop("second")
    assert not bench.store.call(unused.spares)


def test_clean_finds_a_spare_and_purge_deletes_it(bench, first):
    bench.drop("first")
    [found] = bench.store.call(unused.spares)
    assert found.paths == [layout.spare(str(bench.real))]
    bench.store.call(projects.purge, str(bench.real), None)
    assert not bench.store.call(unused.spares)
