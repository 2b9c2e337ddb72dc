"""What a bubblewrap sandbox has of the host, and what it says that it cannot do."""

import os
import socket
import subprocess
from pathlib import Path

import pytest

from aibox.runtimes.bwrap import system
from tests.support.internet import AUTHORITY
from tests.support.machine import AIBOX
from tests.support.waiting import until


def tool(path, line):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


@pytest.mark.both_users
def test_the_system_is_read_only_and_no_capability_is_left(shop):
    status = dict(line.split(":\t") for line in shop.run("cat", "/proc/self/status").stdout.splitlines())
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapAmb", "SigBlk")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")

    places = "/usr /usr/bin /etc /.etc /.aibox/bin /.aibox/lib /.aibox/node /proc/sys/kernel/core_pattern"
    line = f"for place in {places}; do test -w $place && echo $place; done; cat /etc/shadow | wc -c"
    assert shop.run("sh", "-c", line).stdout == "0\n"


def test_toolchains_work_read_only_without_their_credentials(machine, shop, blog):
    cargo, node = machine.home / ".cargo", machine.home / ".nvm/versions/node/v24"
    tool(cargo / "bin/cargo", 'mkdir -p ~/.cargo/registry && echo "$1" >> ~/.cargo/registry/crates')
    tool(node / "bin/yarn", "echo yarn from $NVM_DIR")
    tool(blog.path / "bin/deploy", "true")
    tool(shop.path / "bin/build", "echo built")
    secrets = [cargo / "credentials.toml", node / "etc/npmrc", machine.home / ".nvm/.npmrc"]
    for path in secrets:
        path.parent.mkdir(exist_ok=True)
        path.write_text("planted")
    folders = (cargo, node, blog.path, shop.path)
    machine.env["PATH"] = ":".join([*(f"{folder}/bin" for folder in folders), machine.env["PATH"]])

    line = "cargo serde; yarn; build; command -v deploy; cat ~/.cargo/registry/crates"
    assert shop.run("bash", "-lc", line).stdout == f"yarn from {machine.home}/.nvm\nbuilt\nserde\n"
    assert blog.shell("cargo rand; cat ~/.cargo/registry/crates").stdout == "rand\n"
    assert not (cargo / "registry").exists()
    assert "Read-only" in shop.run("touch", cargo / "bin/cargo", code=1).stderr
    assert shop.run("cat", *secrets, code=1).stdout == ""


def test_runs_share_their_processes_and_tmp_and_nothing_of_the_callers(machine, shop):
    shop.shell("echo left > /tmp/note; setsid sleep 600 >/dev/null 2>&1 &")
    assert shop.shell("cat /tmp/note; pgrep -cx sleep").stdout == "left\n1\n"
    assert shop.status["programs"] == ["sleep"]

    folder = os.open(machine.home, os.O_RDONLY)
    try:
        listing = shop.run("sh", "-c", "ls -l /proc/$$/fd", pass_fds=[folder]).stdout
    finally:
        os.close(folder)
    assert str(machine.home) not in listing

    live = shop.start("-e", "KEY", "shell", "echo ready; exec cat", env={"KEY": machine.namespace[::-1]})
    assert live.stdout.readline() == "ready\n"
    lines = subprocess.run(["ps", "axww", "-o", "args"], capture_output=True, text=True).stdout
    assert machine.namespace[::-1] not in lines
    assert "network is still internet" in shop.aibox("--net", "none", "run", "true", code=125).stderr
    shop.aibox("stop")
    live.communicate()
    assert live.returncode == 143
    assert shop.shell("pgrep -cx sleep", code=1).stdout == "0\n"


def test_an_open_network_is_the_hosts_and_aibox_says_so(machine, shop):
    machine.configure('net = "open"')
    with socket.create_server(("127.0.0.1", 0)) as server:
        line = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert "localhost" in shop.run("bash", "-c", line).stderr
        assert shop.run("bash", "-c", line).stderr == ""
        assert "refused" in shop.aibox("--net", "none", "run", "bash", "-c", line, code=1).stderr
    [note] = shop.json("plan", "--net", "open")["notes"]
    assert all(word in note for word in ("network", "sudo", "memory", "CPU"))


def test_what_bwrap_cannot_do_is_refused_by_name(machine, shop):
    machine.configure('memory = "1g"\ncpus = 1\npackages = ["jq"]\nkits = ["python"]')
    said = shop.run("touch", "ran", code=125).stderr
    assert all(name in said for name in ("memory", "cpus", "packages", "python"))
    assert "cannot limit `memory`" in shop.aibox("config", "set", "memory", "2g").stderr
    assert "--context" in shop.aibox("--context", "far", "run", "true", code=125).stderr
    assert os.listdir(shop.path) == []


def test_the_authorities_that_a_variable_names_come_along_and_a_key_beside_them_does_not(machine, shop):
    certificate = Path(AUTHORITY).read_text()
    (bundle := machine.home / "company.pem").write_text(f"a private key\n{certificate}")
    show, named = "cat ${NODE_EXTRA_CA_CERTS:-/dev/null}", {"NODE_EXTRA_CA_CERTS": str(bundle)}
    assert certificate not in shop.shell(show).stdout
    trusted = shop.shell(show, env=named).stdout
    assert certificate in trusted and "private key" not in trusted
    assert shop.shell(show, env=named | {"AIBOX_INJECT_KEYS": "false"}).stdout == certificate


