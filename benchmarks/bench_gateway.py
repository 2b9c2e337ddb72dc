"""Requests from a sandbox through its gateway, against the same from a sandbox with an open network."""

import os
from urllib.parse import urlsplit

from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from tests.network.outside import Site, serving
from tests.support.machine import docker

REQUESTS = 30


class Shell:
    """A shell that stays open in a sandbox, so that no launch is timed."""

    def __init__(self, project, *options):
        self._process = project.start(*options, "run", "sh")
        self.work("true")()

    def work(self, line):
        def run():
            self._process.stdin.write(f"{line} >/dev/null; echo $?\n")
            self._process.stdin.flush()
            assert self._process.stdout.readline() == "0\n"

        return run

    def close(self):
        self._process.communicate()


def run():
    here = urlsplit(os.environ["LAB_MODEL"]).hostname
    with fresh_machine() as machine, serving(Site(here, machine.root)) as site:
        url = f"http://{here}:{site.port}"
        machine.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up"}
        shop, blog = machine.project("shop"), machine.project("blog")
        machine.configure(f'[projects."{shop.path}"]\nnet = "allowlist"\ninject_keys = true\n')
        walled, free = Shell(shop), Shell(blog)

        small = f"curl -sf -H 'Connection: close' '{url}/[1-{REQUESTS}]/hello'"
        compare(
            f"{REQUESTS} small requests, each on a new connection",
            Contender("open network", free.work(small)),
            Contender("through the gateway", walled.work(small), target=3),
            Contender("tunnelled, as HTTPS is", walled.work(f"{small} --proxytunnel"), target=3),
            Contender("with a key added", walled.work(small.replace(f"'{url}", "$ANTHROPIC_BASE_URL'"))),
            rounds=9,
        )
        one = f"curl -sf {url}/hello"
        compare(
            "One small request, by a new curl",
            Contender("open network", free.work(one)),
            Contender("through the gateway", walled.work(one), target=3),
            rounds=30,
        )
        large = f"curl -sf {url}/megabytes/200"
        compare(
            "A 200 MB download",
            Contender("open network", free.work(large)),
            Contender("tunnelled", walled.work(f"{large} --proxytunnel"), target=3),
            Contender("as plain HTTP", walled.work(large)),
            rounds=9,
        )
        walled.close()
        free.close()

        (gateway,) = machine.containers("gateway")
        memory("An idle gateway, after all that", _memory_bytes(gateway), 40)
        compare(
            "A launch",
            Contender(
                "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
            ),
            Contender(
                "`aibox run true`, with the allowlist and a key",
                command(shop, "aibox", "run", "true"),
                target=1.3,
            ),
            rounds=20,
        )


def _memory_bytes(container):
    used = docker("stats", "--no-stream", "--format={{.MemUsage}}", container).split()[0]
    return float(used.removesuffix("MiB")) * 2**20
