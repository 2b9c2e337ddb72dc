"""Getting into a bubblewrap sandbox, against a bare start of the Python that aibox runs on."""

import sys

from benchmarks.harness import Contender, command, compare, fresh_machine, memory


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
