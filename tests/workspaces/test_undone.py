import pytest

from aibox.store import layout
from tests.workspaces.plain import listing, sh, write

TEXT = "".join(f"line {number}\n" for number in range(20))
WORK = "sed -i.old 's/^line 2$/theirs/' edited; rm *.old gone; seq 5 > added"


@pytest.fixture
def copy(bench):
    """A workspace whose work was applied."""
    bench.commit({"edited": TEXT, "gone": "1"})
    sh(copy := bench.copy(), WORK)
    bench.apply()
    return copy


@pytest.mark.parametrize(
    ("afterwards", "lost"),
    [
        ("true", []),
        ("git add -A; git commit -qm taken; echo more >> edited; chmod 600 edited", []),
        ("sed -i.old 's/^line 3$/ours/' edited; sed -i.old 's/3/three/' added", []),
        ("git mv edited moved", []),
        ("git checkout -q .", ["edited", "gone"]),
        ("git stash -qu", ["added", "edited", "gone"]),
        ("git checkout -q edited; echo more >> edited", ["edited"]),
        ("git checkout -q edited; git mv edited moved", ["edited"]),
        ("sed -i.old 's/theirs/ours/' edited; echo other > added", ["added", "edited"]),
        ("rm edited", ["edited"]),
        ("mv ../shop ../elsewhere", ["added", "edited", "gone"]),
    ],
)
def test_a_workspace_is_kept_for_applied_work_that_the_project_has_lost(bench, copy, afterwards, lost):
    sh(bench.real, afterwards)
    kept = bench.drop(unless_work=True)
    assert [change.path for change in (kept.undone if kept else [])] == lost
    assert copy.exists() == bool(lost)


def test_again_brings_back_the_work_of_every_apply_and_spares_the_users(bench, copy):
    write(copy, {"lib/later": "2"})
    bench.apply()
    sh(bench.real, "git stash -qu; echo mine > own")
    assert not bench.apply().files
    assert [change.path for change in bench.apply(again=True).files] == [
        "added",
        "edited",
        "gone",
        "lib/later",
    ]
    assert listing(bench.real).items() > listing(copy).items()
    assert bench.drop(unless_work=True) is None


def test_a_base_with_no_list_of_its_snapshot_still_guards_what_was_applied(bench, copy):
    (bench.store.root / layout.state(str(bench.real), "one") / "snapshot.json").unlink()
    assert not bench.work().at_stake
    sh(bench.real, "git stash -qu")
    assert [change.path for change in bench.work().undone] == ["added", "edited"]
    bench.apply(again=True, markers=True)
    assert "theirs" in (bench.real / "edited").read_text()
    assert (bench.real / "added").read_text() == (copy / "added").read_text()
