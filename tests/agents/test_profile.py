"""From a home into the profile, and from there into a sandbox's home."""

import json
import os
import tomllib

import pytest

from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.profile import apply, collect, from_sandbox, layers
from aibox.agents.inside.profile.source import Source
from aibox.agents.inside.start import write_note
from aibox.core import redact
from aibox.core.agent import builtin_agents
from tests.support.setups import TOKEN, daily_user, guarded_by, put

AGENTS = builtin_agents()


@pytest.fixture
def home(tmp_path):
    (path := tmp_path.resolve() / "my home").mkdir()
    return path


def collected(home, files=None, projects=(), **options):
    put(home, files or {})
    return collect.collect(Source(home, [*AGENTS.values()], str(home), **options), projects)


def table(setup, name="settings.json"):
    return json.loads(setup.files[name])


@pytest.fixture
def start(tmp_path):
    """Start an agent in a sandbox whose profile has these files, or follows them."""

    def start(agent, files=None, layer=layers.FOLLOWED, env=(layers.FOLLOWS,)):
        put(tmp_path / "profile" / layer, files or {})
        (tmp_path / "box").mkdir(exist_ok=True)
        at = Start(tmp_path / "box", "/shop", tmp_path / "profile", None, dict.fromkeys(env, "1"))
        hooks_of(agent).prepare(at)
        apply.apply(AGENTS[agent], at, [*AGENTS.values()])
        apply.name_broken_commands(AGENTS[agent], at)
        write_note(at.home / AGENTS[agent].note, {})
        return at.home

    return start


@pytest.mark.parametrize(
    ("written", "inside", "name"),
    [
        ("'HOME/.claude/hooks/no.sh'", "'/home/aibox/.claude/hooks/no.sh'", "hooks/no.sh"),
        ("~/.claude/scripts/no.sh -v", "~/.claude/scripts/no.sh -v", "scripts/no.sh"),
        ('bash "$HOME"/bin/no.sh', 'bash "$HOME"/bin/no.sh', "home/bin/no.sh"),
        ('"HOME/my tools/no.sh" x', '"/home/aibox/my tools/no.sh" x', "home/my tools/no.sh"),
        ("$CLAUDE_CONFIG_DIR/no.sh", "/home/aibox/.claude/no.sh", "no.sh"),
        ("~/.nvm/v22/bin/node ~/no.js", "node ~/no.js", "home/no.js"),
        ("/opt/homebrew/bin/uv run ${HOME}/no.py", "uv run ${HOME}/no.py", "home/no.py"),
    ],
)
def test_a_reference_comes_with_its_target(home, written, inside, name):
    command = written.replace("HOME/", f"{home}/", written[0] in "'\"")
    settings = {"hooks": guarded_by(command), "statusLine": {"command": command}}
    setup = collected(home, {".claude/settings.json": settings, layers.place_of(name): "exit 2"})
    assert table(setup) == {"hooks": guarded_by(inside), "statusLine": {"command": inside}}
    assert setup.files[name] == b"exit 2"


def test_a_script_outside_the_home_and_a_moved_folder_come_too(home, tmp_path):
    script, moved = tmp_path.resolve() / "team/no.sh", tmp_path.resolve() / "moved"
    put(script.parent, {"no.sh": f"#!/bin/sh\ngrep -f {moved}/words.txt"})
    put(
        moved,
        {
            "settings.json": {"hooks": guarded_by(str(script))},
            "words.txt": "no",
            ".claude.json": {"theme": "light"},
        },
    )
    setup = collected(home, env={"CLAUDE_CONFIG_DIR": str(moved)})
    assert table(setup)["hooks"] == guarded_by(f"/home/aibox/.aibox/outside{script}")
    assert setup.files[f"home/.aibox/outside{script}"].endswith(b"-f /home/aibox/.claude/words.txt")
    assert (setup.files["words.txt"], table(setup, "mcp.json")) == (b"no", {"theme": "light"})


