"""`--copy run true`: on a tiny project, and twice on 50,000 files, which tar also pipes into a volume."""

import os
import time

from benchmarks.harness import Contender, command, compare, fill, fresh_machine
from tests.support.machine import docker
from tests.support.waiting import until

FILES = int(os.environ.get("BENCH_FILES", 50_000))
COPY = "aibox", "--copy", "run", "true"


def run():
    with fresh_machine() as machine:
        tiny = fill(machine.project("tiny"), 5)
        tiny.run("true")
        compare(
            "A tiny project",
            Contender(
                "`docker exec CONTAINER true`", command(tiny, "docker", "exec", tiny.container, "true")
            ),
            Contender("`aibox --copy run true`", command(tiny, *COPY), target=14),
            rounds=9,
        )
        _large(machine)


def _large(machine):
    big, volume = fill(machine.project("big"), FILES, dependencies=FILES * 0.6), f"{machine.namespace}-plain"
    pipe = f"tar c . | docker run --rm -i --log-driver=none -v {volume}:/v node:24-bookworm tar x -C /v"
    time.sleep(2)  # a folder that has only just changed is never reused

    def settle():
        """Deleting is timed on neither side. aibox does it in the background."""
        until(lambda: not machine.in_store("ls cache/work/trash 2>/dev/null || :"), seconds=600)

    def clear():
        docker("volume", "rm", "--force", volume)
        machine.in_store("rm -rf cache/work/spares")

    compare(
        f"{FILES:,} files",
        Contender("The first `aibox --copy run true`", command(big, *COPY), clear),
        Contender("The second", command(big, *COPY), settle, target=0.25),
        Contender("`tar \\| docker run -i tar x`", command(big, "sh", "-c", pipe), settle),
        rounds=3,
        warm_up=False,
    )
