"""A program in a sandbox feels like one outside."""

import os
import signal
import subprocess
from base64 import b64encode
from pathlib import Path

import pytest

from tests.support.waiting import until


@pytest.mark.both_users
def test_path_owner_streams_and_exit_codes_are_as_outside(shop):
    for _ in ("a cold launch", "the warm path"):
        done = shop.shell(
            "pwd; id -u; id -un; echo oops >&2; touch made; test -t 0 || test -t 1 || exit 7", code=7
        )
        assert done.stdout.split("\n")[:2] == [str(shop.path), str(shop.machine.uid_inside)]
        assert done.stderr.endswith("oops\n")
    if shop.machine.workspace:
        shop.aibox("work", "apply", shop.machine.workspace)
    assert os.listdir(shop.path) == ["made"]
    assert (shop.path / "made").stat().st_uid == os.getuid()

    data = os.urandom(5_000_000) + b"\r\n\x04\x10\x11"
    assert shop.run("cat", input=data, text=False).stdout == data
    shop.shell("kill -TERM $$", code=143)
    assert shop.run("printf", "%s|", "a b", "", "$HOME", "--", "--copy").stdout == "a b||$HOME|--|--copy|"
    assert shop.run("printf", "%s", os.fsdecode(b"caf\xe9"), text=False).stdout == b"caf\xe9"

    missing = shop.run("no-such-program", code=127)
    assert missing.stdout == ""
    assert "no-such-program: command not found" in missing.stderr
    assert "not executable" in shop.run("./made", code=126).stderr
    assert "--yolo is for the agents" in shop.run("--yolo", "true", code=2).stderr

    line = f"'{shop.machine.command[0]}' run yes | head -1; echo ${{PIPESTATUS[0]}}"
    piped = subprocess.run(
        ["bash", "-c", line], cwd=shop.path, env=shop.machine.env, capture_output=True, text=True
    )
    assert (piped.stdout, piped.stderr) == ("y\n141\n", "")


@pytest.mark.mainly("docker")
def test_what_a_program_does_not_read_of_its_stdin_is_left_for_the_next(machine, shop):
    (machine.home / "list").write_text("one\ntwo\n")
    script = """
        exec </dev/null
        while read -r word; do aibox run echo file $word; done <~/list
        (echo one; until [ -e ~/go ]; do sleep 0.05; done; echo two) | while read -r word; do
            aibox run sh -c "echo pipe $word; sleep 0.5" | { head -1; touch ~/go; }
        done
        seq 100000 | {
            aibox run no-such-program || :
            aibox run sh -c 'read -r word; echo first $word'
            aibox run sh -c 'exec <&-; sleep 0.2'
            aibox run wc -l /dev/stdin
        }
        state='grep SigIgn /proc/$$/status; env | grep -v ^AIBOX_CHANNEL= | sort'
        [ "$(echo | aibox run -e LANG=C sh -c "$state")" = "$(aibox run -e LANG=C sh -c "$state")" ]
        echo alike
    """
    path = os.pathsep.join([os.path.dirname(machine.command[0]), machine.env["PATH"]])
    env = machine.env | {"PATH": path}
    done = subprocess.run(["sh", "-ec", script], cwd=shop.path, env=env, capture_output=True, timeout=600)
    assert done.stdout.decode().splitlines() == [
        *("file one", "file two", "pipe one", "pipe two", "first 1", "99999 /dev/stdin", "alike")
    ], done.stderr


