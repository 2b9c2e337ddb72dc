"""The README's commands, typed into a terminal one after the other."""

import re
from pathlib import Path

import pytest

README = Path(__file__).parents[2] / "README.md"


@pytest.mark.usefixtures("agents")
def test_every_command_in_the_readme_works(machine, shop, terminal):
    (machine.home / ".ssh").mkdir()
    (machine.home / ".ssh/id_planted").touch()
    blocks = re.findall(r"```sh\n(.*?)```", README.read_text(), re.DOTALL)
    # scripts/run has tests of its own. Once it has set up, it is the aibox command.
    lines = [
        line.partition(" # ")[0].strip().replace("scripts/run", "aibox")
        for line in "".join(blocks).splitlines()
    ]
    assert len(lines) > 5

    screen, shown = terminal(shop), {}
    for number, line in enumerate(lines):
        screen.type(f'clear; {line}; echo "line {number} ended with $?"')
        if line == "aibox":
            screen.expect("^❯")
            screen.tmux("send-keys", "-l", "/exit")
            screen.expect("❯./exit")
            screen.press("Enter")
        code = screen.expect(rf"line {number} ended with (\d+)")[1]
        shown[line] = screen.text
        assert code == ("2" if ".ssh" in line else "0"), screen.text

    assert (shop.path / "made.txt").read_text() == "hello\n"
    assert "No such file" in shown["aibox run ls ~/.ssh"]
    assert "fix the failing test" in shown['aibox sessions search "failing test"']
    assert len(list(machine.home.glob("aibox-backups/*.tar.zst"))) == 1