def test_nothing_runs_if_bubblewrap_is_missing_or_cannot_start(machine, shop):
    folder = machine.root / "bin"
    folder.mkdir()
    assert "install bubblewrap" in shop.run("touch", "ran", env={"PATH": str(folder)}, code=125).stderr

    tool(folder / "bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    broken = {"PATH": f"{folder}:{machine.env['PATH']}"}
    said = shop.run("touch", "ran", env=broken, code=125).stderr
    assert "bubblewrap cannot start" in said
    assert "uid map: Permission denied" in said
    assert "Fix:" in machine.aibox("doctor", env=broken, code=1).stdout
    assert os.listdir(shop.path) == []


def test_a_sandbox_that_was_stopped_under_a_suspended_job_starts_again(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    screen.type("aibox run cat & wait")
    screen.expect(r"Stopped[\s\S]*host\$")
    shop.aibox("stop")
    assert shop.run("echo", "again").stdout == "again\n"
    screen.type("fg; echo code $?")
    screen.expect(r"code 1\d\d")


def test_job_control_works_and_the_terminal_takes_no_typing(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    screen.type("aibox run sh -c 'echo ready; read word; echo got $word'")
    screen.expect("^ready")
    screen.press("C-z")
    screen.expect(r"Stopped[\s\S]*host\$")
    screen.type("fg")
    screen.expect(r"fg\n.*read word")
    screen.type("again")
    screen.expect(r"^got again\nhost\$")

    screen.type(
        "clear; aibox run sh -c 'echo ready; until [ -e go ]; do sleep 0.1; done; seq 50000; head -1'"
    )
    screen.expect("^ready")
    screen.press("C-z")
    screen.expect(r"Stopped[\s\S]*host\$")
    screen.type("bg; touch go")
    screen.expect("^50000")
    screen.type("fg")
    screen.expect(r"^aibox run")
    screen.press("C-c")
    screen.expect(r"host\$ *\n*\Z")
    screen.type("echo code $?")
    screen.expect(r"code 130\nhost\$")

    # A script that opens a shell in the sandbox gets the terminal back.
    screen.type(f"clear; sh -c '{AIBOX} run env PS1=in: bash --norc; echo back; read word; echo after $word'")
    screen.expect("^in:")
    screen.type("sh -c 'echo inner; exec sleep 600'")
    screen.expect("^inner")
    screen.press("C-z")
    screen.expect(r"Stopped[\s\S]*in:")
    screen.type("bg; disown; echo leaving; exit")
    screen.expect(r"^leaving[\s\S]*^back")
    screen.type("wards")
    screen.expect(r"after wards\nhost\$")
    assert shop.status["programs"] == []  # what stayed behind had the terminal open

    (shop.path / "push.py").write_text("import fcntl, termios\nfcntl.ioctl(0, termios.TIOCSTI, b'#')\n")
    screen.type(f"clear; aibox run {system.python()} push.py")
    screen.expect(r"Operation not permitted[\s\S]*host\$")


def test_a_redirected_file_can_be_used_only_as_it_was_given(machine, shop):
    (notes := machine.home / "notes").write_text("private\n")
    (listing := machine.home / "list").write_text("one\ntwo\n" + "three\n" * 100_000)
    (shop.path / "try").write_text(
        "read word; echo $word; dd if=/dev/stdout iflag=nonblock status=none of=/tmp/seen 2>/dev/null\n"
        "grep private /tmp/seen; : >/dev/stdin; : >/dev/stdout\n"
        "(until [ -e go ]; do sleep 0.05; done; echo late) &"
    )
    script = f"""
        exec <~/list
        {AIBOX} run sh try >>~/notes
        {AIBOX} run sh -c 'read word; echo $word; wc -l >&2' >~/log 2>&1
        {AIBOX} run cat <~/list >~/copy
        ! {AIBOX} run ls /dev/stdin/ <~
    """
    subprocess.run(["sh", "-ec", script], cwd=shop.path, env=machine.env, check=True, timeout=600)
    assert (machine.home / "log").read_text().endswith("two\n100000\n")
    assert (machine.home / "copy").read_text() == listing.read_text() != ""
    (shop.path / "go").touch()
    until(lambda: notes.read_text().endswith("late\n"), notes.read_text)
    assert notes.read_text().startswith("private\n") and notes.read_text().count("private") == 1


def test_a_pipeline_has_a_terminal_of_its_own_that_works_like_the_users(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    screen.type("aibox run sh -c 'echo ready; until [ -e go ]; do sleep 0.1; done; echo on; sleep 600' | cat")
    screen.expect("^ready")
    screen.press("C-z")
    screen.expect(r"Stopped[\s\S]*host\$")
    screen.type("touch go; fg; echo code $?")
    screen.expect("^on$")
    screen.press("C-c")
    screen.expect(r"host\$ *\n*\Z")

    prompt = "stty -echo </dev/tty; echo word? >/dev/tty; read word </dev/tty; echo ${#word}"
    screen.type(f"clear; echo got $(echo | aibox run sh -c '{prompt}')")
    screen.expect(r"^word\?")
    screen.type("hidden")
    screen.expect(r"\Aword\?\ngot 6")

    screen.type("clear; aibox run bash -c 'echo ready; until read -t 0; do sleep 0.1; done; rev' | cat")
    screen.expect(r"\Aready")
    screen.type("polled")
    screen.press("C-d")
    screen.expect(r"^dellop\nhost\$")