def test_a_server_comes_with_its_package_and_without_the_data_that_it_serves(home):
    servers = {
        "node": {"command": "node", "args": [f"{home}/one/dist/index.js", f"{home}/notes.db"]},
        "uv": {"command": "uv", "args": ["--directory", f"{home}/two", "run", "server.py"]},
        "files": {"command": "npx", "args": ["files", f"{home}/blog"]},
        "web": {"url": "http://localhost:3845/mcp"},
        "company": {"url": "https://mcp.example.com/"},
    }
    names = "one/dist/index.js one/package.json one/node_modules/x/index.js two/pyproject.toml two/server.py"
    others = "one/.env one/.git/config two/.venv/x notes.db blog/package.json"
    setup = collected(
        home, {".claude.json": {"mcpServers": servers}, **dict.fromkeys(f"{names} {others}".split(), "")}
    )
    assert setup.files.keys() == {"mcp.json", *(f"home/{name}" for name in names.split())}
    assert [line.partition(":")[0] for line in setup.left_out] == ["~/notes.db", "~/blog"]
    assert (setup.ports, setup.urls) == ({3845}, ["https://mcp.example.com/"])


def test_a_guards_rules_come_from_beside_it_or_are_named(home):
    script = '#!/bin/sh\ncd "${0%/*}"; grep -f deny.txt -f ~/more.txt api-key.txt >> ~/ran.txt'
    files = dict.fromkeys(("bin/deny.txt", "bin/api-key.txt", "more.txt", "ran.txt", "no.json"), "words")
    settings = {"hooks": guarded_by("~/bin/no.sh --config ~/no.json")}
    setup = collected(home, {".claude/settings.json": settings, "bin/no.sh": script, **files})
    assert sorted(setup.files) == ["home/bin/deny.txt", "home/bin/no.sh", "settings.json"]
    assert setup.left_out == [
        "~/no.json: a hook or the status line names it, and it is no script. `dotfiles` can share it",
        "~/more.txt: ~/bin/no.sh names it, and it is no script. `dotfiles` can share it",
    ]


def test_a_hook_in_a_file_of_compact_json_comes_with_its_script(home):
    hooks = '{"hooks":{"preToolUse":[{"bash":"%s/bin/no.sh"}]}}'
    (home := home.with_name("me")).mkdir()
    setup = collected(home, {".copilot/hooks/no.json": hooks % home, "bin/no.sh": "exit 2"})
    assert setup.files["home/.copilot/hooks/no.json"].decode() == hooks % "/home/aibox"
    assert setup.files["home/bin/no.sh"] == b"exit 2"


def test_an_agents_own_folder_is_no_package(home):
    servers = {"a": {"args": [f"{home}/.claude/a.js"]}, "b": {"cwd": f"{home}/.claude"}}
    files = dict.fromkeys((".claude/package.json", ".claude/projects/x/notes.md"), "")
    files[".claude/a.js"] = "#!/opt/homebrew/bin/node\n"
    setup = collected(home, {".claude.json": {"mcpServers": servers}, **files})
    assert sorted(setup.files) == ["a.js", "mcp.json"]
    assert setup.files["a.js"] == b"#!/usr/bin/env node\n"


def test_imports_are_followed_but_not_to_a_login(home):
    files = {
        ".claude/CLAUDE.md": "@style.md, @~/notes/a.md @~/.claude/.credentials.json @me",
        ".claude/style.md": "@CLAUDE.md @settings.local.json @projects/x/notes.md",
        ".claude/settings.local.json": {"env": {"KEY": TOKEN}},
        "notes/a.md": "@../more/b.md @~/.codex/auth.json @~/.claude.json",
        **dict.fromkeys(("more/b.md", ".claude/.credentials.json", ".codex/auth.json", ".claude.json"), "{}"),
        ".claude/projects/x/notes.md": "",
    }
    setup = collected(home, files)
    assert sorted(setup.files) == [
        "CLAUDE.md",
        "home/more/b.md",
        "home/notes/a.md",
        "settings.local.json",
        "style.md",
    ]
    assert TOKEN.encode() not in setup.files["settings.local.json"]


def test_links_are_followed_but_not_in_a_loop_or_to_a_secret(home):
    skill = home / "code/skill"
    put(home, {"code/skill/SKILL.md": "Do it.", ".ssh/id": ""})
    (skills := home / ".claude/skills").mkdir(parents=True)
    (skills / "linked").symlink_to(skill)
    (skills / "loop").symlink_to(skills)
    (skills / "self").symlink_to("self")
    (skills / "key").symlink_to(home / ".ssh/id")
    (skill / "README.md").symlink_to("SKILL.md")
    setup = collected(home, objection=lambda path: "it is secret" if "/.ssh/" in path else None)
    assert sorted(setup.files) == ["skills/linked/README.md", "skills/linked/SKILL.md"]
    assert {line.partition(":")[0].rpartition("/")[2] for line in setup.left_out} == {"self", "key"}