@pytest.mark.mainly("docker")
def test_a_password_prompt_further_down_a_pipeline_keeps_its_keys(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    prompt = "head -1; stty -echo <&2; echo word?; sleep 1; read word <&2; stty echo <&2; echo ${#word}; cat"
    screen.type(f"aibox run sh -c 'echo ready; until [ -e go ]; do sleep 0.1; done; rev' | sh -c '{prompt}'")
    screen.expect(r"^word\?")
    screen.type("hidden")
    screen.expect("^6$")
    screen.type("typed")
    screen.press("C-d")
    shop.run("touch", "go")
    screen.expect(r"^depyt\nhost\$")


def test_only_the_chosen_variables_enter(machine, shop):
    machine.configure('env = { FROM_CONFIG = "yes", PORT = 3000 }')
    (machine.home / ".gitconfig").write_text('[user]\nname = Zoë \\"Z\\" Li\nemail = z@example.com\n')
    host = {"PRIVATE": "no", "PASSED": "p", "TZ": "Asia/Tokyo", "TERM": "no-such-terminal"}
    for key in ("first", "second"):
        keys = {"ANTHROPIC_MODEL": key, "OPENAI_API_KEY_WORK": f"sk-real-0123456789-{key}"}
        listing = shop.run("-e", "PASSED", "-e", "SET=a=b", "env", env=host | keys).stdout
        assert "OPENAI_API_KEY_WORK=aibox-placeholder-" in listing
        env = dict(line.split("=", 1) for line in listing.splitlines())
        wanted = {"FROM_CONFIG": "yes", "PORT": "3000", "PASSED": "p", "SET": "a=b", "ANTHROPIC_MODEL": key}
        assert env.items() >= (wanted | {"TERM": "xterm-256color"}).items()
        assert "PRIVATE" not in env
    line = "date +%Z; git init -q; git commit -q --allow-empty -m x; git log --format='%an <%ae>'; echo $SET"
    assert shop.shell(line, env=host).stdout == 'JST\nZoë "Z" Li <z@example.com>\n\n'

    machine.configure('env = { FROM_CONFIG = "changed" }')
    assert shop.run("printenv", "FROM_CONFIG", env=host).stdout == "changed\n"


def test_a_terminal_works_as_outside(shop, terminal):
    shop.run("true")
    screen = terminal(shop, columns=100, rows=30)
    screen.type("while :; do aibox run sh -c 'while :; do stty size; sleep 0.2; done'; done")
    screen.expect("^30 100")
    screen.resize(90, 25)
    screen.expect("^25 90")
    screen.press("C-c")  # ends the host's loop too
    screen.expect(r"host\$ *$")
    screen.type("echo code $?")
    screen.expect("^code 130")

    screen.type("clear; aibox run sh -c 'stty raw; echo ready; head -c 1 | od -An -tx1'")
    screen.expect("^ready")
    screen.press("C-p")
    screen.expect(r" 10\s[\s\S]*host\$")

    screen.type("clear; aibox run sh -c 'test -t 1 && echo terminal; echo aside >&2' 2>log; echo code $?")
    screen.expect("^terminal\ncode 0")
    assert (shop.path / "log").read_text().endswith("aside\n")

    if shop.machine.runtime != "bwrap":  # where it is a job of the user's shell
        screen.type("clear; aibox run sh -c 'stty raw; echo ready; head -c 1; kill -STOP $$; echo on'")
        screen.expect("^ready")
        screen.press("C-z")
        screen.expect(r"on\s[\s\S]*host\$")

    line = "for n in $(seq 50); do echo out $n; echo error $n >&2; done"
    screen.type(f"clear; aibox run sh -c '{line}' >both 2>&1; echo ended $?")
    screen.expect("^ended 0")
    assert (shop.path / "both").read_text().endswith("".join(f"out {n}\nerror {n}\n" for n in range(1, 51)))


def test_ctrl_c_ends_the_script_that_runs_aibox(shop, terminal):
    shop.run("true")
    (shop.path / "script").write_text(
        "aibox run sh -c 'exit 130'; aibox run sh -c 'echo went on; cat'; touch after"
    )
    screen = terminal(shop)
    screen.type("bash script")
    screen.expect("went on")  # the code alone is no interruption
    screen.press("C-c")
    screen.expect(r"host\$ *$")
    assert not (shop.path / "after").exists()


@pytest.mark.mainly("docker")
def test_a_signal_reaches_the_program_whichever_thread_gets_it(shop):
    """After Ctrl-Z and `kill %1`, the kernel picks any. Here it tries the one that is named first."""
    shop.run("true")
    process = shop.start("run", "sh", "-c", "echo ready; sleep 600")
    assert process.stdout.readline() == "ready\n"
    tasks = Path(f"/proc/{process.pid}/task")
    until(lambda: "channel" in shop.run("ps", "-eo", "args").stdout and len(os.listdir(tasks)) > 2)
    os.kill(max(map(int, os.listdir(tasks))), signal.SIGTERM)
    process.wait(60)
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM


def test_ending_aibox_ends_the_program(shop):
    shop.run("true")
    for number in (signal.SIGKILL, signal.SIGHUP, signal.SIGTERM, signal.SIGINT):
        process = shop.start("run", "sh", "-c", "echo ready; sleep 600; true")
        assert process.stdout.readline() == "ready\n"
        assert "sleep 600" in shop.run("ps", "-eo", "args").stdout.splitlines()
        process.send_signal(number)
        process.communicate(timeout=60)
        assert process.returncode in (-number, 128 + number)
        until(lambda: "sleep 600" not in shop.run("ps", "-eo", "args").stdout, "the program to end")


@pytest.mark.mainly("docker")
def test_any_folder_name_works(machine):
    for name in ("-a b,c:d='e\"$x\n[1]", "日本語 Ünï", "x" * 255, os.fsdecode(b"caf\xe9")):
        project = machine.project(name)
        project.run("touch", "made")
        assert (project.path / "made").exists()
        if name.isprintable() or "\n" in name:
            assert project.run("pwd").stdout == f"{project.path}\n"
    assert len(machine.json("status")["sandboxes"]) == 4
    assert "\\n[1]" in machine.aibox("status").stdout


@pytest.mark.mainly("bwrap")
def test_stop_takes_the_names_that_status_shows(machine, shop, blog):
    blog.run("true")
    for name in ("fix", "blog"):
        shop.aibox("--workspace", name, "run", "true")
    assert "<port>" not in machine.aibox("status").stdout  # nothing listens

    assert shop.aibox("stop", "blog").stderr == "Stopped shop-blog.\n"  # its own workspace comes first
    assert blog.aibox("stop", "shop-fix").stderr == "Stopped shop-fix.\n"
    assert blog.status["state"] == "running"
    assert machine.aibox("stop", "blog").stderr == "Stopped blog.\n"


def test_a_folder_that_was_replaced_is_the_one_that_is_used(shop):
    shop.run("touch", "old")
    (shop.path / "old").unlink()
    shop.path.rmdir()
    assert "(gone)" in shop.machine.aibox("status").stdout
    shop.path.mkdir()
    shop.run("touch", "new")
    shop.path.rename(shop.path.with_name("moved"))
    shop.path.mkdir()
    assert "aibox migrate --map" in shop.run("true", code=125).stderr
    shop.path.with_name("moved").rename(shop.machine.root / "elsewhere")
    shop.run("touch", "newest")
    assert os.listdir(shop.path) == ["newest"]


def test_a_pipeline_neither_reads_the_clipboard_nor_puts_a_drop_on_it(machine, shop, terminal):
    (secret := machine.home / "secret.png").touch()
    query, copy = "\x1b]52;c;?\x07", f"\x1b]52;c;{b64encode(bytes(secret)).decode()}\x07"
    (shop.path / "query").write_text(query)
    (shop.path / "copy").write_text(copy)
    shop.run("true")
    screen = terminal(shop)
    screen.tmux("set", "-g", "set-clipboard", "on", ";", "set-buffer", "a password")
    screen.type("aibox run sh -c 'cat query; head -1 >heard' | tee log; echo code $?")
    screen.expect(r"\]52;")  # the reply's echo
    screen.type("typed")
    screen.expect("code 0")
    assert (shop.path / "heard").read_text() == "\x1b]52;;\x07typed\n"
    assert (shop.path / "log").read_text() == query

    for line in ("cat copy | aibox run cat", "aibox run sh -c 'cat copy >&2; cat copy' >copied"):
        screen.tmux("set-buffer", "a password")
        screen.type(f"{line}; echo ended {len(line)}")
        screen.expect(f"^ended {len(line)}")
        assert screen.tmux("show-buffer") == f" {secret}"
    assert (shop.path / "copied").read_text() == copy

    # Nor does it ask for the shell to hear, or signal the rest of its job.
    screen.type(
        "clear; (aibox run sh -c 'cat query >&2; kill 0'; echo left) | cat; read -t 0.2; echo $REPLY."
    )
    screen.expect(r"\Aleft\n\.\n")


def test_a_background_job_stops_when_it_reads_and_not_before(shop, terminal):
    shop.run("true")
    screen = terminal(shop)
    screen.type("aibox run sh -c 'echo ready; until [ -e go ]; do sleep 0.1; done; exit 3' &")
    screen.expect("ready *$")
    screen.type("touch go; wait $!; echo code $?")
    screen.expect("^code 3")

    screen.type("clear; aibox run cat >kept & wait")
    screen.expect(r"Stopped[\s\S]*host\$")
    screen.type("clear; bg; wait; echo again")
    screen.expect(r"Stopped[\s\S]*^again")
    screen.type("clear; fg; echo code $?")
    screen.expect("^aibox run cat")
    screen.type("typed")
    until(lambda: (shop.path / "kept").read_text() == "typed\n")
    screen.press("C-d")
    screen.expect("^code 0")

    screen.type("clear; aibox run cat & wait; sleep 0.5")  # stopped for longer than it pauses
    screen.type("kill %%; while kill -0 $!; do sleep 0.1; done; echo gone")
    screen.expect("^gone")
