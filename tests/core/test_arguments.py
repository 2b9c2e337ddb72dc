import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.core.agent import builtin_agents
from aibox.core.arguments import AGENT_NAMES, parse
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
        ("run rm -- -rf keep", "rm -- -rf keep", {}),
        ("run rm -- a --copy", "rm -- a --copy", {}),
        ("run git branch -- --copy", "git branch -- --copy", {}),
        ("run -- git branch --copy a b", "git branch --copy a b", {}),
        ("run --copy git branch a b", "git branch a b", {"copy": True}),
        ("run codex exec --yolo x --copy", "codex exec x", {"yolo": True, "copy": True}),
        ("run codex -- --yolo", "codex --yolo", {}),
        ("--detach codex -C x --yolo", "codex -C x", {"detach": True, "yolo": True}),
        ("gemini --help", "gemini --help", {}),
        ("--detach --yolo 'fix the tests'", "claude 'fix the tests'", {"detach": True, "yolo": True}),
        ("'fix it' --model x --copy", "claude 'fix it' --model x", {"copy": True}),
        ("shell 'ls | wc -l' --copy", "zsh -c 'ls | wc -l'", {"copy": True}),
        ("修复失败的测试 -p", "claude 修复失败的测试 -p", {}),
        ("shell rm -- -rf keep", "rm -- -rf keep", {}),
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
    assert parse(["codex", "--detach"]).strays == ["--detach"]
    assert parse(["run", "docker", "--context", "x"]).strays == []


def test_every_agent_is_a_command():
    assert tuple(builtin_agents()) == AGENT_NAMES


@pytest.mark.parametrize("command", ["run", "shell"])
def test_an_option_that_could_be_the_programs_is_refused_with_both_spellings(command):
    with pytest.raises(UsageError) as refusal:
        parse(["-C", "a b", command, "git", "branch", "--copy", "old", "--", "new"])
    ours, theirs = (
        parse(shlex.split(line.split("write: ")[1])[1:]) for line in refusal.value.hint.split("\n")
    )
    assert (ours.argv("sh"), ours.options.copy) == (["git", "branch", "old", "--", "new"], True)
    assert (theirs.argv("sh"), theirs.options.copy) == (
        ["git", "branch", "--copy", "old", "--", "new"],
        False,
    )
    assert ours.options.directory == theirs.options.directory == "a b"


WORDS = st.lists(st.sampled_from(["--", "--yolo", "--copy", "-e", "-C", "--help", "x", ""]) | st.text())


@given(WORDS)
def test_a_program_after_a_double_dash_gets_every_word(words):
    assert parse(["run", "--", "echo", *words]).argv("sh") == ["echo", *words]


@given(WORDS)
def test_no_word_of_a_program_is_taken_for_an_option_of_aiboxs(words):
    try:
        invocation = parse(["run", "rm", *words])
    except UsageError:
        assert {"--copy", "--yolo"} & {*words[: [*words, "--"].index("--")]}
        return
    escaped = words[:2] in (["--", "--copy"], ["--", "--yolo"])
    assert invocation.argv("sh") == ["rm", *words[escaped:]]
    assert vars(invocation.options) == {}
