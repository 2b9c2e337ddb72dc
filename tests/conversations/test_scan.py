import os

from aibox.conversations.inside import index
from tests.transcripts import Claude


def test_bad_lines_hide_neither_their_own_conversation_nor_others(plain, sandbox_home):
    Claude(sandbox_home).chat("good", "ok")
    talk = Claude(sandbox_home).raw(b"\xef\xbb\xbf").prompt("odd \ud800 \0")
    talk.raw(b'\xff\xfe\n[1]\n{"type":"new"}\n\n' + b"[" * 100_000 + b"\n")
    talk.raw(
        b'{"type":"user","timestamp":"9999-12-31T00:00:00Z","message":{"content":"caf\xe9 au lait"}}\r\n'
    )
    talk.reply("huge", usage={"input_tokens": 10**30, "output_tokens": -1}).raw(b'{"type":"user","mess')
    assert plain.titles() == ["good", "odd \ufffd \ufffd"]
    assert plain.titles("au lait") == ["odd \ufffd \ufffd"]
    assert sum(row.tokens for row in plain.usage()) == 110
    assert plain.warnings == []


def test_a_half_written_line_counts_once_it_is_whole(plain, sandbox_home):
    talk = Claude(sandbox_home).prompt("first").raw(b'{"type":"user","message":{"content":"sec')
    assert plain.list()[0].messages == 1
    talk.raw(b'ond"}}')
    assert plain.list("second")[0].messages == 2
    talk.raw(b"\n").reply("third")
    assert plain.list()[0].messages == 3


def test_folders_pipes_and_links_are_passed_over(plain, sandbox_home):
    secret = Claude(plain.home("/code/blog"), "/code/blog").chat("the blog's", "ok")
    folder = Claude(sandbox_home).chat("the shop's", "ok").path.parent
    (folder / "folder.jsonl").mkdir()
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "link.jsonl").symlink_to(secret.path)
    (folder / "nowhere.jsonl").symlink_to("gone")
    (folder.parent / "linked").symlink_to(secret.path.parent)
    (plain.home("/code/thief") / ".claude").symlink_to(secret.path.parents[2])
    assert sorted((each.project, each.title) for each in plain.list()) == [
        ("/code/blog", "the blog's"),
        ("/code/shop", "the shop's"),
    ]
    assert plain.warnings == []


def test_a_file_that_vanishes_between_finding_and_reading_is_left_out(plain, sandbox_home, monkeypatch):
    Claude(sandbox_home).chat("stays", "ok")
    goes = Claude(sandbox_home).chat("goes", "ok")
    opened = index.opened
    monkeypatch.setattr(index, "opened", lambda *place: goes.path.unlink(missing_ok=True) or opened(*place))
    assert (plain.titles(), plain.warnings) == (["stays"], [])


def test_an_overlong_line_or_file_is_skipped_with_a_warning_each_time(plain, sandbox_home):
    talk = Claude(sandbox_home).prompt("before")
    os.truncate(talk.path, talk.path.stat().st_size + index.LONGEST_LINE + 1)
    talk.raw(b"\n").reply("after")
    vast = Claude(sandbox_home).prompt("vast")
    os.truncate(vast.path, index.LARGEST_FILE + 1)
    for _ in range(2):
        assert [(each.title, each.last_reply) for each in plain.list()] == [("before", "after")]
        too_large, too_long = plain.warnings
        assert vast.id in too_large and "over 4 GB" in too_large
        assert talk.id in too_long and "over 64 MB" in too_long


def test_a_name_that_could_pass_for_an_option_can_be_read_but_not_resumed(plain, sandbox_home):
    Claude(sandbox_home, name="--dangerously-skip-permissions").chat("a", "b")
    Claude(sandbox_home, name="a b; touch x").chat("a", "b")
    assert [each.resumable for each in plain.list()] == [False, False]
