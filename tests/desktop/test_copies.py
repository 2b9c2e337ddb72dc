"""What a program may put on the clipboard, however its output is cut into reads."""

import re
from base64 import b64decode, b64encode

import pytest

from aibox.desktop.copies import Copies
from tests.desktop.test_keys import START, cuts, program_gets


@pytest.fixture(autouse=True)
def _plain_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")


def copy(text, start=b"\x1b]52;c;"):
    return start + b64encode(text) + b"\x07"


def shown(output, project="/project"):
    (only,) = {b"".join(map(Copies(project), reads)) for reads in cuts(b"a" + output + b"b")}
    return only[1:-1]


@pytest.mark.parametrize("start", [b"\x1b]52;c;", b"\x1b\0]05\n2;c;", b"\x1b\x07]52;c;", b"\xc2\x9d52;c;"])
def test_a_path_of_this_machine_is_copied_so_that_it_is_no_drop(tmp_path, start):
    (image := tmp_path / "a.png").touch()
    for text in (bytes(image), b"'%b'\n" % image, image.as_uri().encode(), b"\x01%b" % image):
        assert shown(copy(text, start)) == copy(b" " + text)
    assert program_gets(pasted := START + b" /host/file\x1b[201~") == pasted


def test_other_output_and_other_copies_pass_unchanged(tmp_path):
    (own := tmp_path / "a.png").touch()
    for output in (
        *(copy(text) for text in (b"", b"// a comment\n", "é".encode(), bytes(own))),
        b"\x1b]52;c;?\x07\x1b]0;title\x07\x1b]8;;http://a\x1b\\\x1b[1m\xc2\xa0\x1b]5;0\x07\x1b]1337;File=\x07",
        b"\x1bPtmux;\x1b" + copy(b"text") + b"\x1b\\",
    ):
        assert shown(output, str(tmp_path)) == output
    long = copy(b"text " * 100_000)
    assert b"".join(map(Copies("/project"), (long[:40_000], long[40_000:80_001], long[80_001:]))) == long


def test_a_copy_that_cannot_be_read_does_not_happen():
    assert shown(b"\x1b]52;c;Lw==dG1w\x07") == b"\x18\x07"
    for start in (b"\x1b]5522;type=write;", b"\x1b]1337;Copy=:"):
        for reads in cuts(copy(b"/tmp", start)):
            assert b"".join(map(Copies("/project"), reads)).startswith(b"\x1b]999;")


def test_a_query_is_not_sent_while_another_program_would_get_the_reply():
    assert Copies("/project", lambda: False)(b"\x1b]52;c;?\x07") == b"\x1b]999;\x07"


def for_tmux(piece):
    return b"\x1bPtmux;" + piece.replace(b"\x1b", b"\x1b\x1b") + b"\x1b\\"


def past_tmux(output):
    def unwrapped(found):
        return re.sub(rb"(?s)\x1b(.)", rb"\1", found[1])

    return re.sub(rb"(?s)\x1bPtmux;((?:\x1b[^\\]|[^\x1b])*)\x1b\\", unwrapped, output)


def for_screen(piece):
    return b"\x1bP" + piece + b"\x1b\\"


def past_screen(output):
    return re.sub(rb"(?s)\x1bP(.*?)\x1b\\", rb"\1", output)


def clipboard(output):
    found = re.search(rb"(?:\x1b\]|\xc2\x9d)52;c;([\w+/=]*)[\x07\x1b]", output)
    return b64decode(found[1] + b"==") if found and len(found[1]) % 4 != 1 else None


@pytest.mark.parametrize(
    ("term", "wrap", "unwrap"), [("tmux", for_tmux, past_tmux), ("screen", for_screen, past_screen)]
)
def test_pieces_that_a_multiplexer_joins_make_no_drop(tmp_path, monkeypatch, term, wrap, unwrap):
    monkeypatch.setenv("TERM", term)
    monkeypatch.delenv("TMUX", raising=False)
    (image := tmp_path / "a.png").touch()
    for start in (b"\x1b]52;c;", b"\xc2\x9d52;c;"):
        for pieces in cuts(copy(bytes(image), start)):
            output = b"".join(map(wrap, pieces))
            assert clipboard(unwrap(output)) == bytes(image)
            for reads in ([output], [bytes([byte]) for byte in output]):
                assert clipboard(unwrap(b"".join(map(Copies("/project"), reads)))) != bytes(image)
    assert clipboard(unwrap(shown(wrap(copy(bytes(image)))))) == b" " + bytes(image)
    text = copy(b"some text " * 9)
    usual = wrap(text[:40]) + wrap(text[40:]) if term == "screen" else wrap(b"\x1b_Gan image\x1b\\")
    assert shown(usual) == usual
