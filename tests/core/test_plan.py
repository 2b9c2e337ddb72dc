import pytest

from aibox.core.names import Project, Sandbox
from aibox.core.plan import Mount, grants_more
from aibox.core.processes import Command, name_programs
from aibox.core.text import harmless

PROJECT = Mount("/p", "/p", "rw")
DATA = Mount("/data", "/data", "ro")


@pytest.mark.parametrize(
    ("old", "new", "extra"),
    [
        ([PROJECT], [PROJECT], []),
        ([PROJECT], [PROJECT, DATA], []),
        ([PROJECT, DATA], [PROJECT], ["/data"]),
        ([Mount("/data", "/data", "rw")], [DATA], ["/data"]),
        ([DATA], [Mount("/data", "/data", "rw")], []),
        ([PROJECT], [PROJECT, Mount("/p/.env", "/p/.env", "hidden")], ["/p/.env"]),
        ([PROJECT, Mount("/p/.env", "/p/.env", "hidden")], [PROJECT], []),
        ([PROJECT], [PROJECT, Mount("/p/hooks", "/p/hooks", "ro")], ["/p/hooks"]),
        ([PROJECT], [PROJECT, Mount("private/x", "/p/x", "rw", stored=True)], ["/p/x"]),
    ],
)
def test_what_an_old_sandbox_grants_beyond_a_new_plan(old, new, extra):
    assert grants_more(old, new) == extra


def test_an_empty_subpath_cannot_be_planned():
    with pytest.raises(ValueError, match="source"):
        Mount("", "/home/aibox", "rw", stored=True)


def test_names_match_those_of_the_bash_tool():
    # printf %s '/home/me/My Shop_2' | sha256sum
    assert Sandbox(Project("/home/me/My Shop_2")).container("aibox") == "aibox-my-shop-2-f857bf"


def test_each_session_is_named_after_its_real_program():
    table = [
        (1, "/usr/bin/python3 -I -S /.aibox/lib agents.start codex"),
        (1, "node /.aibox/agents/codex/current/bin/codex --no-daemon"),
        (2, "-zsh"),
        (2, "npm run dev"),
        (3, "/usr/bin/zsh"),
        (4, "/bin/sh /.aibox/bin/aibox-signal x INT"),
        (5, "node --require=/.aibox/lib/preload.cjs /.aibox/agents/gemini/current/bin/gemini"),
        (6, "runc init "),
    ]
    assert name_programs(Command(*row) for row in table) == ("codex", "npm", "zsh", "gemini")


def test_text_from_a_sandbox_cannot_drive_the_terminal():
    assert harmless("a\x1b]0;x\x07\r\u202e日本\n") == "a\\x1b]0;x\\x07\\r\\u202e日本\n"
