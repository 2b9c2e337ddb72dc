import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.core.arguments import parse
from aibox.core.errors import UsageError


@pytest.mark.parametrize(
    ("line", "program", "options"),
    [
        ("", "claude", {}),
        ("--yolo -p hi", "claude -p hi", {"yolo": True}),
        ("-p hi --yolo --net none", "claude -p hi --net none", {"yolo": True}),
        ("-p status", "claude -p status", {}),
        ("-- status", "claude status", {}),
        ("claude -- --help", "claude --help", {}),
        ("claude mcp add -e A=b x -- y", "claude mcp add -e A=b x -- y", {}),
        ("run npm test -- --watch", "npm test -- --watch", {}),
        ("run echo -- --copy", "echo --copy", {}),
        ("run echo --copy -- x", "echo x", {"copy": True}),
        ("run -- echo -- --copy", "echo -- --copy", {}),
        ("run grep -e x -C 2 file", "grep -e x -C 2 file", {}),
        ("run node --version", "node --version", {}),
        ("-C a run -e X -e Y=1 --net=none ls", "ls", {"directory": "a", "env": ("X", "Y=1"), "net": "none"}),
        ("-C run run run", "run", {"directory": "run"}),
        ("shell", "zsh", {}),
        ("shell 'ls | wc -l'", "zsh -c 'ls | wc -l'", {}),
        ("shell ls -C x", "ls -C x", {}),
        ("shell -c ls", "zsh -c ls", {}),
    ],
)
def test_a_launch_is_split_between_aibox_and_the_program(line, program, options):
    invocation = parse(shlex.split(line))
    assert invocation.launches
    assert invocation.argv("zsh") == shlex.split(program)
    assert vars(invocation.options) == options


def test_other_commands_take_the_options_that_select_a_sandbox_anywhere():
    invocation = parse(["rm", "--purge", "-C", "shop", "--yes", "--", "-C"])
    assert (invocation.command, invocation.args) == ("rm", ["--purge", "--yes", "--", "-C"])
    assert invocation.options.directory == "shop"
    assert not parse(["run", "--help"]).launches


@pytest.mark.parametrize("line", ["run", "run --", "run --nope ls", "-C", "--net --yolo"])
def test_wrong_usage_is_refused(line):
    with pytest.raises(UsageError):
        parse(shlex.split(line))


def test_an_option_that_came_too_late_is_known_as_aiboxs():
    assert parse(["-p", "hi", "--net=none", "-e", "--model", "x"]).strays == ["--net"]
    assert parse(["run", "docker", "--context", "x"]).strays == []


@given(st.lists(st.sampled_from(["--", "--yolo", "--copy", "-e", "-C", "--help", "x", ""]) | st.text()))
def test_all_after_a_double_dash_reaches_the_program_unchanged(words):
    assert parse(["run", "echo", "--", *words]).argv("sh") == ["echo", *words]
