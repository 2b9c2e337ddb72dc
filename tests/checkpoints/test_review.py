"""What the page shows of each run, and its undo."""

import pytest

from aibox.checkpoints import snapshot
from aibox.conversations import review
from aibox.core.errors import Outdated


def test_a_run_shows_its_own_changes_and_is_undone_only_as_it_was_read(folder):
    assert review.runs(folder.context) == []
    folder.run(r"printf 'one\033[2J\n' > a")
    folder.sh("echo mine > notes")
    folder.run("true")
    folder.run("echo two > b", "codex")
    runs = review.runs(folder.context)
    assert [(run.reason, run.files) for run in runs] == [("before codex", 1), ("before claude", 1)]
    first = review.run_diff(folder.context, runs[1].id)
    assert [line for line in first.patch.split("\n") if line.startswith("+")] == ["+++ b/a", r"+one\x1b[2J"]

    folder.run("echo three > c")
    (context := folder.context).ui.agreed = True
    with pytest.raises(Outdated):
        review.undo(context, runs[1].id, first.seen)
    assert folder.sh("ls").split() == ["a", "b", "c", "notes"]
    review.undo(context, runs[1].id, review.run_diff(context, runs[1].id).seen)
    assert folder.sh("ls") == "notes"


def test_a_large_file_is_named_and_leaves_room_for_the_other_changes(folder, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_FILE_BYTES", 1000)
    folder.run("seq 1000 >data; echo one >notes")
    shown = review.run_diff(folder.context, 1)
    assert "+one" in shown.patch and "data" not in shown.patch
    assert shown.notes == ["data changed, and is too large to show."]
