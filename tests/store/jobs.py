"""Jobs for test_jobs.py. Each runs in a process of its own, which imports this module."""

import os
import shutil
import subprocess
import sys
import time

from aibox.core.errors import NotFound


def echo(job) -> None:
    shutil.copyfileobj(job.input, job.output)


def refuse(job) -> None:
    raise NotFound("no such thing", "Pick another.")


def crash(job) -> None:
    raise KeyError("lost")


def die(job) -> None:
    print("last words", end="", file=sys.stderr, flush=True)
    os._exit(7)


def ask(job) -> list[bool]:
    subprocess.run(["cat"], check=True)  # the host's answers are not a child's input
    job.progress(1, 2)
    return [job.ask(word) for word in ("yes", "no")]


def endless(job) -> None:
    while True:
        job.progress(0)
        time.sleep(0.01)


def pid(job) -> int:
    return os.getpid()


def one_line(job) -> int:
    job.output.write(job.input.readline())
    return os.getpid()
