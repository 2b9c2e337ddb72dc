"""The screen of a detached program."""

import os
import subprocess
from functools import reduce

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aibox.detached.inside import emulator, grid
from aibox.detached.inside.emulator import Emulator
from tests.support.waiting import until


def shown(output, rows=4, columns=10):
    screen = Emulator(rows, columns)
    screen.feed(output.replace("^", "\x1b").encode())
    return screen


SCREENS = {
    "lines": ("one\r\ntwo", ["one", "two"]),
    "a progress bar": ("10%\r99%\rdone", ["done"]),
    "scrolling": ("1\r\n2\r\n3\r\n4\r\n5", ["2", "3", "4", "5"]),
    "wrapping": ("0123456789abc", ["0123456789", "abc"]),
    "a full row wraps late": ("0123456789\r\nx", ["0123456789", "x"]),
    "no wrapping": ("^[?7l0123456789abc", ["012345678c"]),
    "tab and backspace": ("a\tb\b\bc", ["a      cb"]),
    "placing": ("^[2;3Hx^[Ay^[2Bz^[1Gw", ["   y", "  x", "w   z"]),
    "erasing in a row": ("abcdef^[3G^[K\r\nabcdef^[3G^[1K\r\nabcdef^[2G^[2X", ["ab", "   def", "a  def"]),
    "erasing below": ("a\r\nbb\r\nc^[2;2H^[J", ["a", "b"]),
    "erasing above": ("a\r\nbb\r\nc^[2;1H^[1J", ["", " b", "c"]),
    "inserting and deleting": ("abcd^[2G^[2@\r\nabcd^[2G^[2P", ["a  bcd", "ad"]),
    "moving rows": ("a\r\nb\r\nc^[2H^[L^[1H^[M", ["", "b", "c"]),
    "a scrolling region": ("a\r\nb\r\nc\r\nd^[2;3r^[3H\nx", ["a", "c", "x", "d"]),
    "scrolling back": ("a\r\nb^[H^Mx", ["x", "a", "b"]),
    "a saved cursor": ("a^7\r\nb^8c", ["ac", "b"]),
    "the other screen": ("shell^[?1049h^[Heditor", ["editor"]),
    "and back": ("shell^[?1049h^[Heditor^[?1049l!", ["shell!"]),
    "wide characters": ("日本語です。^[1;9Hx", ["日本語でx", "。"]),
    "a wide character at the edge": ("012345678日", ["012345678", "日"]),
    "marks": ("e\u0301^[mx\u0301^[3Gy", ["e\u0301x\u0301y"]),
    "titles and links": ("^]0;title\a^]8;;http://a.test^\\link^]8;;^\\", ["link"]),
    "repeating": ("-^[4b", ["-----"]),
}


@pytest.mark.parametrize(("output", "lines"), SCREENS.values(), ids=SCREENS)
def test_it_shows_what_a_terminal_would(output, lines):
    assert shown(output).grid.lines() == lines


def test_tmux_shows_the_same(tmp_path):
    tmux = ["tmux", "-u", "-f", "/dev/null", "-S", "socket"]
    script = []
    for number, (output, _) in enumerate(SCREENS.values()):
        (tmp_path / str(number)).write_text(output.replace("^", "\x1b") + "\x1b]2;shown\a", newline="")
        line = f"stty -opost; cat {number}; read -r _"
        script += ["new-session", "-d", "-s", f"s{number}", "-x", "10", "-y", "4", line, ";"]

    def ask(*words):
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        return subprocess.check_output([*tmux, *words], cwd=tmp_path, env=env, text=True)

    ask(*script)
    try:
        until(lambda: set(ask("list-panes", "-a", "-F", "#{pane_title}").split()) == {"shown"})
        for number, (name, (_, lines)) in enumerate(SCREENS.items()):
            assert ask("capture-pane", "-p", "-t", f"=s{number}:").rstrip().split("\n") == lines, name
    finally:
        ask("kill-server")


def test_it_answers_what_a_program_asks_of_its_terminal():
    assert shown("ab\r\nc").feed(b"\x1b[6n\x1b[c") == b"\x1b[2;2R\x1b[?62;22c"


def test_narrowing_loses_no_text():
    screen = shown("a\r\nb\r\n0123456789")
    screen.resize(2, 4)
    assert screen.text() == "b\n0123456789\n"


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        (["1", "31", "32"], "1;32"),
        (["1;38;5;0", "22"], "38;5;0"),
        (["48;2;0;0;0;4:3", "49"], "4:3"),
        (["1;31", ""], ""),
        (["1", ";4"], "4"),
    ],
)
def test_a_style_keeps_only_what_still_applies(steps, result):
    assert reduce(grid.apply, steps, "") == result


def test_detaching_undoes_the_modes_that_attaching_sets():
    screen = shown("^[?1049h^[?2004h^[?25l^[?1000;1006h^[>1u^[>4;2m^[5 q^=")
    terminal = Emulator(4, 10)
    terminal.feed(emulator.repaint(screen))
    assert terminal.modes.sequence() == screen.modes.sequence() != ""
    terminal.feed(emulator.reset(screen))
    assert (terminal.modes.sequence(), terminal.grid) == ("", terminal.main)


_COMMANDS = st.builds(
    "\x1b[{}{}".format,
    st.sampled_from(["", "0", "1", "2", "2;3", "4", "41", "99999999999", "?6", "?7", "?1049", ";", ">1"]),
    st.sampled_from("@ABCDEFGHJKLMPSTXZbdhlmrsu"),
)
_PIECES = st.sampled_from(
    ["\r\n" * 9, "a\r\n", "\x1bM", "\x1b7", "\x1b8", "\x1bc", "\x1b]0;t\a", "日本", "\t", "\b"]
)
_OUTPUT = st.lists(st.one_of(_COMMANDS, _PIECES, st.text("abc\u0301 ", max_size=12)), max_size=30)


@settings(max_examples=60)
@given(_OUTPUT, st.binary(max_size=8))
def test_no_output_breaks_it_wherever_that_is_cut(pieces, noise):
    output = "".join(pieces).encode() + noise
    whole, bytewise = Emulator(4, 7), Emulator(4, 7)
    whole.feed(output)
    for byte in output:
        bytewise.feed(bytes([byte]))
    assert len(whole.grid.rows) == 4
    assert whole.text().replace("\u0301", "") == bytewise.text().replace("\u0301", "")


@pytest.mark.parametrize("output", [output for output, _ in SCREENS.values()], ids=SCREENS)
def test_a_terminal_that_attaches_late_gets_the_same_cells(output):
    screen, terminal = shown(f"^[1;32m{output}^[3"), shown("what it showed before")
    terminal.feed(emulator.repaint(screen))
    for each in (screen, terminal):
        each.feed(b"1m\r!")
    assert terminal.grid.rows == screen.grid.rows


def test_a_flood_ends_with_its_last_lines():
    screen = shown("an old line")
    screen.feed("".join(f"{number}\r\n" for number in range(100_000)).encode())
    assert screen.text() == "99997\n99998\n99999\n"
