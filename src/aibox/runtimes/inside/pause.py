"""Hold every program of a sandbox still, until stdin ends. usage: hold RUN_FOLDER [FIRST_PID]

It prints a line once they are held. Exit code 0 says that none of them ran from then on.

Signals work on every runtime, while a cgroup freezer is missing from bubblewrap and from many rootless
engines. A container may come from an older image, so it is given this file's text: import nothing of aibox.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_STOP_TIMEOUT_S = 1  # a process that takes longer is in a system call, and stops as it leaves it
_STOPPED = set("TtZX")
_IN_THE_KERNEL = "D"

# A process of its own lets the programs go, so that `kill -9` of this one cannot leave them frozen.
# Children go first, and so no shell finds its job stopped. New programs wait for `ready` in aibox-enter.
_RELEASE = """
trap '' HUP INT TERM PIPE
mv -fT ready held
echo
while read -r pid; do pids="$pid $pids"; done
kill -s CONT $pids
mv -fT held ready
"""


def main(args: list[str]) -> int:
    """Inside a sandbox it holds all that it sees. From outside, all that shares the first process's pids."""
    folder = os.open(args[0], os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)  # another backup's release would undo our hold
    with subprocess.Popen(
        ["/bin/sh", "-c", _RELEASE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd=args[0],
        env={"PATH": os.defpath},
        pass_fds=[folder],
        start_new_session=True,
    ) as releaser:
        assert releaser.stdin and releaser.stdout
        releaser.stdout.readline()
        first = int(args[1]) if args[1:] else None
        spared = {first or 1, os.getpid(), releaser.pid}
        held = _stop_all(lambda: _parents(first, spared), releaser.stdin.write)
        with suppress(BrokenPipeError):
            os.write(1, b"held\n")
        sys.stdin.buffer.read()
        return 0 if all(_states(pid) <= {*_STOPPED, _IN_THE_KERNEL} for pid in held) else 1


def _stop_all(parents: Callable[[], dict[int, int]], note: Callable[[bytes], object]) -> set[int]:
    """Parents first, for the same reason. What the user has stopped is left so."""
    held: set[int] = set()
    while left := {pid: parent for pid, parent in parents().items() if pid not in held}:
        while generation := [pid for pid, parent in left.items() if parent not in left]:
            for pid in generation:
                if not _states(pid) <= _STOPPED:
                    note(b"%d\n" % pid)
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGSTOP)
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            for pid in generation:
                while not _states(pid) <= _STOPPED and time.monotonic() < deadline:
                    time.sleep(0.001)
                held.add(pid)
                del left[pid]
    return held


def _parents(first: int | None, spared: set[int]) -> dict[int, int]:
    """The parent of each process in the sandbox."""
    everyone = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        if fields := _stat(f"/proc/{pid}"):
            everyone[pid] = int(fields[1])
    inside = set(everyone)
    if first:
        namespace = _namespace(first)
        inside = {pid for pid in everyone if namespace and _namespace(pid) == namespace}
        # A browser, for one, makes pid namespaces of its own.
        while nested := {pid for pid, parent in everyone.items() if parent in inside} - inside:
            inside |= nested
    return {pid: everyone[pid] for pid in inside - spared}


def _namespace(pid: int) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")
    return None


def _states(pid: int) -> set[str]:
    """Those of its threads. None if it has ended."""
    with suppress(OSError):
        threads = (_stat(f"/proc/{pid}/task/{thread}") for thread in os.listdir(f"/proc/{pid}/task"))
        return {fields[0].decode() for fields in threads if fields}
    return set()


def _stat(folder: str) -> list[bytes]:
    with suppress(OSError):
        return Path(folder, "stat").read_bytes().rpartition(b") ")[2].split()
    return []


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
