"""Large files come back too. Here a file is large from 1 kB."""

import os
import shutil
import time
from pathlib import Path

import pytest

from aibox.checkpoints import file_copies, large_files, snapshot
from aibox.checkpoints.large_files import LargeFiles
from aibox.console.terminal import Task
from aibox.core import tree
from aibox.sandboxes import clean
from tests.checkpoints.plain import contents

IN_PLACE = "echo x | dd of=data/a conv=notrunc status=none"
UNSEEN = f"touch -r data/a ../time; {IN_PLACE}; touch -r ../time data/a"


@pytest.fixture
def data(folder, monkeypatch):
    """On a disk with no clones."""
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(snapshot, "MAX_LARGE_BYTES", 0)
    monkeypatch.setattr(file_copies, "clone", lambda *_: False)
    folder.sh("mkdir data dist; seq 1000 >data/a; seq 2000 >data/b; seq 3000 >dist/out; echo small >notes")
    return folder


@pytest.fixture
def other_disk(monkeypatch):
    monkeypatch.setattr(file_copies, "link", lambda *_: False)


@pytest.fixture
def past_the_bound(monkeypatch):
    monkeypatch.setattr(large_files, "SPARE_BYTES", 0)


@pytest.fixture
def copied(monkeypatch):
    """The size of each file that has been copied, in either direction."""
    sizes, copy = [], file_copies.copy

    def counted(source, *args):
        sizes.append(os.fstat(source).st_size)
        copy(source, *args)

    monkeypatch.setattr(file_copies, "copy", counted)
    return sizes


def names(folder, path):
    return os.stat(folder.path / path).st_nlink


def held(folder):
    """The sizes of the files that take room of their own."""
    infos = (file.stat() for file in Path(folder.timeline.folder).glob("kept/*"))
    return sorted(info.st_size for info in infos if info.st_nlink == 1)


@pytest.mark.parametrize("disk", ["data", "other_disk", "past_the_bound"])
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
    request.getfixturevalue(disk)
    before = contents(data.path)
    said = data.run(line)
    assert ("aibox undo 1" in said, "too large to save" in said) == (is_loss, False)
    after = contents(data.path)
    assert "too large to show:\n  data/a" in data.aibox("diff")
    assert "  data/a\n" in (said := data.undo()) and "note:" not in said
    assert contents(data.path) == before
    data.undo()
    assert contents(data.path) == after


@pytest.mark.parametrize("line", [IN_PLACE, UNSEEN, ": >data/a", f"{IN_PLACE}; rm data/a", ": >dist/out"])
@pytest.mark.parametrize("program", ["claude", "sh"])
def test_a_write_in_place_is_undone_also_in_what_the_last_run_left(data, line, program):
    for _ in range(2):
        assert data.run("echo more | tee -a data/a dist/out", program).count("\n") == 1
    before = contents(data.path)
    assert "too large" not in data.run(line, program)
    after = contents(data.path)
    assert "note:" not in data.undo() and contents(data.path) == before
    data.undo()
    assert contents(data.path) == after


