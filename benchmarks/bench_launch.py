"""Getting into a sandbox, against `docker exec CONTAINER true`."""

import itertools

from benchmarks.harness import Contender, command, compare, fresh_machine, memory


def run():
    with fresh_machine() as machine:
        machine.configure('env = { NODE_ENV = "development" }\nmemory = "4g"\n')
        (machine.home / ".claude").mkdir()
        (machine.home / ".claude/CLAUDE.md").write_text("Answer briefly.\n")
        machine.aibox("profile", "import", "--yes")
        shop, blog = machine.project("shop"), machine.project("blog")
        shop.run("true")
        baseline = Contender(
            "`docker exec CONTAINER true`", command(shop, "docker", "exec", shop.container, "true")
        )
        compare(
            "A running sandbox",
            baseline,
            Contender("`aibox run true`", command(shop, "aibox", "run", "true"), target=1.3),
            Contender("`aibox --help`", command(shop, "aibox", "--help"), target=4),
            rounds=40,
        )
        memory("An idle sandbox", shop.status["memory_bytes"], 20)

        names = (f"new-{number}" for number in itertools.count())
        compare(
            "Starting one",
            baseline,
            Contender("stopped", command(blog, "aibox", "run", "true"), lambda: blog.aibox("stop"), target=8),
            Contender(
                "new", lambda: command(machine.project(next(names)), "aibox", "run", "true")(), target=14
            ),
            Contender("`aibox stop`", command(blog, "aibox", "stop")),
            rounds=8,
        )
        compare(
            "Ten running", baseline, Contender("`aibox status`", command(shop, "aibox", "status"), target=8)
        )
