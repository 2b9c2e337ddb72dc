"""`image`: sandboxes in images that were not made for aibox."""

import os
import pwd
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.conformance.test_background import detach, shows
from tests.ports.visiting import get
from tests.support.machine import docker
from tests.support.ssh import Ssh
from tests.support.waiting import until

# As Alpine: BusyBox, and no glibc, bash, git, Node or Python. The rest is what makes images awkward.
BARE = r"""
FROM caddy:2-alpine
RUN rm -rf /lib64 /lib/*-linux-gnu* /usr/lib/*-linux-gnu* /lib/ld-linux* /etc/ssl /etc/os-release \
 && echo 'app:x:1000:1000::/home/app:/bin/sh' >>/etc/passwd \
 && echo 'PATH=/usr/bin:/bin; for f in /etc/profile.d/*.sh; do . $f; done' >/etc/profile \
 && mkdir -p /home/app/bin && printf '#!/bin/sh\necho tool $GREETING\n' >/home/app/bin/tool \
 && printf 'disk:x:6:app\ntools:x:990:app\n' >>/etc/group && mkdir -m 775 /tools && chgrp 990 /tools \
 && chmod +x /home/app/bin/tool && chown -R 1000 /home/app && chmod 700 /home/app
ENV PATH=/home/app/bin:$PATH GREETING="it's \$5"
VOLUME /srv/data
HEALTHCHECK CMD false
STOPSIGNAL SIGWINCH
USER app
ENTRYPOINT ["false"]
"""
# With apt, and a Node that is no use to an agent.
DEBIAN = r"""
FROM node:24-bookworm
RUN rm /usr/bin/git /usr/bin/python3* /usr/local/bin/node \
 && printf '#!/bin/sh\necho v10\n' >/usr/local/bin/node && chmod +x /usr/local/bin/node
USER node
"""


def build(name, dockerfile, *options):
    docker("build", "--tag", tag := f"test-{name}:1", *options, "-", input=dockerfile)
    return tag


def test_an_image_with_only_busybox_has_agents_sudo_git_urls_and_ssh(machine, shop, agents):
    machine.configure(f'image = "{build("bare", BARE)}"')
    subprocess.run(["git", "init", "-q", shop.path], check=True)
    shop.claude("--yolo", "-p", "RUN: tool >made; sudo id -u >>made; command -v python3 apt-get >>made")
    assert (shop.path / "made").read_text() == "tool it's $5\n0\n"
    assert (shop.path / "made").stat().st_uid == os.getuid()

    line = """set -e; whoami; echo $LANG; bash -lc tool; codex --version | cut -c1-5
        touch /tools/cache; rm /tools/cache; id -G | grep -w 990 | grep -qvw 6
        git add made; git -c user.name=A -c user.email=a@b.test commit -qm first; git remote add far /far
        git config core.fsmonitor evil; echo kept | sudo tee /srv/data/file
        sudo -u app sh -c 'id -u; exit 7'"""
    said = shop.shell(line, env={"LANG": "de_DE.UTF-8"}, code=7)
    assert said.stdout.splitlines() == ["aibox", "C.UTF-8", "tool it's $5", "codex", "kept", "1000"]
    until(lambda: "/far" in (shop.path / ".git/config").read_text())
    assert "evil" not in (shop.path / ".git/config").read_text()

    server = "require('http').createServer((_, reply) => reply.end('hello')).listen(80, '127.0.0.1')"
    name = detach(shop, "run", "sh", "-c", 'echo "at $AIBOX_URL_BASE"; exec sudo node -e "$0"', server)
    base = shows(machine, name, r"^at (\S+)")[1]
    until(lambda: get(f"80.{base}") == (200, "hello"))
    assert "node" in shop.status["programs"]

    if os.getuid() in {user.pw_uid for user in pwd.getpwall()}:  # or else ssh itself does not start
        machine.aibox("setup", "ssh")
        assert Ssh(machine)("shop.aibox", "tool; sudo id -u").stdout == "tool it's $5\n0\n"

    shop.aibox("stop")
    assert docker("inspect", "--format={{.State.ExitCode}}", shop.container) != "137"
    assert "Saved 1 file" in shop.aibox("rm", "--yes").stderr
    assert "Linux" in (refused := shop.aibox("--kit=postgres", "run", "true", code=125).stderr)
    assert "the kit postgres: that takes apt" in refused


@pytest.mark.slow
def test_an_image_with_apt_takes_kits_and_authorities_and_keeps_its_packages(machine, shop, agents):
    authority = "/var/cache/aibox-lab/certificates/authority.pem"
    image = build("debian", DEBIAN)
    machine.configure(
        f'image = "{image}"\npackages = ["tree"]\nkits = ["postgres"]\nca_certs = ["{authority}"]'
    )
    shop.codex(
        "--yolo", "RUN: node >made; psql -Atc 'select 1' >>made; curl -s https://public.test/hello >>made"
    )
    assert (shop.path / "made").read_text().startswith("v10\n1\nhello")
    shop.shell("tree --version && sudo apt-get install -y bc sudo && /usr/bin/sudo -n true")

    build("debian", f"{DEBIAN}ENV NEWER=yes")
    assert shop.shell("echo $NEWER; echo 1+1 | bc").stdout == "yes\n2\n"

    machine.configure(f'image = "{build("bare", BARE)}"\nca_certs = ["{authority}"]')
    said = shop.shell("curl -s https://public.test/hello")
    assert said.stdout.startswith("hello")
    assert "has no apt, so the sandbox goes without what it had from there: bc sudo" in said.stderr
    machine.configure("")
    assert shop.shell("echo 1+1 | bc").stdout == "2\n"


class Registry(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = (403, "DENIED") if "/private/" in self.path else (404, "MANIFEST_UNKNOWN")
        body = b'{"errors": [{"code": "%s", "message": "%s"}]}' % (code.encode(), code.lower().encode())
        self.send_response(200 if self.path == "/v2/" else status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET


@pytest.mark.slow
def test_an_image_that_cannot_work_says_why_and_changes_nothing(machine, shop):
    def refusal(image):
        machine.configure(f'image = "{image}"')
        return shop.run("true", code=125).stderr

    shop.shell("touch /tmp/same")
    assert "has no /bin/sh" in refusal(build("distroless", "FROM scratch\nWORKDIR /app"))
    assert "made for linux/s390x" in refusal(
        build("far", "FROM scratch\nWORKDIR /app", "--platform=linux/s390x")
    )
    assert "has no sed" in refusal(build("thin", "FROM node:24-bookworm\nRUN rm /usr/bin/sed"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as registry:
        Thread(target=registry.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{registry.server_port}"
        assert "no such name or tag" in refusal(f"{address}/python:2.99")
        assert "docker login" in refusal(f"{address}/private/app")
        registry.shutdown()
    assert "cannot be reached" in refusal(f"{address}/python")
    machine.configure("")
    shop.shell("test -e /tmp/same")
