"""Large files come back too, and never with other bytes. Here a file is large from 1 kB."""

import os
import shutil
import time
from pathlib import Path

import pytest

from aibox.checkpoints import large_files, snapshot
from aibox.checkpoints.large_files import LargeFiles
from tests.checkpoints.plain import contents

IN_PLACE = "echo x | dd of=data/a conv=notrunc status=none"
UNSEEN = f"touch -r data/a ../time; {IN_PLACE}; touch -r ../time data/a"


@pytest.fixture
def data(folder, monkeypatch):
    """On a disk with no clones."""
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(snapshot, "MAX_LARGE_BYTES", 0)
    monkeypatch.setattr(large_files, "_clone", lambda *_: False)
    folder.sh("mkdir data dist; seq 1000 >data/a; seq 2000 >data/b; seq 3000 >dist/out; echo small >notes")
    return folder


@pytest.fixture
def other_disk(monkeypatch):
    monkeypatch.setattr(large_files, "_link", lambda *_: False)


def held(folder):
    """The sizes of the files that take room of their own."""
    infos = (file.stat() for file in Path(folder.timeline.folder).glob("kept/*"))
    return sorted(info.st_size for info in infos if info.st_nlink == 1)


@pytest.mark.parametrize("disk", ["same", "other"])
@pytest.mark.parametrize(
    ("line", "is_loss"),
    [
        ("rm -r data", True),
        ("seq 5000 >new; mv new data/a", True),
        ("rm data/a; echo small >data/a; seq 4000 >notes", True),
        ("mv data moved; seq 4000 >new", False),
        ("mv data/a c; mv data/b data/a; mv c data/b", False),
    ],
)
def test_what_a_run_deleted_replaced_or_moved_comes_back(data, request, disk, line, is_loss):
    if disk == "other":
        request.getfixturevalue("other_disk")
    before = contents(data.path)
    said = data.run(line)
    assert ("aibox undo 1" in said, "too large to save" in said) == (is_loss, False)
    after = contents(data.path)
    assert "too large to show:\n  data/a" in data.aibox("diff")
    assert "  data/a\n" in (said := data.undo()) and "note:" not in said
    assert contents(data.path) == before
    data.undo()
    assert contents(data.path) == after


def test_a_link_takes_no_room_and_its_limit_is_told_before_the_run(data):
    assert "data/a (over 100 MB: safe from deletion, but not from a write in place)" in data.run("true")
    assert held(data) == [] and data.run("true") == ""
    assert data.run("rm dist/out") == "" and "Undone" in data.undo() and data.sh("wc -l <dist/out") == "3000"
    data.sh("rm data/a")  # the user's own deletion
    data.run("true")
    assert held(data) == []


@pytest.mark.parametrize("line", [IN_PLACE, UNSEEN, ": >data/a", f"{IN_PLACE}; mv data/a moved"])
def test_a_write_in_place_is_told_and_what_is_left_stays(data, line):
    assert "too large to save:\n  data/a\n" in data.run(f"{line}; rm notes")
    left = contents(data.path)
    assert "data/a: cannot come back" in data.undo()
    assert contents(data.path) == left | {"notes": ("0o100644", b"small\n")}


@pytest.mark.parametrize("line", [IN_PLACE, UNSEEN])
@pytest.mark.parametrize("has_turn", [False, True])
def test_a_file_that_was_written_and_then_deleted_comes_back_only_beside_its_place(data, line, has_turn):
    with data.running() as ask:
        data.sh(line)
        if has_turn:
            ask()
        data.sh("rm -r data")
    assert "data/a: was written in place before it went" in data.undo()
    assert data.sh("ls data; head -1 data/a~checkpoint").split() == ["a~checkpoint", "b", "x"]


def test_a_file_too_large_to_read_comes_back_with_a_note(data, monkeypatch):
    monkeypatch.setattr(large_files, "SPARE_BYTES", 0)
    before = contents(data.path)
    data.run("rm -r data")
    assert "data/a (and 1 more): was too large to read" in data.undo() and contents(data.path) == before


def test_a_file_comes_back_with_its_own_mode_and_into_a_read_only_folder(data):
    data.sh("chmod 440 data/a; chmod 555 data")
    before = contents(data.path)
    data.run("chmod 755 data; chmod 4777 data/a; touch data/b; chmod 0 data/b; rm -rf data")
    data.undo()
    assert contents(data.path) == before


def test_the_users_later_file_stays_and_a_planted_one_does_not_come_back(data):
    data.run("rm data/a; seq 1000 >.envrc")
    data.sh("echo mine >data/a")
    data.run("rm .envrc")
    data.undo(2)
    data.undo(1, "--", "data")
    assert data.sh("cat data/a; cat data/a~checkpoint .envrc~checkpoint | wc -l").split() == ["mine", "2000"]
    assert not (data.path / ".envrc").exists()


def test_a_path_that_comes_back_shares_no_writes_with_the_file_that_it_became(data):
    data.run("mv data/a moved")
    data.undo("--", "data/a")
    data.sh(IN_PLACE)
    assert data.sh("head -qn1 moved data/a").split() == ["1", "x"]


@pytest.mark.usefixtures("other_disk")
def test_on_another_disk_files_are_copied_while_there_is_room_and_the_rest_are_told(data, monkeypatch):
    monkeypatch.setattr(large_files, "SPARE_BYTES", 5000)
    before = contents(data.path)
    with data.running():
        pass
    assert data.said.splitlines()[1:] == ["  data/b (over 100 MB)", "  dist/out (over 100 MB)"]
    monkeypatch.setattr(large_files, "SPARE_BYTES", 50_000)
    data.sh("touch notes")
    data.run(f"{UNSEEN}; : >data/b")
    data.undo()
    assert contents(data.path) == before


@pytest.mark.parametrize("step", ["remove", "restore"])
def test_an_interrupted_undo_is_finished_by_the_next(data, monkeypatch, step):
    before, done = contents(data.path), getattr(LargeFiles, step)

    def and_fail(*args):
        done(*args)
        raise OSError(5, "Input/output error")

    data.run("mv data/a moved; rm data/b; echo small >data/a")
    with monkeypatch.context() as patched:
        patched.setattr(LargeFiles, step, and_fail)
        assert "the undo stopped" in data.undo()
    data.run("true")
    assert "Undone" in data.undo() and contents(data.path) == before


def test_what_runs_make_and_delete_is_bounded_and_the_users_file_stays_for_30_days(data, monkeypatch):
    monkeypatch.setattr(large_files, "SPARE_BYTES", 5000)
    with data.running() as ask:
        for size in range(2000, 2006):
            data.sh(f"head -c {size} /dev/urandom >new; mv new data/b")
            ask()
    assert held(data) == [2002, 2003, 2004, 8893]
    full = shutil.disk_usage(data.path)._replace(free=256 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    data.run("touch notes")
    assert held(data) == [2004, 8893]
    later = time.time_ns() + 31 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    data.run("touch notes")
    assert held(data) == [] and os.stat(data.path / "data/a").st_nlink == 2