def test_a_diff_only_names_a_large_file_also_within_the_first_gigabyte(data, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_LARGE_BYTES", 10**9)
    data.run("rm data/a; echo small >data/b; seq 4000 >new; echo more >>notes")
    said = data.aibox("diff")
    assert said.count("diff --git") == 1 and "+more" in said
    assert "too large to show:\n  data/a\n  data/b\n  new\n" in said


def test_no_prompt_waits_for_a_copy_and_no_link_outlasts_the_run(data, copied):
    before = contents(data.path)
    with data.running() as ask:
        assert copied == [3893, 8893, 13893] and names(data, "data/a") == 1
        for _ in range(3):
            data.sh("echo more >>data/a; seq 4000 >new")
            for _ in range(3):
                ask()
        assert names(data, "data/a") == 2
    assert len(copied) == 3 and "too large to save:\n  new\n" in data.said and "data/a" not in data.said
    data.aibox("diff")
    assert names(data, "data/a") == names(data, "new") == 1
    data.undo()
    assert contents(data.path) == before


def test_what_a_run_made_comes_back_from_one_prompt_to_the_next(data):
    with data.running() as ask:
        data.sh("seq 4000 >deleted; seq 5000 >first")
        ask()
        before = contents(data.path)
        data.sh("rm deleted; mv first moved")
    data.undo(2)
    assert contents(data.path) == before and names(data, "first") == names(data, "deleted") == 1


def test_an_unchanged_file_is_not_copied_again(data, copied):
    data.run("mv data/a moved; chmod 600 data/b")
    data.sh("mv moved data/c; chmod 640 data/b")
    before = contents(data.path)
    data.run("rm data/b")
    data.undo()
    data.run("touch notes")
    assert copied == [3893, 8893, 13893, 8893] and contents(data.path) == before


def test_a_copy_shows_its_progress(data, monkeypatch):
    shown = []
    monkeypatch.setattr(Task, "progress", lambda _, done, total=None: total and shown.append((done, total)))
    data.run("true")
    assert shown == [(3893, 26679), (12786, 26679), (26679, 26679)]


@pytest.mark.parametrize("cause", ["bound", "room", "writer"])
def test_a_link_is_the_fallback_and_is_named(data, monkeypatch, cause):
    data.sh("rm -r dist")
    if cause == "bound":
        monkeypatch.setattr(large_files, "SPARE_BYTES", 10_000)
    elif cause == "room":
        short = shutil.disk_usage(data.path)._replace(free=(256 << 20) + 40_000)
        monkeypatch.setattr(shutil, "disk_usage", lambda path: short)
    else:
        monkeypatch.setattr(tree, "fill", writing_to(data.path / "data/b"))
    with data.running():
        assert held(data) == [3893] and names(data, "data/b") == 2
    assert "  data/b (over 100 MB: safe from deletion, but not" in data.said and "data/a" not in data.said


def writing_to(path):
    """`fill`, while a program writes to a file that is being copied."""
    fill = tree.fill

    def and_write(file, body):
        fill(file, body)
        if os.fstat(file).st_size == path.stat().st_size:
            os.truncate(path, 9000)

    return and_write


def test_an_interrupted_copy_leaves_nothing_and_is_made_by_the_next_start(data, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    data.run("echo more >>data/a")
    before, kept = contents(data.path), held(data)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(tree, "fill", interrupt)
        data.run("true", "sh")
    assert held(data) == kept
    data.run(": >data/a", "sh")
    data.undo()
    assert contents(data.path) == before


@pytest.mark.parametrize(("bound", "copies"), [(10_000, 5), (3000, 2)])
def test_the_copies_of_a_file_that_each_run_changes_do_not_pile_up(data, monkeypatch, bound, copies):
    """Past the bound there is only the one that takes the last change back."""
    monkeypatch.setattr(large_files, "SPARE_BYTES", bound)
    data.sh("rm -r data dist; head -c 2000 /dev/urandom >db")
    for _ in range(8):
        before = contents(data.path)
        assert "over 100 MB" not in data.run("head -c 2000 /dev/urandom | dd of=db conv=notrunc status=none")
        assert len(held(data)) <= copies
    data.run("true")
    assert held(data) == [2000] * copies
    data.undo()
    assert contents(data.path) == before


def test_a_runs_later_losses_do_not_displace_what_it_was_handed(data, monkeypatch):
    monkeypatch.setattr(large_files, "SPARE_BYTES", 4000)
    data.run("rm -r data dist; seq 1000 >made")
    before = contents(data.path)
    with data.running() as ask:
        for line in (": >made", "seq 1001 >new", "seq 1002 >newer; rm new", "rm newer"):
            data.sh(line)
            ask()
    data.undo()
    assert contents(data.path) == before


def test_copies_give_way_on_a_full_disk_and_are_made_again(data, monkeypatch):
    data.run("rm data/a")
    take, errors = snapshot.Snapshot.take, [OSError(28, "No space left on device")]

    def full_at_first(self):
        if errors:
            raise errors.pop()
        return take(self)

    monkeypatch.setattr(snapshot.Snapshot, "take", full_at_first)
    data.aibox("diff")
    assert held(data) == [3893]
    data.run("true", "sh")
    assert held(data) == [3893, 8893, 13893]


@pytest.mark.usefixtures("past_the_bound")
def test_a_link_takes_no_room_and_its_limit_is_told_before_the_run(data):
    assert "data/a (over 100 MB: safe from deletion, but not from a write in place)" in data.run("true")
    assert held(data) == [] and data.run("true") == ""
    data.sh("rm data/a")  # the user's own deletion
    data.run("true")
    assert held(data) == []


@pytest.mark.usefixtures("past_the_bound")
@pytest.mark.parametrize("line", [IN_PLACE, ": >data/a", f"{IN_PLACE}; mv data/a moved"])
def test_a_write_to_a_link_is_told_and_what_is_left_stays(data, line):
    assert "too large to save:\n  data/a\n" in data.run(f"{line}; rm notes")
    left = contents(data.path)
    assert "data/a: cannot come back" in data.undo()
    assert contents(data.path) == left | {"notes": ("0o100644", b"small\n")}


@pytest.mark.usefixtures("past_the_bound")
@pytest.mark.parametrize("has_turn", [False, True])
def test_a_link_that_was_written_and_then_deleted_comes_back_only_beside_its_place(data, has_turn):
    with data.running() as ask:
        data.sh(IN_PLACE)
        if has_turn:
            ask()
        data.sh("rm -r data")
    assert "data/a: was written in place before it went" in data.undo()
    assert data.sh("ls data; head -1 data/a~checkpoint").split() == ["a~checkpoint", "b", "x"]


@pytest.mark.parametrize("disk", ["data", "past_the_bound"])
def test_a_file_comes_back_with_its_own_mode_and_into_a_read_only_folder(data, request, disk):
    request.getfixturevalue(disk)
    data.sh("chmod 440 data/a; chmod 555 data")
    before = contents(data.path)
    data.run("chmod 755 data; chmod 4777 data/a; chmod 0 data/b; rm -rf data")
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


@pytest.mark.usefixtures("past_the_bound")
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
    data.sh("seq 2000 >data/a")
    with data.running() as ask:
        for size in range(2000, 2006):
            data.sh(f"head -c {size} /dev/urandom >new; mv new data/b")
            ask()
    assert held(data) == [2003, 2004, 8893]
    full = shutil.disk_usage(data.path)._replace(free=256 << 20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    data.run("touch notes")
    assert held(data) == [2004, 8893]
    later = time.time_ns() + 31 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    data.run("touch notes")
    assert held(data) == [] and names(data, "data/a") == 2


def test_clean_keeps_a_copy_that_a_run_came_to_need_while_the_user_read_the_list(data):
    before = contents(data.path)
    data.run("true")
    listed, _ = clean._large_files(data.context)
    assert listed
    data.run("rm -r data")
    for leftover in listed:
        leftover.free()
    data.undo()
    assert contents(data.path) == before