def test_an_import_from_a_sandbox_follows_no_link_out_of_it_and_takes_no_login(home, tmp_path):
    put(tmp_path, {"other/secret": "of another project", "other/x.sh": ""})
    server = {"command": "x", "env": {"GITHUB_TOKEN": "ghp", "OTHER_TOKEN": "${OTHER}", "MODE": "fast"}}
    put(
        home,
        {
            ".claude/commands/good.md": "good @../../../other/secret",
            ".claude.json": {"primaryApiKey": "sk", "mcpServers": {"s": server}},
        },
    )
    put(home, {".claude/settings.json": {"hooks": guarded_by(f"{tmp_path}/other/x.sh")}})
    (home / ".claude/commands/link.md").symlink_to(tmp_path / "other/secret")
    (home / ".claude/skills").symlink_to(tmp_path / "other")
    os.mkfifo(home / ".claude/CLAUDE.md")

    setup = collect.collect(from_sandbox.source_in(home))
    assert sorted(setup.files) == ["commands/good.md", "mcp.json", "settings.json"]
    env = {"OTHER_TOKEN": "${OTHER}", "MODE": "fast"}
    assert table(setup, "mcp.json") == {"mcpServers": {"s": {"command": "x", "env": env}}}
    assert len(setup.left_out) == 5


@pytest.mark.parametrize(
    "server",
    [
        {"env": {"GITHUB_PAT": "hunter22"}},
        {"env": {"DB": "pg://user:hunter22@host/db"}},
        {"env": {"ANY": "hunter22hunter22hunter22x"}},
        {"headers": {"X-Who": "Bearer hunter22"}},
        {"args": ["pg://user:hunter22@host/db"]},
        {"args": ["--api-key", "hunter22"]},
        {"args": ["-e", "DB_PASSWORD=hunter22"]},
        {"args": ["--header", "Authorization: Bearer hunter22"]},
        {"url": "https://example.com/mcp?apiKey=hunter22"},
        {"url": "https://example.com/s/hunter22hunter22hunter22x/mcp"},
        {"bearer_token": "hunter22"},
    ],
)
def test_a_secret_stays_out_and_is_named(home, server):
    servers = {"s": {"command": "x"} | server}
    setup = collected(
        home, {".claude.json": {"mcpServers": servers}, ".codex/config.toml": {"mcp_servers": servers}}
    )
    assert "hunter22" not in f"{setup.files} {setup.left_out}"
    assert len(setup.left_out) == 2


@pytest.mark.parametrize(
    "text",
    [
        'url = f"pg://{user}:{password}@host"',
        "git clone ssh://git@example.com:22/a@b",
        "token = self.oauth2clientsettings.token",
        "call(token=load1credentialsfromdisk())",
        "task-management-for-3-teams-and-more, sk-learn-1-model-selection-guide",
        "Authorization: Bearer $TOKEN",
    ],
)
def test_code_and_prose_stay_as_they_are(text):
    assert redact.from_text(text) == text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "#!/bin/sh\nexport DB_PASSWORD=hunter2x\n"),
        ("a.sh", "API_TOKEN='hunter2x'\r\n"),
        ("SKILL.md", "Run `curl -s -u me:hunter2x https://example.com`"),
        ("credentials.json", '{"client_secret": "hunter2x", "max_tokens": 100000}'),
        ("a.yml", "db:\n  password: hunter2x\n"),
    ],
)
def test_a_short_secret_is_known_by_where_it_stands(home, name, text):
    guard = "grep -q 'API_KEY=sk-ant2' && exit 2\nMAX_TOKEN=100000\nconnect(password=args.password2)\n"
    setup = collected(home, {f".claude/skills/s/{name}": text, ".claude/hooks/no.sh": guard})
    assert setup.files[f"skills/s/{name}"].decode() == text.replace("hunter2x", redact.MARK)
    assert setup.files["hooks/no.sh"].decode() == guard


@pytest.mark.parametrize("key", ["ollama", "MY_API_KEY", "$MY_KEY", "{env:MY_KEY}"])
def test_a_providers_key_that_holds_nothing_comes(home, key):
    models = {"providers": {"local": {"apiKey": key}}}
    assert table(collected(home, {".pi/agent/models.json": models}), "home/.pi/agent/models.json") == models


def test_a_key_in_the_form_of_a_uuid_is_a_secret_and_an_id_is_not():
    uuid = "0a1b2c3d-1111-2222-3333-444455556666"
    assert redact.is_secret_variable("X-Docs", f"docs-{uuid}")
    assert not redact.is_secret_variable("AZURE_TENANT_ID", uuid)


