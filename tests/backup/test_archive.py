import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aibox.backup.inside import tar
from aibox.backup.inside.archive import Packer, unpack
from aibox.backup.inside.tar import Reader
from aibox.core.files import remove_tree
from aibox.core.walk import walk
from aibox.store import layout
from tests.stores.trees import SHOP, back_up, project, restore_into, snapshot, store

names = (st.binary(min_size=1, max_size=255) | st.text(min_size=1, max_size=60).map(str.encode)).filter(
    lambda name: b"/" not in name and b"\0" not in name and name not in (b".", b"..")
)
times = st.integers(-(2**31) * 10**9 + 10**9, 2**33 * 10**9)
modes = st.integers(0, 0o7777).map(lambda mode: mode | 0o400)
stretches = st.lists(st.tuples(st.integers(0, 100_000), st.binary(max_size=600)), max_size=3)
leaves = st.one_of(
    st.tuples(st.just("file"), stretches, modes, times),
    st.tuples(st.just("link"), st.lists(names, min_size=1, max_size=3).map(b"/".join), modes, times),
    st.tuples(st.sampled_from(["pipe", "hard link"]), st.none(), modes, times),
)
trees = st.recursive(
    st.dictionaries(names, leaves, max_size=4),
    lambda inner: st.dictionaries(
        names, leaves | st.tuples(st.just("folder"), inner, modes, times), max_size=4
    ),
    max_leaves=4,
)


def grow(folder, tree, files):
    for name, (kind, content, mode, time) in tree.items():
        path = folder / os.fsdecode(name)
        if kind == "folder":
            path.mkdir()
            grow(path, content, files)
        elif kind == "link":
            os.symlink(content, path)
        elif kind == "pipe":
            os.mkfifo(path)
        elif kind == "hard link" and files:
            os.link(files[-1], path)
        else:
            with path.open("wb") as file:
                for offset, data in content or []:
                    file.truncate(offset)
                    os.pwrite(file.fileno(), data, offset)
            files.append(path)
        if kind != "link":
            path.chmod(mode | 0o100 * (kind == "folder"))
        os.utime(path, ns=(time, time), follow_symlinks=False)


@settings(max_examples=40, deadline=None)
@given(trees, st.booleans())
def test_any_tree_survives_backup_and_restore(tree, gzip):
    scratch = Path(tempfile.mkdtemp())
    try:
        before = store(scratch / "before", project(SHOP, {"keep": ""}))
        grow(before / layout.home(SHOP), tree, [])
        restore_into(scratch / "after", back_up(before, gzip=gzip))
        assert without_marker(scratch / "after") == without_marker(before)
    finally:
        remove_tree(scratch)


def without_marker(root):
    return {path: entry for path, entry in snapshot(root).items() if path != layout.MARKER}


@pytest.fixture
def awkward(tmp_path):
    root = store(tmp_path / "awkward", project(SHOP, {"d" * 150 + "/" + "f" * 200: "long", "é\n*": "odd"}))
    tree = {
        b"holes": ("file", [(0, b"start"), (3 << 20, b"middle"), (9 << 20, b"")], 0o600, 10**18 + 5),
        b"same": ("hard link", None, 0o600, 10**18 + 5),
        b"\xff\xfe": ("link", b"../" * 60 + b"etc", 0, 7),
        b"sealed": ("folder", {b"old": ("file", [(0, b"x")], 0o4755, -(10**9) - 1)}, 0o555, 3),
        b"pipe": ("pipe", None, 0o640, 10**9),
    }
    grow(root / layout.home(SHOP), tree, [])
    return root


@pytest.mark.parametrize("gzip", [False, True])
def test_gnu_tar_unpacks_a_backup_to_the_same_tree(awkward, tmp_path, gzip):
    (tmp_path / "backup").write_bytes(back_up(awkward, gzip=gzip))
    (out := tmp_path / "out").mkdir()
    subprocess.run(["tar", "-xpf", tmp_path / "backup", "-C", out, "--exclude=.aibox-*.json"], check=True)
    assert snapshot(out) == snapshot(awkward)
    assert (out / layout.home(SHOP) / "holes").stat().st_blocks < 100


@pytest.mark.parametrize("form", ["--format=posix", "--format=gnu"])
def test_what_gnu_tar_packs_is_restored(awkward, tmp_path, form):
    archive = subprocess.check_output(["tar", "-c", "--sparse", form, "-C", awkward, "."])
    restore_into(tmp_path / "out", archive)
    exact = "posix" in form  # GNU's own format keeps whole seconds
    assert snapshot(tmp_path / "out", times=exact) == snapshot(awkward, times=exact)
    assert (tmp_path / "out" / layout.home(SHOP) / "holes").stat().st_blocks < 100


def test_a_terabyte_of_holes_and_a_path_past_the_systems_limit_cost_nothing(tmp_path):
    root = store(tmp_path / "store", project(SHOP, {"disk": "data"}))
    os.truncate(root / layout.home(SHOP) / "disk", 1 << 40)
    folder = os.open(root / layout.home(SHOP), os.O_RDONLY)
    for _ in range(30):
        os.mkdir("d" * 200, dir_fd=folder)
        parent, folder = folder, os.open("d" * 200, os.O_RDONLY, dir_fd=folder)
        os.close(parent)
    os.close(folder)
    restore_into(tmp_path / "out", back_up(root))
    sizes = [{it.path: it.info.st_size for it in walk(top)} for top in (root, tmp_path / "out")]
    assert sizes[0] == sizes[1]


def test_numbers_too_big_for_a_tar_header_survive():
    member = tar.Member("big", tar.FILE, 0o644, 2**31, 2**31 + 1, 2**34 * 10**9, 2**40)
    assert next(Reader([tar.encode(member)]).members()) == member


def test_files_that_change_while_they_are_read_leave_a_sound_archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (live := tmp_path / "live").mkdir()
    for name in ("a-shrinks", "b-vanishes", "c-becomes-a-link"):
        (live / name).write_bytes(b"x" * (5 << 20))
    (tmp_path / "secret").write_text("outside")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("live/socket")
    pieces = []
    for entry in walk(live):
        if entry.name != "a-shrinks" and entry.name != "socket":
            (live / entry.name).unlink()
        if entry.name == "c-becomes-a-link":
            (live / entry.name).symlink_to(tmp_path / "secret")
        for piece in Packer().pack(entry):
            pieces.append(piece)
            if len(pieces) == 2:
                (live / "a-shrinks").write_text("short")
    unpack([*pieces, tar.END], tmp_path / "out")
    assert {it.name: it.read_text() for it in (tmp_path / "out").iterdir()} == {"a-shrinks": "short"}
