"""Backup and restore, against GNU tar and zstd in a container on the same volume."""

import os
import random
import re
import statistics
import subprocess
import time

from aibox.backup.inside.archive import inline
from aibox.backup.inside.tar import END
from aibox.store import layout
from benchmarks.harness import Contender, command, compare, fresh_machine, memory
from tests.support.machine import docker

FILES = 50_000
MEAN_SIZE = 20_000
# For each line of input, it prints the longest time between two of its commits since the last.
WRITER = """
import os, select, sqlite3, time
db = sqlite3.connect(os.path.expanduser("~/live.db"), isolation_level=None)
db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS t (x)")
longest, last = 0, time.monotonic()
while True:
    db.execute("INSERT INTO t VALUES (randomblob(100))")
    now = time.monotonic()
    longest, last = max(longest, now - last), now
    if select.select([0], [], [], 0.005)[0]:
        if not os.read(0, 1):
            break
        print(longest, flush=True)
        longest = 0
"""


def run():
    with fresh_machine() as machine:
        shop = machine.project("shop")
        shop.run("true")
        image = docker("inspect", "--format={{.Config.Image}}", shop.container)
        shop.aibox("rm", "--yes")
        volume, folder = f"{machine.namespace}-home", machine.home / "aibox-backups"
        mount = f"--mount=type=volume,source={volume},target=/store,volume-nocopy"
        shell = ["docker", "run", "--rm", "-i", "--log-driver=none", "--network=none", "--user=0", mount]
        shell += ["--workdir=/store", "--entrypoint=sh", image, "-c"]
        theirs = machine.home / "baseline.tar.zst"

        def pack():
            with theirs.open("wb") as file:
                subprocess.run([*shell, "tar -c --sparse . | zstd"], stdout=file, check=True)

        def unpack():
            with theirs.open("rb") as file:
                subprocess.run([*shell, "zstd -d | tar -x"], stdin=file, check=True)

        def empty():
            """With nothing to replace, a restore makes no safety backup."""
            machine.aibox("stop", "--all")  # the helper has the volume in use
            docker("volume", "rm", volume)
            os.sync()

        def restore():
            return ["restore", max(folder.iterdir()), "--yes"]

        fill([*shell, "tar -x"], layout.home(str(shop.path)), MEAN_SIZE)
        backing_up = command(shop, "aibox", "backup", "--keep=1")
        compare(
            "1 GB in 50,000 files",
            Contender("`tar \\| zstd`", pack, os.sync),
            Contender("`aibox backup`", backing_up, os.sync, target=1.25),
            rounds=3,
            warm_up=False,
        )
        compare(
            "And back",
            Contender("`zstd -d \\| tar -x`", unpack, empty),
            Contender("`aibox restore`", command(shop, "aibox", *restore()), empty, target=2),
            rounds=3,
            warm_up=False,
        )
        held(shop)
        for scale in (1, 10):
            if scale > 1:
                fill([*shell, "tar -x"], layout.home(str(shop.path)), MEAN_SIZE * scale)
            peaks(f"`aibox backup` of {scale} GB", shop, "backup", "--keep=1")
            empty()
            peaks(f"`aibox restore` of {scale} GB", shop, *restore())


def held(project):
    """The longest that a steady writer goes without a turn, with and without a backup beside it."""
    with project.start("run", "python3", "-c", WRITER) as writer:

        def longest_wait():
            print(file=writer.stdin, flush=True)
            return float(writer.stdout.readline())

        longest_wait()
        time.sleep(5)
        alone, waits = longest_wait(), []
        for _ in range(3):
            project.aibox("backup", "--keep=1")
            waits.append(longest_wait())
    wait = statistics.median(waits)
    print(
        f"\nA backup of that home holds its programs for {wait:.2f} s ({min(waits):.2f} to {max(waits):.2f}),"
    )
    print(
        f"against {alone:.2f} s with no backup (target: under 2{'' if wait < 2 else ', missed'})", flush=True
    )


def fill(unpacker, home, mean_size):
    """Files of made-up words, which compress to about a third, as code and transcripts do."""
    dice = random.Random(1)
    words = [dice.randbytes(dice.randint(1, 5)).hex() for _ in range(4000)]
    text = " ".join(dice.choices(words, k=5_000_000)).encode()
    with subprocess.Popen(unpacker, stdin=subprocess.PIPE) as process:
        for number in range(FILES):
            size = dice.randint(0, 2 * mean_size)
            start = dice.randrange(len(text) - size)
            name = f"{home}/{number // 1000}/{number // 25}/{number}.txt"
            process.stdin.write(inline(name, text[start : start + size], time.time_ns()))
        process.stdin.write(END)
    assert process.returncode == 0


def peaks(title, project, *args):
    """The most memory that aibox and its helper held. A container's own count would add the page cache."""
    process = project.start(*args)
    helpers = f"--filter=label=aibox.namespace={project.machine.namespace}"
    own = helper = 0
    while process.poll() is None:
        own = max(own, int(subprocess.getoutput(f"ps -o rss= -p {process.pid}") or 0))
        for name in docker("ps", "--quiet", helpers).split():
            status = docker("exec", name, "sh", "-c", "cat /proc/[0-9]*/status", check=False)
            helper = max([helper, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        time.sleep(0.3)
    assert process.returncode == 0, process.stderr.read()
    memory(title, own * 1024, 150)
    memory("Its helper", helper * 1024, 150)
