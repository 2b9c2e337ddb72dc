"""Reading a workspace's work: its diff, its commits, and what of the user's own a branch has."""

from tempfile import TemporaryFile

import pytest

from aibox.core.errors import UsageError
from aibox.workspaces.inside import history
from tests.workspaces.plain import sh, write


def diff(bench, **options):
    with TemporaryFile() as patch:
        bench.client().diff(patch, exact=False, **options)
        patch.seek(0)
        return patch.read().decode()


def test_a_diff_keeps_to_paths_and_refuses_a_mistyped_one(bench):
    write(bench.real, {"src/a": "1\n", "src2/b": "1\n", "same": "1\n"})
    write(bench.copy(), {"src/a": "2\n", "src/new/c": "2\n", "src2/b": "2\n"})
    assert diff(bench, summary="names", paths=["src"]) == "M\tsrc/a\nA\tsrc/new/c\n"
    assert "1 file changed, 1 insertion(+)" in diff(bench, summary="stat", paths=["src/new"])
    assert diff(bench, paths=["same"]) == ""
    with pytest.raises(UsageError, match="scr is not a path in one"):
        diff(bench, paths=["scr"])


def test_two_workspaces_are_compared_by_their_work_also_after_an_apply(bench):
    write(bench.real, dict.fromkeys(("both", "alike", "first", "second", "users"), "0\n"))
    one = bench.copy()
    write(bench.real, {"users": "edited between the snapshots\n"})
    two = bench.copy("two")
    write(one, {"both": "1\n", "alike": "same\n", "first": "1\n", "made": "1\n"})
    write(two, {"both": "2\n", "alike": "same\n"})
    (two / "second").unlink()
    bench.apply()
    assert diff(bench, other="two", summary="names") == "M\tboth\nM\tfirst\nD\tmade\nD\tsecond\n"
    assert diff(bench, other="two", paths=["both"]).endswith("-1\n+2\n")


def test_the_log_has_each_new_commit_once_and_keeps_those_that_went_to_a_branch(bench):
    bench.commit({"a": "1"})
    copy = bench.copy()
    sh(copy, "git commit -q --allow-empty -m one; git switch -qc aside; git commit -q --allow-empty -m two")
    sh(copy, "git switch -q main; git commit -q --allow-empty -m 'three\n\nand why'; git tag v1")
    sh(copy, "echo 2 >a; git stash push -qm later")
    bench.branch()
    assert [(one.ref, one.subject) for one in bench.store.call(history.log, str(bench.real), "one")] == [
        ("main", "three"),
        ("main", "one"),
        ("aside", "two"),
        ("stash@{0}", "On main: later"),
    ]


@pytest.mark.parametrize("then", ["true", "git add -A; git commit -qm 'all of it'"])
def test_a_branch_names_what_it_has_of_the_users_uncommitted_changes(bench, then):
    tracked = dict.fromkeys(("edited", "shared", "deleted", "reverted", "agents"), "1\n")
    bench.commit(tracked | {".gitattributes": "dos text eol=crlf\n", "dos": "1\r\n", ".gitignore": ".env\n"})
    write(bench.real, dict.fromkeys(("edited", "shared", "reverted", "notes/todo", ".env"), "mine\n"))
    (bench.real / "deleted").unlink()
    copy = bench.copy()
    sh(copy, f"echo 2 | tee -a shared agents new dos; git checkout -q reverted; {then}")
    assert bench.branch().yours == ["deleted", "edited", "notes/todo", "shared"]
