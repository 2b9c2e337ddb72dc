"""The everyday commands, with ten sandboxes running. The project has 5,000 files and a workspace."""

from benchmarks import corpus
from benchmarks.harness import Contender, command, compare, fill, fresh_machine
from tests.support.machine import docker

CONVERSATIONS = 30


def run():
    with fresh_machine() as machine:
        shop = fill(machine.project("shop"), 5000)
        shop.aibox("--workspace", "fix", "shell", "echo work >made.txt")
        name = shop.aibox("--detach", "run", "cat").stdout.strip()
        ended = shop.aibox("--detach", "run", "true").stdout.strip()
        for number in range(8):
            machine.project(f"blog-{number}").run("true")
        corpus.write(machine.root / "corpus", CONVERSATIONS)
        corpus.put_in_store(machine, machine.root / "corpus")

        def aibox(*words, target=None, more=()):
            return Contender(
                f"`aibox {' '.join(words)}`", command(shop, "aibox", *words, *more), target=target
            )

        def end_helper():
            """As it does by itself, a minute or two after its last job."""
            docker("rm", "--force", *machine.containers("helper"))

        compare(
            "Ten sandboxes running",
            Contender(
                "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
            ),
            aibox("status", target=4),
            aibox("ps", target=4),
            aibox("work", "list", target=4),
            aibox("sessions", "list", target=4),
            aibox("peek", more=[name], target=2),
            aibox("send", more=[name, "hello"], target=2),
            aibox("wait", more=[ended]),
            aibox("--detach", "run", "true"),
            Contender("`aibox ps`, with no helper running", command(shop, "aibox", "ps"), end_helper),
            rounds=7,
        )
