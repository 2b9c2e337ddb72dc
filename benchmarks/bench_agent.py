"""What aibox adds to a whole task of an agent, against the same agent in a bare container."""

import os

from aibox.core import inside
from benchmarks.harness import Contender, command, compare, fill, fresh_machine
from tests.support.machine import docker

TARGET = 0.7


def run():
    with fresh_machine() as machine:
        machine.use_model(os.environ["LAB_MODEL"])
        machine.give_agents(["claude"])
        shop = fill(machine.project("shop"), 5000)
        shop.aibox("-p", "hi")

        # Its entrypoint never runs, so the agent has none of aibox's hooks.
        image = docker("inspect", "--format={{.Image}}", shop.container)
        bare = docker(
            "run", "-d", "--rm", f"--volumes-from={shop.container}", "--entrypoint=sleep", image, "999"
        )
        passed = [f"--env={name}" for name in machine.env if name.startswith(("ANTHROPIC", "CLAUDE"))]
        enter = "docker", "exec", "-i", "--env=HOME=/tmp", f"--workdir={shop.path}", *passed, bare
        try:
            one_exec, alone, with_aibox = compare(
                "A task of one turn",
                Contender("`docker exec CONTAINER true`", command(shop, *enter, "true")),
                Contender(
                    "`docker exec CONTAINER claude -p hi`",
                    command(shop, *enter, f"{inside.AGENTS}/claude/current/bin/claude", "-p", "hi"),
                ),
                Contender("`aibox -p hi`", command(shop, "aibox", "-p", "hi")),
                rounds=11,
            )
        finally:
            docker("rm", "--force", bare)
        added = (with_aibox - alone) / one_exec
        print(f"\naibox adds {added:.2f} execs (target: {TARGET}{', missed' * (added > TARGET)})")
