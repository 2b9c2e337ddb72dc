"""A copy of a project of 50,000 files, against piping it through tar into a volume."""

import itertools
import os
import random

from benchmarks.harness import Contender, command, compare, fresh_machine
from tests.support.machine import docker
from tests.support.waiting import until

FILES = int(os.environ.get("BENCH_FILES", 50_000))
TARGET = 1.5


def fill(project):
    """Two fifths are sources in git, and the rest dependencies. Sizes are like those of real code."""
    chance = random.Random(0)
    for number in range(FILES):
        top = "src" if number < FILES * 0.4 else "node_modules"
        path = project.path / top / f"p{number // 500}" / f"d{number // 20}" / f"f{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chance.randbytes(int(chance.lognormvariate(6.5, 1.2))).hex())
    (project.path / ".gitignore").write_text("node_modules\n")
    commit = "git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qm first"
    command(project, "sh", "-ec", f"git init -q; git add -A; {commit}; git gc -q")()


def in_trash(machine):
    return machine.in_store("ls cache/work/trash 2>/dev/null || :")


def run():
    with fresh_machine() as machine:
        big, volume = machine.project("big"), f"{machine.namespace}-plain"
        fill(big)
        names = (f"new-{number}" for number in itertools.count())
        pipe = f"tar c . | docker run --rm -i --log-driver=none -v {volume}:/v node:24-bookworm tar x -C /v"

        def new_sandbox():
            command(machine.project(next(names)), "aibox", "run", "true")()

        def clear():
            """Deleting is timed on neither side. aibox does it in the background."""
            docker("volume", "rm", "--force", volume)
            until(lambda: not in_trash(machine), seconds=600)

        new_sandbox()
        tar, copy, new = compare(
            f"{FILES:,} files",
            Contender("`tar \\| docker run -i tar x`", command(big, "sh", "-c", pipe), clear),
            Contender("`aibox --copy run true`", command(big, "aibox", "--copy", "run", "true"), clear),
            Contender("a new sandbox", new_sandbox, clear),
            rounds=3,
            warm_up=False,
        )
        ratio = (copy - new) / tar
        verdict = "" if ratio <= TARGET else ", missed"
        print(f"\nThe copy, less one new sandbox: {ratio:.2f} times tar (target: {TARGET}{verdict})")
