"""Getting into a bubblewrap sandbox, against a bare start of its Python, and against sandbox-runtime."""

import sys

from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from benchmarks.peers import SandboxRuntime


def run():
    with fresh_machine("bwrap") as machine:
        shop, blog, large = (machine.project(name) for name in ("shop", "blog", "large"))
        for number in range(10_000):
            (folder := large.path / f"package-{number // 100}/module-{number // 10}").mkdir(
                parents=True, exist_ok=True
            )
            (folder / (f"{number}.js" if number % 1000 else ".env")).touch()
        machine.configure(f'[projects."{large.path}"]\nhide = [".env*"]\n')
        launch = ("aibox", "--runtime", "bwrap", "run", "true")
        baseline = Contender("`python -c pass`", command(shop, sys.executable, "-c", "pass"))
        compare(
            "A running bwrap sandbox",
            baseline,
            Contender("`aibox --runtime bwrap run true`", command(shop, *launch), target=4),
            Contender("with `hide`: 10 matches in 10,000 files", command(large, *launch)),
            rounds=60,
        )
        memory("An idle bwrap sandbox", shop.status["memory_bytes"], 20)
        compare(
            "A cold launch with bwrap",
            baseline,
            Contender("stopped", command(blog, *launch), lambda: blog.aibox("stop")),
            Contender("with `hide`, after a folder changed", command(large, *launch), large.path.touch),
            rounds=8,
        )
        _peer(machine, shop)


def _peer(machine, shop):
    srt, listed = SandboxRuntime(machine, None), machine.project("listed")
    apart = machine.project("apart")  # srt makes files in it, and a change would cost aibox a checkpoint
    machine.configure(f'[projects."{listed.path}"]\nnet = "allowlist"\n')
    compare(
        "Against sandbox-runtime",
        Contender("`srt true`", lambda: srt.enter(apart)),
        Contender("`aibox run true`", command(shop, "aibox", "run", "true"), target=0.3),
        Contender("under the allowlist", command(listed, "aibox", "run", "true"), target=0.3),
        rounds=20,
    )