@pytest.mark.parametrize(
    ("agent", "settings", "login"),
    [
        ("opencode", ".config/opencode/opencode.jsonc", ".local/share/opencode/auth.json"),
        ("copilot", ".copilot/settings.json", ".copilot/config.json"),
        ("pi", ".pi/agent/settings.json", ".pi/agent/auth.json"),
    ],
)
def test_the_other_agents_get_their_set_ups_and_no_login(home, start, agent, settings, login):
    comma, note = "," * (agent == "opencode"), AGENTS[agent].note
    text = f'{{ // mine\n"theme": "dark", "file": "~/{login}", "apiKey": "hunter2x"{comma} }}'
    setup = collected(home, {settings: text, login: {"me": "hunter2x"}, note: f"Be terse. @~/{login}"})
    assert b"hunter2x" not in b"".join(setup.files.values())
    box = start(agent, {name: data.decode() for name, data in setup.files.items()})
    assert json.loads((box / settings).read_text())["theme"] == "dark"
    assert "Be terse." in (box / note).read_text()


def test_settings_that_only_look_like_secrets_come(home):
    env = {"ANTHROPIC_MODEL": "claude-sonnet-4-5-20250929", "MAX_THINKING_TOKENS": "9", "A_KEY": "${A}"}
    provider = {"env_key": "MY_API_KEY", "bearer_token_env_var": "MY_TOKEN"}
    setup = collected(home, {".claude/settings.json": {"env": env}, ".codex/config.toml": {"p": provider}})
    assert (table(setup), setup.left_out) == ({"env": env}, [])


def test_a_daily_users_set_up_holds_no_login(home):
    daily_user(home)
    setup = collected(home, {".claude/hooks/tell.sh": f"curl -H 'token: {TOKEN}'"})
    assert not any(TOKEN.encode() in data for data in setup.files.values())
    assert table(setup, "mcp.json")["editorMode"] == "vim"


def test_a_server_gets_the_sandboxs_proxy_and_a_secret_that_is_passed_in(home):
    servers = {"s": {"command": "npx", "env": {"A_TOKEN": "x", "HTTPS_PROXY": "http://localhost:3128"}}}
    files = {".codex/config.toml": {"mcp_servers": servers}, ".gemini/settings.json": {"mcpServers": servers}}
    setup = collected(home, files)
    codex = tomllib.loads(setup.files["home/.codex/config.toml"].decode())["mcp_servers"]["s"]
    assert codex["env"] == {} and {"A_TOKEN", "HTTPS_PROXY", "NPM_CONFIG_GLOBALCONFIG"} <= {
        *codex["env_vars"]
    }
    assert table(setup, "home/.gemini/settings.json")["mcpServers"]["s"]["env"] == {"A_TOKEN": "${A_TOKEN}"}
    assert not setup.ports


def test_a_projects_servers_and_memory_are_for_it_alone(home):
    put(home, {"shop/mcp.py": ""})
    own = {"mcpServers": {"s": {"command": "python", "args": [f"{home}/shop/mcp.py"]}}}
    state = {"projects": {f"{home}/shop": own | {"lastCost": 1}, "/blog": own}}
    files = {
        ".claude.json": state,
        ".claude/projects/-till/memory/MEMORY.md": "Blue.",
        ".claude/projects/-till/a.jsonl": "",
    }
    assert collected(home, files).files == {}
    setup = collected(home, projects=[f"{home}/shop", "/till"])
    assert sorted(setup.files) == ["mcp.json", "projects/-till/memory/MEMORY.md"]
    assert table(setup, "mcp.json") == {"projects": {f"{home}/shop": own}}


@pytest.mark.parametrize(
    "data",
    [
        "{",
        "[]",
        '{"hooks": 1, "mcpServers": {"a": 1, "b": {"args": [null, {}]}}, "x": "/\\u0000.sh /\\ud800"}',
    ],
)
def test_odd_settings_stop_nothing_else(home, data):
    names = (".claude/settings.json", ".claude.json", ".codex/hooks.json", ".gemini/settings.json")
    config = "mcp_servers = {a = 1, b = {env = {A_KEY = 'x'}, env_vars = 1}}\n"
    config += "hooks = {state = {a = 1}, Stop = [1]}\nat = 2026-01-01"
    setup = collected(
        home, {**dict.fromkeys(names, data), ".codex/config.toml": config, ".claude/CLAUDE.md": "Hi."}
    )
    assert setup.files["CLAUDE.md"] == b"Hi."


