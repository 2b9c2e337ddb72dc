import re
import sys

import pytest
from rich.console import Console

from aibox.console.output import print_lines, print_table, table


def test_on_a_narrow_terminal_an_id_stays_whole_and_a_command_takes_one_line():
    row = ["77f382-checkout-jnxp", "done", "~/code/shop", "claude " + "word " * 30]
    with (console := Console(width=56)).capture() as drawn:
        console.print(table(["ID", "STATE", "FOLDER", "COMMAND"], [row], cut_last=True))
    [_, line] = drawn.get().splitlines()
    assert line.split()[:3] == row[:3]
    assert line.rstrip().endswith("…")


ROWS = [["店", ("running", "green"), ""], ["a\x1b[2Jb", ("home only", "dim"), "x"]]


@pytest.fixture
def on_terminal(capsys, monkeypatch):
    def printed(columns, show, *args):
        monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
        monkeypatch.setattr("os.environ", {"TERM": "xterm", "COLUMNS": str(columns)})
        show(*args)
        return capsys.readouterr().out

    return printed


def test_a_table_that_fits_is_laid_out_as_rich_would_and_a_wider_one_wraps(on_terminal):
    headers = ["NAME", "STATE", "MORE"]
    with (console := Console(width=80, color_system=None)).capture() as drawn:
        console.print(table(headers, ROWS))
    shown = on_terminal(80, print_table, headers, ROWS)
    assert "\x1b[32mrunning\x1b[0m" in shown and "\x1b[2J" not in shown
    assert re.sub(r"\x1b\[\d+m", "", shown).splitlines() == [*map(str.rstrip, drawn.get().splitlines())]
    narrow = on_terminal(20, print_table, headers, ROWS)
    assert narrow.count("\n") > 3 and "…" not in narrow


def test_a_line_is_cut_to_the_terminal(on_terminal):
    assert on_terminal(7, print_lines, [[("店店", ""), ("abcdef", "bold")]]) == "店店\x1b[1mab…\x1b[0m\n"
