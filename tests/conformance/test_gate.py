"""A program loads while its checkpoint is taken, and changes nothing until then."""

import re
import signal
from contextlib import suppress

import pytest

from aibox.core import processes
from aibox.host.locks import Lock
from tests.support.screen import Screen
from tests.support.waiting import until


def checkpointing(machine):
    """While this is held, no checkpoint is done."""
    [log] = machine.home.glob("**/checkpoints/*/log")
    return Lock(log.with_name("lock"))


def waits(command, word):
    """Whether that command of aibox's runs with this word. Sandboxes share this kernel."""
    for process in processes.table():
        with suppress(OSError):
            if re.search(f"{command} .*{word}", process.command_line()):
                return True
    return False


def test_a_program_waits_for_its_checkpoint_and_gets_its_own_input_and_variables(machine, shop):
    shop.run("true")
    line = f'touch made; cat; echo "$name $word" ${{AIBOX_GATE-}} # {machine.namespace}'
    with checkpointing(machine):
        program = shop.start("run", "-e", "name=a", "-e", "word=b", "sh", "-c", line)
        until(lambda: waits("aibox-enter", machine.namespace))
        assert not (shop.path / "made").exists()
    assert program.communicate("typed\n")[0] == "typed\na b\n"
    assert (shop.path / "made").exists()


@pytest.mark.usefixtures("agents")
@pytest.mark.mainly("docker")
def test_an_agent_loads_meanwhile_and_a_run_that_ends_there_leaves_nothing(machine, shop):
    shop.run("claude", "--version")
    prompt = f"RUN: touch {machine.namespace}"
    screen = Screen(shop)
    screen.type("aibox run true; echo warm $?")
    screen.expect("^warm 0")
    with checkpointing(machine):
        program = shop.start("--yolo", "-p", prompt)
        until(lambda: waits("agents.start", prompt))
        program.send_signal(signal.SIGKILL)
        program.communicate()
        until(lambda: not waits("agents.start", prompt))

        screen.type(f"aibox --yolo -p '{prompt}'")
        until(lambda: waits("agents.start", prompt))
        screen.expect("^Waiting for another aibox's checkpoint")
        screen.press("C-c")
        until(lambda: not waits("agents.start", prompt))
        screen.type("echo code $?")
        screen.expect("^code 130")
    screen.type("clear; aibox run claude --version; aibox run echo plain")
    screen.expect(r"\A[\d.]+ \(Claude Code\)\nplain\nhost\$")
    screen.close()
    assert not (shop.path / machine.namespace).exists()


def test_a_program_gets_the_size_that_its_window_took_meanwhile(machine, shop):
    screen = Screen(shop)
    screen.type("aibox run true; echo warm $?")
    screen.expect("^warm 0")
    with checkpointing(machine):
        screen.type(f"aibox run sh -c 'read word; stty size # {machine.namespace}'")
        until(lambda: waits("aibox-enter", machine.namespace))
        screen.resize(77, 33)
    screen.type("")
    screen.expect("^33 77")
    screen.close()