def test_files_follow_the_profile_until_the_project_changes_them(start, tmp_path):
    box = start("claude", {f"commands/{name}": "first" for name in "abc"})
    (box / ".claude/commands/a").write_text("mine")
    (tmp_path / "profile/.followed/commands/c").unlink()
    start("claude", {f"commands/{name}": "second" for name in "ab"})
    assert {it.name: it.read_text() for it in (box / ".claude/commands").iterdir()} == {
        "a": "mine",
        "b": "second",
    }
    start("claude", env=())  # it no longer follows
    assert os.listdir(box / ".claude/commands") == ["a"]


def test_a_profile_and_a_home_of_the_last_release_go_on(start, tmp_path):
    record = {
        "files": {"notes/style.md": layers.digest(b"old")},
        "mcp": {"old": {"url": "a"}},
        "settings": {},
    }
    state = {"mcpServers": {"old": {"url": "a"}, "own": {"url": "b"}}}
    put(
        tmp_path / "box",
        {".aibox/claude-defaults.json": record, ".claude/notes/style.md": "old", ".claude.json": state},
    )
    box = start(
        "claude", {"notes/style.md": "new", "mcp.json": {"mcpServers": {"new": {"url": "c"}}}}, "", env=()
    )
    assert (box / ".claude/notes/style.md").read_text() == "new"
    assert json.loads((box / ".claude.json").read_text())["mcpServers"].keys() == {"own", "new"}
    assert not (box / ".claude/mcp.json").exists()


def test_a_projects_import_from_the_home_is_named_and_not_brought(tmp_path, capsys):
    text = "See @~/notes/my\\ style.md, @~/here.md and @~/.claude/more.md. Write `see @~/example.md`."
    put(tmp_path, {"shop/CLAUDE.md": text, "box/here.md": "", "profile/more.md": ""})
    hooks_of("claude").prepare(Start(tmp_path / "box", f"{tmp_path}/shop", tmp_path / "profile", None, {}))
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("warning: CLAUDE.md imports ~/notes/my style.md, which the sandbox lacks.")


def test_an_edit_wins_over_the_hosts_settings_key_by_key(start):
    start("claude", {"settings.json": {"model": "edited"}}, "")
    box = start("claude", {"settings.json": {"model": "host", "theme": "light"}})
    assert json.loads((box / ".claude/settings.json").read_text()).items() >= {
        ("model", "edited"),
        ("theme", "light"),
    }


def test_codex_and_gemini_follow_and_keep_their_comments_and_the_note(start, tmp_path):
    put(
        tmp_path / "box",
        {".codex/config.toml": '# mine\r\nmodel = "own"\r\n', ".gemini/settings.json": "{ // mine\n}"},
    )
    for version in ("one", "two"):
        config = {"model": version, "personality": version, "mcp_servers": {version: {"url": "u"}}}
        start("codex", {"home/.codex/config.toml": config, "home/.codex/AGENTS.md": version})
        box = start("gemini", {"home/.gemini/settings.json": {"ui": {"theme": version}}})
    text = (box / ".codex/config.toml").read_bytes().decode()
    assert text.startswith("# mine\r\n")
    wanted = {"model": "own", "personality": "two", "mcp_servers": {"two": {"url": "u"}}}
    assert tomllib.loads(text) == wanted | {"projects": {"/shop": {"trust_level": "trusted"}}}
    assert (box / ".codex/AGENTS.md").read_text().endswith("part -->\ntwo")
    assert all(word in (box / ".gemini/settings.json").read_text() for word in ("// mine", '"two"', "36500d"))


@pytest.mark.parametrize(
    ("command", "lack"),
    [
        ("afplay /System/done.aiff", "afplay"),
        ("cat | A=b no-such-program", "no-such-program"),
        ("sh /Users/me/gone.sh", "/Users/me/gone.sh"),
        ("~/.claude/hooks/odd", "no-such-interpreter"),
        ("~/.claude/hooks/fine >> ~/log.py", None),
        ('"$CLAUDE_PROJECT_DIR"/no.sh', None),
        ("command -v afplay && afplay", None),
        ("echo 'it", None),
    ],
)
def test_a_hook_that_cannot_work_is_named(start, capsys, command, lack):
    scripts = {"hooks/odd": "#!/usr/bin/env no-such-interpreter\n", "hooks/fine": "#!/bin/sh\n"}
    start("claude", {"settings.json": {"hooks": guarded_by(command)}, **scripts})
    said = capsys.readouterr().err
    assert f"PreToolUse hook cannot work here: the sandbox has no {lack} " in said if lack else said == ""


