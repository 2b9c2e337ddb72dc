"""Getting into a sandbox, against `docker exec CONTAINER true` and against the peers."""

import itertools
from functools import partial

from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from benchmarks.peers import DevContainer, Distrobox
from tests.support.machine import docker


def run():
    with fresh_machine() as machine:
        machine.configure('env = { NODE_ENV = "development" }\nmemory = "4g"\n')
        (machine.home / ".claude").mkdir()
        (machine.home / ".claude/CLAUDE.md").write_text("Answer briefly.\n")
        machine.aibox("profile", "import", "--yes")
        shop, blog = machine.project("shop"), machine.project("blog")
        shop.run("git", "init", "--quiet")
        image = docker("inspect", "--format={{.Image}}", shop.container)
        peers = [
            kind(machine, docker("inspect", "--format={{index .RepoTags 0}}", image))
            for kind in (DevContainer, Distrobox)
        ]
        for peer, project in itertools.product(peers, (shop, blog)):
            peer.make(project)

        baseline = Contender(
            "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
        )
        compare(
            "Enter a running sandbox",
            baseline,
            Contender("`aibox run true`", command(shop, "aibox", "run", "true"), target=1.3),
            *(Contender(peer.name, partial(peer.enter, shop)) for peer in peers),
            Contender("`aibox --help`", command(shop, "aibox", "--help"), target=4),
            rounds=30,
        )
        memory("An idle sandbox", shop.status["memory_bytes"], 20)

        compare(
            "Start a stopped one",
            baseline,
            Contender("`aibox run true`", command(blog, "aibox", "run", "true"), target=8),
            Contender("`aibox stop`", command(blog, "aibox", "stop")),
            *(Contender(peer.name, partial(peer.start, blog), partial(peer.stop, blog)) for peer in peers),
            rounds=7,
        )

        fresh = (machine.project(f"new-{number}") for number in itertools.count())
        compare(
            "Make a new one",
            baseline,
            Contender("`aibox run true`", lambda: command(next(fresh), "aibox", "run", "true")(), target=14),
            *(Contender(peer.name, lambda peer=peer: peer.make(next(fresh))) for peer in peers),
            rounds=5,
        )
