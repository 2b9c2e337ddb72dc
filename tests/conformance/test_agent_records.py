"""An agent that has a record and no hooks, and that only the host knows of."""

import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.support.ssh import Ssh
from tests.support.waiting import until

PROGRAM = """#!/bin/sh
case $1 in
  login) echo "$2" >~/.mine/new && mv ~/.mine/new ~/.mine/token ;;
  whoami) cat ~/.mine/token ;;
  wait) exec sleep 600 ;;
  *) echo "$MINE_MOOD: $*" ;;
esac
"""
# Loaded by aibox on the host, and by no code in a sandbox or a helper.
SITECUSTOMIZE = """
from aibox.context import Context
from aibox.core.agent import Agent, builtin_agents

record = {{"name": "mine", "package": "npm:my-agent", **{!r}}}
Context.agents = {{**builtin_agents(), "mine": Agent.from_table(record)}}
"""


@pytest.fixture
def registry(tmp_path, model):
    """An npm registry with one package, at the address where sandboxes reach the scripted model."""
    host = urlsplit(model).hostname
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1" if host == "host.docker.internal" else host, 0), handler) as server:
        url = f"http://{host}:{server.server_port}"
        manifest = {"name": "my-agent", "version": "1.0.0", "bin": {"my-agent": "cli.sh"}}
        with tarfile.open(tmp_path / "package.tgz", "w:gz") as package:
            for name, text in (("package.json", json.dumps(manifest)), ("cli.sh", PROGRAM)):
                member = tarfile.TarInfo(f"package/{name}")
                member.size = len(text)
                package.addfile(member, io.BytesIO(text.encode()))
        versions = {"1.0.0": manifest | {"dist": {"tarball": f"{url}/package.tgz"}}}
        listing = {"name": "my-agent", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        (tmp_path / "my-agent").write_text(json.dumps(listing))
        threading.Thread(target=server.serve_forever).start()
        yield url
        server.shutdown()


def test_it_installs_starts_takes_yolo_shares_its_login_and_is_listed(machine, shop, blog, registry):
    def declare(**record):
        (machine.root / "sitecustomize.py").write_text(SITECUSTOMIZE.format(record))
        machine.configure(f"# {record}")  # so that the next launch makes a new plan

    machine.env |= {"PYTHONPATH": str(machine.root), "npm_config_registry": registry}
    declare(yolo=["--no-questions"], env={"MINE_MOOD": "calm"}, login_files=[".mine/token"])
    assert shop.aibox("--yolo", "run", "mine", "hi").stdout == "calm: --no-questions hi\n"
    assert shop.shell("mine hi; sh -lc 'mine login secret'").stdout == "calm: hi\n"
    assert blog.run("mine", "whoami").stdout == "secret\n"

    if machine.runtime == "docker":
        machine.aibox("setup", "ssh")
        [config] = machine.home.glob(f"**/{machine.namespace}/ssh/config")
        config.write_text(config.read_text().replace(" -E ", " "))  # which would ignore PYTHONPATH
        assert Ssh(machine)("shop.aibox", "mine over ssh").stdout == "calm: over ssh\n"

    program = shop.aibox("--detach", "run", "mine", "wait").stdout.strip()
    [live] = until(lambda: machine.json("status", "--watch")["agents"])
    assert (live["agent"], live["path"], live["program"]) == ("mine", str(shop.path), program)
    machine.aibox("stop", program)

    declare(yolo=["--changed"], login_files=[".mine/token"])
    assert shop.aibox("--yolo", "run", "mine", "hi").stdout == ": --changed hi\n"
