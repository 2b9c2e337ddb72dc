import re
import sys
from functools import partial

import pytest
from rich.console import Console

from aibox.console.output import print_lines, print_table, table

ROWS = [["店", ("running", "green"), ""], ["a\x1b[2Jb", ("home only", "dim"), "x"]]


@pytest.fixture
def on_terminal(capsys, monkeypatch):
    def printed(columns, show, *args):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setattr("os.environ", {"TERM": "xterm", "COLUMNS": str(columns)})
        show(*args)
        return capsys.readouterr().out

    return printed


def plain(shown):
    return re.sub(r"\x1b\[\d+m", "", shown).splitlines()


def test_a_table_that_fits_is_aligned_and_a_wider_one_wraps(on_terminal):
    headers = ["NAME", "STATE", "MORE"]
    shown = on_terminal(80, print_table, headers, ROWS)
    assert "\x1b[32mrunning\x1b[0m" in shown and "\x1b[2J" not in shown
    with (console := Console(width=80, color_system=None)).capture() as drawn:
        console.print(table(headers, ROWS))
    assert plain(shown) == drawn.get().splitlines()
    assert plain(on_terminal(16, print_table, headers[:2], [["店", "home only now"]])) == [
        "NAME  STATE",
        "店    home only",
        "      now",
    ]


@pytest.mark.parametrize("columns", [20, 30, 44, 60, 70])
def test_no_terminal_is_so_narrow_that_a_word_is_split(on_terminal, columns):
    headers = ["NAME", "STATE", "PROGRAMS", "MEMORY", "DISK", "FOLDER"]
    rows = [["storefront", "running 5m", "claude, node", "412 MB", "1.8 GB", "~/code/clients/storefront"]] * 2
    lines = plain(on_terminal(columns, print_table, headers, rows))
    assert max(map(len, lines)) <= columns
    assert {*re.findall(r"\w+", str(lines))} == {*re.findall(r"\w+", str([headers, rows]))}


def test_on_a_narrow_terminal_an_id_and_a_url_stay_whole_and_a_command_takes_one_line(on_terminal):
    row = ["77f382-checkout-jnxp", "done", "~/code/shop", "claude " + "word " * 30]
    show = partial(print_table, ["ID", "STATE", "FOLDER", "COMMAND"], cut_last=True)
    [_, line] = plain(on_terminal(56, show, [row]))
    assert line.split()[:3] == row[:3] and line.endswith("…")
    url = "http://3000.storefront.aibox.localhost/a"
    assert url in on_terminal(30, print_table, ["NAME", "URL"], [["storefront", url]])


def test_a_line_is_cut_to_the_terminal(on_terminal):
    assert on_terminal(7, print_lines, [[("店店", ""), ("abcdef", "bold")]]) == "店店\x1b[1mab…\x1b[0m\n"
