"""A real pty host on a plain folder, in cases that are hard to cause from a terminal."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from aibox.core import processes
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree
from aibox.detached.inside import control, records
from aibox.detached.inside.emulator import Emulator
from aibox.detached.inside.messages import SIZE, Kind, pack, receive
from tests.support.machine import scratch_folder
from tests.support.waiting import until


@pytest.fixture
def home(monkeypatch):
    monkeypatch.setattr(control, "PTY_HOST", [sys.executable, "-m", "aibox.toolbox", "background.keeper"])
    monkeypatch.setenv("AIBOX_SANDBOX", "abc123")
    yield (folder := scratch_folder())
    for program in records.programs(folder):
        control.stop(program.id, folder)
    remove_tree(folder)


def start(home, line):
    name = control.start(["sh", "-c", line], "a tag", home)
    until(lambda: "ready" in control.screen(name, home))
    return name


def test_a_terminal_that_stalls_holds_nothing_up_and_then_catches_up(home):
    name = start(home, "echo ready; read -r _; seq 600000; printf '\\033[?2004h'; read -r _; exit 3")
    with control.connect(name, home) as viewer:
        viewer.sendall(pack(Kind.ATTACH, SIZE.pack(5, 20)) + pack(Kind.KEYS, b"\r"))
        until(lambda: "600000" in control.screen(name, home))

        terminal = Emulator(5, 20)
        while not terminal.modes.on(2004):
            terminal.feed(receive(viewer)[1])
        assert terminal.text() == "599997\n599998\n599999\n600000\n"

        viewer.sendall(pack(Kind.KEYS, b"\r"))
        while (message := receive(viewer))[0] == Kind.OUTPUT:
            terminal.feed(message[1])
        assert (message, terminal.modes.sequence()) == ((Kind.ENDED, b"\3"), "")


def test_texts_that_are_sent_at_once_arrive_whole_and_lines_go_as_a_paste(home):
    name = start(home, f"stty raw -echo; printf '\\033[?2004hready'; exec cat >{home}/typed")
    texts = ["no", "two\nlines" * 20_000]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda text: control.send(name, text, home), texts))
    expected = {texts[0].encode(), f"\x1b[200~{texts[1]}\x1b[201~".encode(), b""}
    until(lambda: set((home / "typed").read_bytes().split(b"\r")) == expected)


def test_a_program_with_no_line_editing_gets_all_of_a_text_or_none(home):
    name = start(home, f"echo ready; exec cat >{home}/typed")
    longest = "日" * 1365  # 4095 bytes, which is all that the kernel keeps of a line
    with pytest.raises(AiboxError, match="lines of up to 4095 bytes"):
        control.send(name, f"first\n{longest}x\nlast", home)
    control.send(name, text := "\n".join([longest, "short"] * 20 + [longest]), home)
    until(lambda: (home / "typed").read_bytes() == f"{text}\n".encode())


def test_enter_waits_until_a_slow_program_has_shown_the_text(home):
    slow = f"until [ -e {home}/go ]; do sleep 0.05; done; head -c 5 {home}/typed"
    name = start(
        home,
        f"stty raw -echo; touch {home}/typed; printf '\\033[?2004hready'; ({slow}) & exec cat >{home}/typed",
    )
    with ThreadPoolExecutor() as threads:
        sent = threads.submit(control.send, name, "hello", home)
        assert not wait([sent], timeout=0.6).done
        assert b"\r" not in (home / "typed").read_bytes()
        until((home / "typed").read_bytes)
        (home / "go").touch()
    until(lambda: (home / "typed").read_bytes() == b"hello\r")


def test_a_pty_host_that_is_killed_leaves_a_screen_and_takes_its_program_along(home):
    name = start(home, "echo ready $PPID $$; exec sleep 1000")
    _, pty_host, program = until(lambda: records.read(name, home).screen).split()
    os.kill(int(pty_host), signal.SIGKILL)
    until(lambda: not records.read(name, home).program.running)
    last = control.snapshot(name, home)
    assert (last.program.exit_code, last.program.tag, last.screen[:5]) == (137, "a tag", "ready")
    until(lambda: not any(each.pid == int(program) and each.memory_bytes for each in processes.table()))
