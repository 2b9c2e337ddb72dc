"""The help of each command, in a narrow pane."""

import pytest
import typer

from aibox.cli.commands import COMMANDS
from aibox.cli.main import application


@pytest.mark.parametrize("name", COMMANDS)
def test_it_fits_40_columns_and_loses_no_word(name, monkeypatch):
    def help_of(command, words, columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        return command.get_help(command.context_class(command, info_name=f"aibox {words}"))

    top = typer.main.get_command(application([name])).commands[name]
    inner = {f"{name} {word}": one for word, one in getattr(top, "commands", {}).items()}
    for words, command in {name: top, **inner}.items():
        narrow, wide = help_of(command, words, 40), help_of(command, words, 80)
        assert "".join(narrow.split()) == "".join(wide.split())
        # An example stays one line, so that it can be copied.
        assert [
            line for line in narrow.splitlines() if len(line) > 40 and not line.startswith("  aibox ")
        ] == []
