import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from aibox.conversations.inside import library
from tests.transcripts import Claude


def test_only_what_was_appended_is_read(plain, sandbox_home):
    talk = Claude(sandbox_home).chat("x" * 600, "alpha", "y" * 600)
    plain.list()
    with talk.path.open("r+b") as file:  # unseen by a reader that starts where it stopped
        file.write(talk.path.read_bytes().replace(b"alpha", b"omega"))
    talk.reply("gamma")
    assert [len(plain.list(word)) for word in ("alpha", "omega", "gamma")] == [1, 0, 1]


@pytest.mark.parametrize("new", ["old", "fresh", "a good deal longer than it was"])
def test_a_file_that_was_rewritten_is_read_again(plain, sandbox_home, new):
    talk = Claude(sandbox_home).chat("stale", "ok")
    assert plain.titles("stale") == ["stale"]
    talk.path.write_bytes(talk.path.read_bytes().replace(b"stale", new.encode()))
    os.utime(talk.path, (1, 1))
    assert (plain.titles(), plain.titles("stale"), plain.usage()[0].replies) == ([new], [], 1)


def test_a_deleted_conversation_leaves_the_index(plain, sandbox_home):
    talk = Claude(sandbox_home).chat("private", "ok")
    plain.list()
    talk.path.unlink()
    assert plain.list() == plain.usage() == []
    with closing(sqlite3.connect(plain.root / library.INDEX / "index.sqlite")) as db:
        assert db.execute("SELECT rowid FROM trigrams('riv') UNION SELECT id FROM said").fetchall() == []


def _other_version(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: shutil.rmtree(path.parents[1]),
        lambda path: path.write_bytes(b"not a database" * 100),
        lambda path: os.truncate(path, 9000),
        _other_version,
    ],
)
def test_losing_the_index_loses_nothing(plain, sandbox_home, harm):
    Claude(sandbox_home).chat("keep me", "ok")
    before = plain.list("keep"), plain.usage()
    harm(plain.root / library.INDEX / "index.sqlite")
    assert (plain.list("keep"), plain.usage()) == before


def test_twins_agree(plain, sandbox_home):
    for number in range(10):
        Claude(sandbox_home).chat(f"talk {number}", "ok")
    with ThreadPoolExecutor(4) as threads:
        listings = list(threads.map(plain.list, [None] * 4))
    assert [sum(each.messages for each in listing) for listing in listings] == [20] * 4
