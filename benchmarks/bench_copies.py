"""A copy of a project of 50,000 files, against piping it through tar into a volume."""

import itertools
import os
import random

from benchmarks.harness import Contender, command, compare, fresh_machine
from tests.support.machine import docker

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


def run():
    with fresh_machine() as machine:
        big, volume = machine.project("big"), f"{machine.namespace}-plain"
        fill(big)
        names = (f"new-{number}" for number in itertools.count())
        pipe = f"tar c . | docker run --rm -i --log-driver=none -v {volume}:/v node:24-bookworm tar x -C /v"
        tar, copy, new = compare(
            f"{FILES:,} files",
            Contender(
                "`tar \\| docker run -i tar x`",
                command(big, "sh", "-c", pipe),
                lambda: docker("volume", "rm", "--force", volume),
            ),
            Contender("`aibox --copy run true`", command(big, "aibox", "--copy", "run", "true")),
            Contender(
                "a new sandbox", lambda: command(machine.project(next(names)), "aibox", "run", "true")()
            ),
            rounds=5,
        )
        ratio = (copy - new) / tar
        verdict = "" if ratio <= TARGET else ", missed"
        print(f"\nThe copy, less one new sandbox: {ratio:.2f} times tar (target: {TARGET}{verdict})")
