"""An agent that the config declares."""

import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import tomli_w

from tests.support.ssh import Ssh
from tests.support.waiting import until

PROGRAM = """#!/bin/sh
case $1 in
  login) echo "$2" >~/.mine/new && mv ~/.mine/new ~/.mine/token ;;
  whoami) cat ~/.mine/token ;;
  wait) exec sleep 600 ;;
  chat) echo starting; timeout --foreground 3 cat >/dev/null
    echo ready; read -r line; echo "got $line"; exec cat ;;
  *) echo "$MINE_MOOD: $*" ;;
esac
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


@pytest.mark.mainly("bwrap")
def test_it_installs_starts_takes_yolo_shares_its_login_and_is_listed(machine, shop, blog, registry):
    def declare(**record):
        machine.configure(tomli_w.dumps({"agents": {"mine": {"package": "npm:my-agent", **record}}}))

    machine.env.pop("npm_config_registry", None)
    (machine.home / ".npmrc").write_text(f"registry={registry}\n")
    declare(yolo=["--no-questions"], env={"MINE_MOOD": "calm"}, login_files=[".mine/token"])
    assert shop.aibox("mine", "hi", "--yolo").stdout == "calm: --no-questions hi\n"
    assert shop.shell("mine hi; sh -lc 'mine login secret'").stdout == "calm: hi\n"
    assert blog.run("mine", "whoami").stdout == "secret\n"

    if machine.runtime == "docker":
        machine.aibox("setup", "ssh")
        assert Ssh(machine)("shop.aibox", "mine over ssh").stdout == "calm: over ssh\n"

    program = shop.aibox("--detach", "run", "mine", "wait").stdout.strip()
    [live] = until(lambda: machine.json("status", "--watch")["agents"])
    assert (live["agent"], live["path"], live["program"]) == ("mine", str(shop.path), program)
    machine.aibox("stop", program)

    declare(yolo=["--changed"], login_files=[".mine/token"])
    assert shop.aibox("run", "mine", "--yolo", "hi").stdout == ": --changed hi\n"


@pytest.mark.mainly("bwrap")
def test_a_text_that_is_sent_as_it_starts_arrives(machine, shop, registry):
    machine.env.pop("npm_config_registry", None)
    (machine.home / ".npmrc").write_text(f"registry={registry}\n")
    machine.configure('[agents.mine]\npackage = "npm:my-agent"')
    program = shop.aibox("--detach", "mine", "chat").stdout.strip()
    machine.aibox("send", program, "first")
    machine.aibox("send", program, "second")
    until(lambda: "got " in machine.aibox("peek", program).stdout)
    assert "got first" in machine.aibox("peek", program).stdout


@pytest.mark.parametrize("runtime", ["docker"])  # bwrap takes the host's uv
def test_one_from_pypi_runs_at_the_version_that_the_config_names(machine, shop):
    for version, code, said in (("6.1", 0, "6.1\n"), ("6.0", 2, "")):  # the older one has no --version
        machine.configure(f'[agents.cow]\npackage = "pypi:cowsay=={version}"\nyolo = ["-t", "unasked"]')
        assert shop.aibox("cow", "--version", code=code).stdout == said
    assert "| unasked |" in shop.aibox("cow", "--yolo").stdout
