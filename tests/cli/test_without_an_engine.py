"""What aibox says when the engine is missing or wrong, and the commands that need none."""

import json
import os
import re
import socket
import socketserver
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from aibox.cli.commands import COMMANDS
from aibox.cli.main import application
from tests.support.machine import AIBOX


def test_a_stopped_engine_is_named(offline):
    shop = offline.project("shop")
    assert "not running" in shop.run("true", code=125).stderr
    assert "not running" in shop.aibox("status", code=1).stderr
    assert "not running" in shop.aibox("version").stdout
    assert "Fix: Start" in shop.aibox("doctor", code=1).stdout
    assert "not installed" in shop.run("true", env={"PATH": "/nowhere"}, code=125).stderr
    assert "no Docker context named 'nope'" in shop.run("--context", "nope", "true", code=125).stderr


TOO_NEW = {"message": "client version 1.45 is too new. Maximum supported API version is 1.43"}
PODMAN = {"Version": "5.4.2", "Components": [{"Name": "Podman Engine", "Version": "5.4.2"}]}


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([(400, TOO_NEW)] * 2, "needs 26 or later"),
        ([(200, PODMAN), (404, {})], "is Podman 5.4.2, whose Docker API lacks the volume subpaths"),
    ],
)
def test_an_engine_that_cannot_keep_projects_apart_is_refused(offline, answers, cause):
    class Unfit(BaseHTTPRequestHandler):
        def do_GET(self):
            status, reply = answers[not self.path.endswith("/version")]
            body = json.dumps(reply)
            self.wfile.write(f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())

    with socketserver.UnixStreamServer(offline.env["DOCKER_HOST"].removeprefix("unix://"), Unfit) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert cause in offline.project("shop").run("true", code=125).stderr
        finally:
            server.shutdown()


def test_a_suspended_engine_is_named_while_aibox_waits_for_it(offline):
    # As when its process is stopped, the kernel takes each connection, and nothing answers.
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(offline.env["DOCKER_HOST"].removeprefix("unix://"))
        engine.listen()
        waiting = [offline.project("shop").start(*command) for command in (["status"], ["run", "true"])]
        for process in waiting:
            assert any("engine.sock is not answering" in line for line in process.stderr)
    for process, code in zip(waiting, (1, 125), strict=True):
        assert (process.communicate()[0], process.returncode) == ("", code)


def test_dangerous_folders_are_refused_as_written_and_as_resolved(offline):
    (offline.home / "keys").mkdir()
    (offline.home / ".ssh").symlink_to("keys")
    (offline.home / "innocent").symlink_to(offline.home)
    for folder in ("/", ".", "..", ".ssh", "keys", "innocent"):
        assert "cannot be a project" in offline.aibox("-C", folder, "run", "true", code=125).stderr
    assert "does not exist" in offline.aibox("-C", "nowhere", "run", "true", code=2).stderr


def test_plan_shows_mounts_and_no_values(offline):
    shop = offline.project("shop")
    plan = shop.json("plan", "-e", "SECRET=hush")
    assert {"source": str(shop.path), "target": str(shop.path), "mode": "rw"} in plan["mounts"]
    assert "SECRET" in plan["variables"]
    assert "hush" not in json.dumps(plan) + shop.aibox("plan", "-e", "SECRET=hush").stdout
    assert os.listdir(shop.path) == []


def test_config_is_set_read_and_edited(offline):
    shop = offline.project("shop")
    shop.aibox("config", "set", "memory", "8g", "--project")
    assert shop.aibox("config", "get", "memory").stdout == "8g\n"
    assert f'[projects."{shop.path}"]' in shop.aibox("config").stdout
    assert "Did you mean memory?" in shop.aibox("config", "set", "memroy", "1g", code=2).stderr

    shop.aibox("config", "set", "packages", "htop", "tree")
    assert shop.aibox("config", "get", "packages").stdout == '["htop", "tree"]\n'

    assert 'lacks "htop".' in shop.aibox("config", "set", "packages", "tree", "jq").stderr
    assert 'lacks "tree".' in shop.aibox("config", "set", "--project", "packages", "jq").stderr
    assert "needs a terminal" in shop.aibox("config", "edit", code=1).stderr

    before = offline.config_file.read_text()
    offline.configure(f'pakages = ["a"]\n{before}')
    shop.aibox("config", "unset", "pakages")
    failed = shop.aibox(
        "config", "edit", env={"EDITOR": "echo 'cpus = 0' >", "TMPDIR": str(offline.root)}, code=1
    ).stderr
    assert "line 1: cpus" in failed and "Your edit is kept" in failed
    assert offline.config_file.read_text() == before
    shop.aibox("config", "edit", env={"EDITOR": "echo 'cpus = 2' >"})
    assert shop.aibox("config", "get", "cpus").stdout == "2\n"


