"""`scripts/run` from a fresh clone, with no engine, an empty home and no recent Node."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from aibox.runtimes.bwrap import base
from tests.support.machine import free_port

TOP = Path(__file__).parents[3]
# How this machine reaches its package registries, which a fresh one would have to be told too.
REGISTRIES = ("pip_", "npm_config_", "http_proxy", "https_proxy", "no_proxy", "ssl_cert", "node_extra_ca")


@pytest.fixture
def loopback_model():
    port = free_port()
    with subprocess.Popen([sys.executable, TOP / "tests/lab/model.py", "127.0.0.1", str(port)]) as model:
        yield f"http://127.0.0.1:{port}"
        model.terminate()


@pytest.mark.online
def test_one_command_gets_claude_to_write_a_file(machine, shop, loopback_model):
    clone = machine.root / "a fresh clone"
    shutil.copytree(TOP, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    old_node = machine.home / ".local/bin/node"
    old_node.parent.mkdir(parents=True)
    old_node.write_text("#!/bin/sh\necho v12.22.9\n")
    old_node.chmod(0o755)

    env = {name: value for name, value in os.environ.items() if name.lower().startswith(REGISTRIES)}
    env |= {"HOME": str(machine.home), "PATH": f"{old_node.parent}:{os.environ['PATH']}"}
    # `auto` would rightly take the engine of a machine that has one.
    env |= {name: machine.env[name] for name in ("AIBOX_NAMESPACE", "AIBOX_RUNTIME")}
    env |= {"ANTHROPIC_BASE_URL": loopback_model, "ANTHROPIC_AUTH_TOKEN": "made-up"}
    env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def run(*args, feed=""):
        argv = [clone / "scripts/run", *args]
        done = subprocess.run(argv, cwd=shop.path, env=env, input=feed, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    assert run("run", "cat", feed="kept for the program").stdout == "kept for the program"
    assert "done" in run("--yolo", "-p", "RUN: node --version > made.txt").stdout
    assert (shop.path / "made.txt").read_text() == f"v{base.PINNED_NODE}\n"
    assert run("run", "true").stderr == ""
