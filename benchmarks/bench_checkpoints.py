"""Checkpoints, against `git status` and `cp -a`, and what they add to the warm path."""

import os
import shutil
import subprocess
import sys
import time

from benchmarks.harness import Contender, command, compare, fill, fresh_machine, memory

SIZES = [int(size) for size in os.environ.get("BENCH_FILES", "5000,50000").split(",")]

# What a launch does for a checkpoint, imports and all. It prints the time that took, and its peak memory.
TAKE = """
import sys, time
import aibox.launch.warm
start = time.perf_counter()
from aibox.checkpoints.companion import START, Timeline, take
with (timeline := Timeline(sys.argv[2])).lock:
    take(timeline, (sys.argv[1], ["."], [], []), "run", START)
taken = time.perf_counter() - start
import resource
print(taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def measure(machine, files):
    project = machine.project(f"files-{files}")
    kept, copy, peaks = machine.root / f"checkpoints-{files}", machine.root / "copy", []
    fill(project, files)

    def take():
        seconds, peak = subprocess.check_output([sys.executable, "-c", TAKE, project.path, kept]).split()
        peaks.append(int(peak))
        return float(seconds)

    def clear():
        for folder in (kept, copy):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()

    compare(
        f"The first checkpoint of {files:,} files",
        Contender("`cp -a`", command(project, "cp", "-a", ".", copy), clear),
        Contender("a checkpoint", take, clear, target=1.5, times_itself=True),
        rounds=3,
        warm_up=False,
    )
    memory("Its peak memory", max(peaks), 100)
    compare(
        f"{files:,} unchanged files",
        Contender("`git status`", command(project, "git", "--no-optional-locks", "status")),
        Contender("a checkpoint", take, target=2, times_itself=True),
    )

    run_true = command(project, "aibox", "run", "true")

    def warm_up(setting):
        machine.configure(setting)
        for _ in range(2):
            time.sleep(0.1)
            run_true()
        time.sleep(0.5)  # for the look in the background

    compare(
        f"`aibox run true` in {files:,} files",
        Contender("`checkpoints = false`", run_true, lambda: warm_up("checkpoints = false")),
        Contender("within a minute of a checkpoint", run_true, lambda: warm_up(""), target=1.1),
        rounds=9,
    )


def run():
    with fresh_machine() as machine:
        for files in SIZES:
            measure(machine, files)
