"""What the gateway and the closed networks cost, against a sandbox that has neither."""

import re

from benchmarks.harness import Contender, Shell, command, compare, fresh_machine, memory
from tests.network.outside import Site, authority, serving
from tests.support.internet import Names
from tests.support.machine import docker

PUBLIC = "203.0.113.30"
MODEL = "model.bench.test"
SANDBOXES = 10


def _first_byte(shell, requests):
    """Work that gives the seconds until the reply to the last of some requests on one connection."""
    curl = "curl -sf -H \"x-api-key: $ANTHROPIC_API_KEY\" -w '%{time_starttransfer} '"
    ask = shell.work(f"{curl} {f'-o /dev/null https://{MODEL}/stream ' * requests} && echo")
    return lambda: float(ask().split()[-1])


def run():
    Names({MODEL: PUBLIC})
    with fresh_machine() as machine:
        certificate, tls = authority(machine.root, MODEL)
        machine.env |= {"ANTHROPIC_BASE_URL": f"https://{MODEL}", "ANTHROPIC_API_KEY": "made-up-key"}
        usual, free, walled = map(machine.project, ("usual", "free", "walled"))
        machine.configure(
            f'ca_certs = ["{certificate}"]\n'
            f'[projects."{free.path}"]\nnet = "open"\ninject_keys = false\n'
            f'[projects."{walled.path}"]\nnet = "allowlist"\n'
        )
        with serving(Site(PUBLIC, machine.root, 443, tls)) as site:
            site.go_on.set()
            _requests(Shell(usual), Shell(free))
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


def _requests(usual, free):
    for requests, title in ((2, "on an open connection"), (1, "on a new connection")):
        direct, through = compare(
            f"A streamed reply's first byte, {title}",
            Contender("direct", _first_byte(free, requests), times_itself=True),
            Contender("through the gateway", _first_byte(usual, requests), times_itself=True),
            rounds=40,
        )
        verdict = "" if through - direct <= 5 else ", missed"
        print(f"\nThe gateway adds {through - direct:.1f} ms (target: at most 5{verdict})", flush=True)
    for shell in (usual, free):
        shell.close()


def _memory_bytes(containers):
    rows = docker("stats", "--no-stream", "--format={{.MemUsage}}", *containers) if containers else ""
    amounts = (re.match(r"([\d.]+)(\w)", row) for row in rows.splitlines())
    return sum(float(amount[1]) * 1024 ** "BKMG".index(amount[2].upper()) for amount in amounts)
