"""Time contenders in turn, so that whatever else the machine does hits them all alike."""

import random
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.machine import AIBOX, Machine, scratch_folder


@dataclass
class Contender:
    name: str
    work: Callable[[], object]
    before: Callable[[], object] = lambda: None  # not timed
    target: float | None = None  # the most that it may take, as a multiple of the baseline
    times_itself: bool = False  # its work returns the seconds that count


@contextmanager
def fresh_machine(runtime="docker"):
    machine = Machine(scratch_folder(), runtime)
    try:
        yield machine
    finally:
        machine.clean_up()


def command(project, *argv):
    """Work that runs a command in a project's folder. `aibox` is the installed one."""
    words = [AIBOX if word == "aibox" else str(word) for word in argv]
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return lambda: subprocess.run(words, cwd=project.path, env=project.machine.env, check=True, **quiet)


def fill(project, files, *, dependencies=0):
    """Make it a git project, with `dependencies` of its files ignored. Sizes are like those of real code."""
    chance = random.Random(0)
    for number in range(files):
        top = "src" if number >= dependencies else "node_modules"
        path = project.path / top / f"p{number // 500}" / f"d{number // 20}" / f"f{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(chance.randbytes(int(chance.lognormvariate(6.5, 1.2))).hex())
    (project.path / ".gitignore").write_text("node_modules\n")
    commit = "git -c gc.auto=0 -c user.name=a -c user.email=a@example.com commit -qm first"
    # git rereads the files that are as new as its index, until it has written that again.
    command(project, "sh", "-ec", f"git init -q; git add -A; {commit}; git gc -q; sleep 1; git status")()
    time.sleep(0.1)
    return project


class Shell:
    """A shell that stays open in a sandbox, so that no launch is timed."""

    def __init__(self, project):
        self._process = project.start("run", "sh")
        self.work("echo")()

    def work(self, line):
        """The line must print one line, which the work returns."""

        def run():
            self._process.stdin.write(f"{line} || echo failed\n")
            self._process.stdin.flush()
            said = self._process.stdout.readline()
            assert "failed" not in said
            return said

        return run

    def close(self):
        self._process.communicate()


def compare(title, baseline, *contenders, rounds=15, warm_up=True):
    """Print a Markdown table of medians, with the middle half of the rounds as their spread."""
    everyone = [baseline, *contenders]
    times = [[] for _ in everyone]
    for _ in range(rounds + warm_up):
        for contender, taken in zip(everyone, times, strict=True):
            contender.before()
            start = time.perf_counter()
            result = contender.work()
            taken.append((result if contender.times_itself else time.perf_counter() - start) * 1000)
    times = [taken[warm_up:] for taken in times]
    medians = [statistics.median(taken) for taken in times]

    print(f"\n| {title} | Median | Spread | Ratio | Target |\n|---|---|---|---|---|")
    for contender, taken, median in zip(everyone, times, medians, strict=True):
        low, _, high = statistics.quantiles(taken, method="inclusive") if rounds > 1 else taken * 3
        ratio, target = median / medians[0], contender.target
        verdict = "" if target is None else f"{target:g}{'' if ratio <= target else ', missed'}"
        digits = 1 if median < 20 else 0
        spread = f"{low:.{digits}f} to {high:.{digits}f}"
        print(
            f"| {contender.name} | {median:.{digits}f} ms | {spread} | {ratio:.2f} | {verdict} |", flush=True
        )
    return medians


def memory(title, used_bytes, target_mb):
    verdict = "" if used_bytes < target_mb * 1e6 else ", missed"
    print(f"\n{title}: {used_bytes / 1e6:.1f} MB (target: under {target_mb}{verdict})", flush=True)