@pytest.mark.parametrize("command", ["status", "ps", "work list", "sessions list", "run true"])
def test_settings_that_were_checked_once_cost_no_slow_import(offline, command):
    offline.configure('memory = "4g"\nfollow_setup = true\nenv = { A = "b" }')
    shop, traced = offline.project("shop"), {"PYTHONPROFILEIMPORTTIME": "1"}
    assert shop.aibox("config", "get", "memory").stdout == "4g\n"
    said = shop.aibox(*command.split(), env=traced, code=None).stderr
    assert "not running" in said and "aibox.context" in said
    assert not re.findall(r"\| +(pydantic|rich\.console|docker|requests|tomlkit)$", said, re.MULTILINE)


@pytest.mark.parametrize("module", ["gc", "aibox.launch.warm", "aibox.cli.main"])
def test_ctrl_c_during_any_import_gives_no_traceback(offline, tmp_path, module):
    press = f"event == 'import' and args[0] == '{module}' and os.kill(os.getpid(), 2)"
    (tmp_path / "sitecustomize.py").write_text(
        f"import os, sys; sys.addaudithook(lambda event, args: {press})"
    )
    done = offline.aibox("status", env={"PYTHONPATH": str(tmp_path)}, code=None)
    assert done.returncode in (130, -2) and not done.stderr


def test_a_mistyped_command_gets_the_nearest(offline):
    assert "Did you mean status?" in offline.aibox("stauts", code=2).stderr
    assert "aibox 'fix the bug'" in offline.aibox("--yolo", "fix", "the", "bug", code=2).stderr
    assert "--yolo does not go with `aibox status`" in offline.aibox("--yolo", "status", code=2).stderr
    assert "type /login" in offline.aibox("login", code=2).stderr
    assert "--purge" in offline.aibox("help", "rm").stdout
    assert all(f"\n  {name} " in offline.aibox("--help").stdout for name in ("run", "status", "help"))


@pytest.mark.parametrize("command", ["help", "--version", "config"])
def test_output_that_goes_nowhere_is_no_crash(offline, command):
    def stderr(redirection, **streams):
        line = f"{AIBOX} {command} {redirection}"
        return subprocess.run(line, shell=True, env=offline.env, stderr=subprocess.PIPE, **streams).stderr

    reader, writer = os.pipe()
    os.close(reader)
    assert stderr("", stdout=writer) == b""
    os.close(writer)
    assert stderr(">&- <&-") == b""


def test_the_shell_completes_commands(offline):
    asking = {"_AIBOX_COMPLETE": "complete_bash", "COMP_WORDS": "aibox sta", "COMP_CWORD": "1"}
    assert offline.aibox(env=asking).stdout.split() == ["status"]
    asking |= {"COMP_WORDS": "aibox run --yo", "COMP_CWORD": "2"}
    assert offline.aibox(env=asking).stdout.split() == ["--yolo"]
    asking |= {"COMP_WORDS": "aibox --kit p", "COMP_CWORD": "2"}
    assert sorted(offline.aibox(env=asking).stdout.split()) == ["postgres", "python"]
    asking |= {"COMP_WORDS": "aibox --workspace ", "COMP_CWORD": "2"}
    assert offline.aibox(env=asking).stdout.split() == []
    assert "_AIBOX_COMPLETE" in offline.aibox("--show-completion", "zsh").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        application([name])([name, "--help"], "aibox")
    text = capsys.readouterr().out
    assert text.startswith(f"Usage: aibox {name}")
    assert "<str>" not in text and "{" not in text