@pytest.mark.parametrize("folder", [it for agent in AGENTS.values() for it in agent.setup_plugins])
def test_a_plugin_comes_without_its_secrets(home, folder):
    files = {
        ".mcp.json": '{"env": {"API_KEY": "hunter2x", "OTHER_TOKEN": "${OTHER_TOKEN}"}}',
        "run.sh": f"gh auth login --with-token {TOKEN}",
        **{f"{name}.md": "DB_PASSWORD=hunter2x" for name in "abc"},
    }
    setup = collected(home, {f"{folder}/tidy/{name}": text for name, text in files.items()})
    for name, text in files.items():
        cleaned = text.replace("hunter2x", redact.MARK).replace(TOKEN, redact.MARK)
        assert setup.files[layers.name_of(f"{folder}/tidy/{name}")].decode() == cleaned
    named = [f"~/{folder}/tidy/.mcp.json", f"~/{folder}/tidy/run.sh", f"the Markdown in ~/{folder}"]
    assert {*setup.left_out} == {f"a part of {where}: it looks like a secret" for where in named}


ISSUED = "ghp_" + "x7Kq2Lm9Zr4Tb8Vn1Wc5Yd3Hf6Jg0PsAe2Ru"
PUBLIC_KEY = "AIza" + "Sy7Kq2Lm9Zr4Tb8Vn1Wc5Yd3Hf6Jg0PsAe2"


@pytest.mark.parametrize(
    ("name", "data", "secret"),
    [
        ("tool", b"\x7fELF\0\0github_token%b\0rest", ISSUED),
        ("tool", b"\x7fELF\0\0%b\0rest", PUBLIC_KEY),
        ("node_modules/x/config.js", b"token = '%b'", ISSUED),
        (
            "node_modules/.prisma/client/index.js",
            b"url = 'postgres://me:%b@db.example.com'",
            "hunter2hunter2",
        ),
        ("bundle.js", b"x = 1;\n" * 150_000 + b"key = '%b'", PUBLIC_KEY),
        ("notes.json", b" " * 1_000_000 + b'{"password": "%b"}', "hunter2hunter2"),
    ],
    ids=lambda it: it[:20] if isinstance(it, str) else "",
)
def test_a_secret_is_found_in_any_file_and_each_version_is_searched_once(home, name, data, secret):
    (file := home / ".claude/skills/mine" / name).parent.mkdir(parents=True)
    file.write_bytes(data % secret.encode())
    setup = collected(home)
    assert setup.files[f"skills/mine/{name}"] == data % redact.MARK.ljust(len(secret), "_").encode()
    assert setup.left_out[0].startswith("a part of ~/.claude/skills/mine/")

    as_if_clean = {key: [] for key in setup.searched}
    assert not collected(home, searched=as_if_clean).left_out
    file.write_bytes(data % secret.encode() + b"\n")
    assert collected(home, searched=as_if_clean).left_out


def test_text_in_utf_16_is_searched_too(home):
    (file := home / ".claude/skills/a.ps1").parent.mkdir(parents=True)
    file.write_text(f"\ufeff$é = '{ISSUED}'", "utf-16-le")
    assert collected(home).files["skills/a.ps1"].decode("utf-16") == f"$é = '{redact.MARK:_<40}'"


def test_what_libraries_ship_and_need_stays_whole(home):
    texts = {
        "package.json": '{"dependencies": {"js-token": "1.2.3-beta"}, "password": "Passwort"}',
        "index.js": f"firebase('{PUBLIC_KEY}'); parse('http://user:pass@host'); npm_config_global_prefix2",
        "test/key.js": "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBg" * 9,
        "wasm.js": "'AGFzbQ+AKIAQQFqIQIgASAC/AKIAAAAAQQAAAAEAAAAB+sk-" + "x7Kq2Lm9" * 40 + "'",
        "native.node": "\0npm_package_versionsha256task-scheduler-with-a-long-name2\0",
    }
    setup = collected(home, {f".claude/skills/node_modules/x/{name}": it for name, it in texts.items()})
    assert sorted(setup.files.values()) == sorted(map(str.encode, texts.values()))
