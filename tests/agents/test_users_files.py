"""Files as users save them: with a typo, a byte order mark, CRLF or comments."""

import json
import threading
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.settings import parse_jsonc, updated_jsonc
from aibox.agents.inside.start import share_login, write_note
from aibox.core.agent import builtin_agents

BOM = b"\xef\xbb\xbf"
COMMA = b'{\r\n  "a": 1\r\n  "b": 2\r\n}'


@pytest.fixture
def start(tmp_path):
    def start(agent, files=None):
        for name, data in (files or {}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(data)
        at = Start(tmp_path, "/shop", tmp_path / "profile", tmp_path / "login", {})
        share_login(builtin_agents()[agent], at)
        hooks_of(agent).prepare(at)
        share_login(builtin_agents()[agent], at)

    return start


@pytest.mark.parametrize(
    ("agent", "name", "data", "cause"),
    [
        ("codex", ".codex/config.toml", b'a = 1\nmodel = gpt"\n', "Invalid value (at line 2, column 9)"),
        ("codex", ".codex/config.toml", "a = 1".encode("utf-16"), "not saved as UTF-8 (at line 1)"),
        ("codex", "login/auth.json", b'{"tokens": "', "Unterminated string starting (at line 1, column 12)"),
        ("codex", "login/auth.json", BOM + b'{"tokens": 1}', "byte order mark"),
        ("claude", ".claude/settings.json", COMMA, "Expecting ',' delimiter (at line 3, column 3)"),
        ("claude", ".claude/settings.json", b"[]", "should hold one object"),
        ("claude", ".claude.json", BOM + COMMA, "line 3"),
        ("claude", ".claude.json", b'{"mcpServers": [{"command": "x"}]}', '"mcpServers" should be an object'),
        ("claude", "profile/mcp.json", COMMA, "aibox profile edit mcp.json"),
        ("claude", "login/.credentials.json", COMMA, "log in again"),
        ("gemini", ".gemini/settings.json", b"/* a\nb */ // c\n" + COMMA, "line 5"),
        ("gemini", "login/oauth_creds.json", COMMA, "log in again"),
    ],
)
def test_a_file_with_a_typo_stays_and_its_fault_is_named(
    start, tmp_path, capsys, monkeypatch, agent, name, data, cause
):
    monkeypatch.setattr("aibox.agents.inside.settings._REWRITE_TIMEOUT_S", 0.05)  # nobody is writing it
    start(agent, {name: data})
    assert (tmp_path / name).read_bytes() == data
    said = capsys.readouterr().err
    assert said.count(f"cannot read {tmp_path / name}: ") == 1
    assert cause in said


def test_a_typo_loses_none_of_the_profiles_settings(start, tmp_path):
    own = tmp_path / ".claude/settings.json"
    start("claude", {"profile/settings.json": b'{"model": "one", "cleanupPeriodDays": 30}'})
    mended = own.read_bytes()
    assert json.loads(mended)["cleanupPeriodDays"] == 36500
    start("claude", {"profile/settings.json": COMMA})
    assert own.read_bytes() == mended
    start("claude", {"profile/settings.json": BOM + b'{"model": "two"}\r\n', ".claude/settings.json": COMMA})
    start("claude", {".claude/settings.json": mended})
    assert json.loads(own.read_bytes())["model"] == "two"


@pytest.mark.parametrize("so_far", [b"", b'{"tokens": '])
def test_a_start_while_codex_rewrites_its_login_signs_nobody_out(start, tmp_path, capsys, so_far):
    whole = b'{"tokens": "refreshed"}'
    start("codex", {"login/auth.json": b'{"tokens": "old"}'})
    with open(tmp_path / ".codex/auth.json", "wb", buffering=0) as file:
        file.write(so_far)
        threading.Timer(0.05, file.write, [whole.removeprefix(so_far)]).start()
        start("codex")
        assert (tmp_path / ".codex/auth.json").read_bytes() == whole
    assert [path.name for path in (tmp_path / "login").iterdir()] == ["auth.json"]
    assert capsys.readouterr().err == ""


def test_comments_and_line_ends_are_kept(start, tmp_path):
    toml, settings = (
        b'# mine\r\nmodel = "x"\r\n',
        b'{ // mine\r\n  "general": {"vimMode": true} /* too */\r\n}',
    )
    start("codex", {".codex/config.toml": BOM + toml, ".codex/AGENTS.md": BOM + b"Mine.\r\n"})
    start("gemini", {".gemini/settings.json": BOM + settings})
    for _ in range(2):
        write_note(tmp_path / ".codex/AGENTS.md", {})
    toml_now, text, settings_now = written = [
        (tmp_path / name).read_bytes()
        for name in (".codex/config.toml", ".codex/AGENTS.md", ".gemini/settings.json")
    ]
    assert all(BOM not in data and data.count(b"\n") == data.count(b"\r\n") for data in written)
    assert toml_now.startswith(toml)
    assert "/shop" in tomllib.loads(toml_now.decode())["projects"]
    assert text.endswith(b"part -->\r\nMine.\r\n")
    assert b"// mine" in settings_now
    assert b"/* too */" in settings_now
    general = parse_jsonc(settings_now.decode())["general"]
    assert (general["vimMode"], general["sessionRetention"]["enabled"]) == (True, False)


KEYS = st.sampled_from(["a", "b", "//", '"/*'])
OBJECTS = st.dictionaries(
    KEYS, st.recursive(KEYS | st.none() | st.lists(KEYS), lambda inner: st.dictionaries(KEYS, inner))
)


@given(OBJECTS, OBJECTS)
def test_json_with_comments_can_be_changed_to_any_value(old, new):
    text = "// {\n" + json.dumps(old, indent=1).replace("\n", ' /* " */ // }\n')
    assert updated_jsonc(text, old) == text
    assert parse_jsonc(updated_jsonc(text, new)) == new
