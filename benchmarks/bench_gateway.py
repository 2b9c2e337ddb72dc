"""What the gateway and the closed networks cost, against a sandbox that has neither."""

import re

from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from tests.network.outside import Site, authority, serving
from tests.support.internet import Names
from tests.support.machine import docker

PUBLIC = "203.0.113.30"
MODEL, FILES = "model.bench.test", "files.bench.test"
SANDBOXES = 10


class Shell:
    """A shell that stays open in a sandbox, so that no launch is timed."""

    def __init__(self, project):
        self._process = project.start("run", "sh")
        self.work("echo")()

    def work(self, line):
        """The line must print one line, which the work returns."""

        def run():
            self._process.stdin.write(f"{line} || echo failed\n")
            self._process.stdin.flush()
            said = self._process.stdout.readline()
            assert "failed" not in said
            return said

        return run

    def first_byte(self, requests):
        """Work that gives the seconds until the reply to the last of some requests on one connection."""
        curl = "curl -sf -H \"x-api-key: $ANTHROPIC_API_KEY\" -w '%{time_starttransfer} '"
        ask = self.work(f"{curl} {f'-o /dev/null https://{MODEL}/stream ' * requests} && echo")
        return lambda: float(ask().split()[-1])

    def close(self):
        self._process.communicate()


def run():
    Names(dict.fromkeys((MODEL, FILES), PUBLIC))
    with fresh_machine() as machine:
        certificate, tls = authority(machine.root, MODEL, FILES)
        machine.env |= {"ANTHROPIC_BASE_URL": f"https://{MODEL}", "ANTHROPIC_API_KEY": "made-up-key"}
        usual, free, walled = map(machine.project, ("usual", "free", "walled"))
        machine.configure(
            f'ca_certs = ["{certificate}"]\n'
            f'[projects."{free.path}"]\nnet = "open"\ninject_keys = false\n'
            f'[projects."{walled.path}"]\nnet = "allowlist"\nallow_hosts = ["{FILES}"]\n'
        )
        with serving(Site(PUBLIC, machine.root, 443, tls)) as site:
            site.go_on.set()
            _requests(*map(Shell, (usual, free, walled)))
        compare(
            "A launch",
            Contender(
                "`docker exec CONTAINER true`", command(usual, "docker", "exec", usual.container, "true")
            ),
            Contender("`aibox run true`, with a key", command(usual, "aibox", "run", "true"), target=1.2),
            Contender("the same under the allowlist", command(walled, "aibox", "run", "true"), target=1.2),
            rounds=20,
        )
        machine.aibox("stop", "--all")
        for number in range(SANDBOXES):
            machine.project(f"idle-{number}").run("true")
        used = {
            role: _memory_bytes(machine.containers(role))
            for role in ("sandbox", "gateway", "router", "proxy")
        }
        memory("An idle gateway", used["gateway"], 40)
        memory(f"{SANDBOXES} idle sandboxes, with their gateway, router and proxy", sum(used.values()), 200)


def _requests(usual, free, walled):
    for requests, title in ((2, "on an open connection"), (1, "on a new connection")):
        direct, through = compare(
            f"A streamed reply's first byte, {title}",
            Contender("direct", free.first_byte(requests), times_itself=True),
            Contender("through the gateway", usual.first_byte(requests), times_itself=True),
            rounds=40,
        )
        verdict = "" if through - direct <= 5 else ", missed"
        print(f"\nThe gateway adds {through - direct:.1f} ms (target: at most 5{verdict})", flush=True)
    large = f"curl -sf -o /dev/null https://{FILES}/megabytes/200 && echo"
    compare(
        "200 MB from a host with no secret",
        Contender("open network", free.work(large)),
        Contender("the defaults", usual.work(large), target=1.2),
        Contender("under the allowlist", walled.work(large), target=3),
        rounds=9,
    )
    for shell in (usual, free, walled):
        shell.close()


def _memory_bytes(containers):
    rows = docker("stats", "--no-stream", "--format={{.MemUsage}}", *containers) if containers else ""
    amounts = (re.match(r"([\d.]+)(\w)", row) for row in rows.splitlines())
    return sum(float(amount[1]) * 1024 ** "BKMG".index(amount[2].upper()) for amount in amounts)
