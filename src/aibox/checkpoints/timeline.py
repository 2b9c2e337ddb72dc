"""The list of a project's checkpoints, and the runs that are open. On the warm path.

`log` has a line for each state of the folder that was saved, oldest first. `runs/` has a file for each run
whose end is not in the log yet. Its process keeps that file locked, so a killed run is known as one.
`untold/` has a file for each checkpoint before a loss that the user has not been told of, and `unsaved`
names the files that were lost with no checkpoint to bring them back.
"""

import os
import time

from aibox.host.locks import Lock
from aibox.host.terminal import tell

START, TURN, WAIT, END = "start", "turn", "wait", "end"
UNCOPIED = "uncopied"  # exists while a large file waits for the next start, which copies it

_SILENT_WAIT_S = 3


class Checkpoint:
    """One with no reason has the id 0, and users never see it. END says what a run left, WAIT a turn."""

    def __init__(self, id: int, time_ns: int, lost: int, tree: str, run: str, kind: str, reason: str) -> None:
        self.id, self.time_ns = id, time_ns
        self.lost = lost  # how much of its work went missing before the next one
        self.tree = tree
        self.run = run  # an agent that a run starts has the run's name, a slash, and a number
        self.kind, self.reason = kind, reason

    def ends(self, run: str) -> bool:
        return self.kind == END and self.run in (run, run.partition("/")[0])

    def line(self) -> str:
        return "\t".join(map(str, vars(self).values())) + "\n"


class Timeline:
    """Hold `lock` around every use."""

    def __init__(self, folder: str) -> None:
        self.folder, self.log = folder, f"{folder}/log"
        self.lock = Lock(f"{folder}/lock")

    def await_lock(self) -> Lock:
        """`lock`, for a command that has the terminal, and so can say why it takes long."""
        deadline = time.monotonic() + _SILENT_WAIT_S
        while not self.lock.acquire(wait=False):
            if time.monotonic() > deadline:
                tell("Waiting for another aibox's checkpoint. If you suspended that one, `fg` lets it go on.")
                break
            time.sleep(0.005)
        return self.lock

    def read(self) -> list[Checkpoint]:
        try:
            with open(self.log, encoding="utf-8", errors="replace", newline="\n") as log:
                rows = [line[:-1].split("\t") for line in log if line.endswith("\n")]
        except FileNotFoundError:
            return []
        # A full disk can cut a line short.
        whole = (row for row in rows if len(row) == 7 and "".join(row[:3]).isdigit())
        return [Checkpoint(int(row[0]), int(row[1]), int(row[2]), *row[3:]) for row in whole]

    def add(self, tree: str, run: str, kind: str, reason: str = "", time_ns: int = 0) -> Checkpoint:
        number = max((one.id for one in self.read()), default=0) + 1 if reason else 0
        added = Checkpoint(number, time_ns or time.time_ns(), 0, tree, run, kind, _plain(reason))
        with open(self.log, "a", encoding="utf-8") as log:
            log.write("\n" + added.line())
        return added

    def age_s(self) -> float:
        try:
            return abs(time.time() - os.stat(self.log).st_mtime)
        except FileNotFoundError:
            return float("inf")

    def is_older_than(self, path: str) -> bool:
        try:
            return os.stat(self.log).st_mtime_ns <= os.stat(path).st_mtime_ns
        except FileNotFoundError:
            return False

    def has_uncopied(self) -> bool:
        return os.access(f"{self.folder}/{UNCOPIED}", os.F_OK)

    def open_runs(self) -> "list[OpenRun]":
        return [OpenRun(self, name) for name in self._names("runs")]

    def untold(self) -> list[int]:
        return [int(name) for name in self._names("untold") if name.isdigit()]

    def mark_untold(self, id: int) -> None:
        os.makedirs(f"{self.folder}/untold", exist_ok=True)
        open(f"{self.folder}/untold/{id}", "w").close()

    def mark_told(self, ids: list[int]) -> None:
        for id in set(ids).intersection(self.untold()):
            os.unlink(f"{self.folder}/untold/{id}")

    def note_unsaved(self, paths: list[str]) -> None:
        if paths:
            with open(f"{self.folder}/unsaved", "ab") as file:
                file.write(b"".join(os.fsencode(f"{path}\0") for path in paths))

    def tell_unsaved(self) -> None:
        if not os.path.exists(name := f"{self.folder}/unsaved"):
            return
        from aibox.core.text import lines

        with open(name, "rb") as file:
            paths = sorted({*os.fsdecode(file.read()).split("\0")[:-1]})
        tell("\n".join(["warning: a run deleted or changed what was too large to save:", *lines(paths)]))
        os.unlink(name)

    def ending(self, program_id: str) -> Lock:
        """Held for a detached program, until its end is saved."""
        return Lock(f"{self.folder}/detached/{program_id}")

    def _names(self, subfolder: str) -> list[str]:
        try:
            return sorted(os.listdir(f"{self.folder}/{subfolder}"))
        except FileNotFoundError:
            return []


class OpenRun:
    """A run that began with no checkpoint of its own has its reason in its file, until it is in the log."""

    def __init__(self, timeline: Timeline, name: str = "") -> None:
        self.name = name or f"{time.time_ns()}-{os.getpid()}"
        self.began_ns = int(self.name.partition("-")[0])
        self.lock = Lock(f"{timeline.folder}/runs/{self.name}")

    def is_live(self) -> bool:
        probe = Lock(self.lock.path)
        free = probe.acquire(wait=False)
        probe.release()
        return not free

    def read(self) -> tuple[str, int]:
        """Its reason if it is not in the log yet, and when it ended if it could not wait to save that."""
        with open(self.lock.path, encoding="utf-8", errors="replace") as file:
            reason, _, ended = file.readline().partition("\t")
        return reason, int(ended or 0)

    def write(self, reason: str, ended_ns: int = 0) -> None:
        """Over the first line, since ext4 would flush a file that was emptied."""
        with open(self.lock.path, "r+", encoding="utf-8") as file:
            file.write(f"{_plain(reason)}\t{ended_ns}\n")

    def exists(self) -> bool:
        return os.path.exists(self.lock.path)

    def remove(self) -> None:
        os.unlink(self.lock.path)


def spans(checkpoints: list[Checkpoint]) -> dict[str, tuple[int, int]]:
    """The position of each run's first checkpoint, and of its end. An open one ends past the last."""
    found: dict[str, tuple[int, int]] = {}
    for at, one in enumerate(checkpoints):
        if one.kind != END:
            found[one.run] = found.get(one.run, (at,))[0], len(checkpoints)
            continue
        for run, (first, end) in found.items():
            if one.ends(run) and (end > at or one.run == run):  # an undo that is resumed ends twice
                found[run] = first, at
    return found


def waits(checkpoints: list[Checkpoint]) -> list[tuple[int, int]]:
    """The positions around each time that an agent said it waited for a prompt. As in `spans`."""
    found, waiting = [], dict[str, int]()
    for at, one in enumerate(checkpoints):
        if one.kind == WAIT:
            waiting[one.run] = at  # if it was waiting already, it has worked with no prompt
        else:
            over = [run for run in waiting if run == one.run or one.ends(run)]
            found += [(waiting.pop(run), at) for run in over]
    return found + [(first, len(checkpoints)) for first in waiting.values()]


def _plain(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text[:80])
