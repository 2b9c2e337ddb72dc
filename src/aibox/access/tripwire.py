"""The tripwire: a companion that names the watched files which a run has changed.

The warm path comes this way, so all that happens here is a few `stat` calls. Only when one of them differs
from the record does watched_files.py look at contents.
"""

import marshal
import os
import sys

from aibox.host.launch_cache import Stamp, stamp
from aibox.runtimes.entry import Run


class Record:
    """What the watched files of one project were when aibox last looked."""

    def __init__(self, stamps: dict[str, Stamp], items: dict[str, str], noticed: dict[str, int]) -> None:
        self.stamps = stamps
        self.items = items  # each thing that would be run, with a digest of it
        self.noticed = noticed  # the items that a sandbox changed, and when

    @property
    def holds(self) -> bool:
        return all(stamp(path) == known for path, known in self.stamps.items())

    @classmethod
    def load(cls, folder: str) -> "Record | None":
        try:
            with open(f"{folder}/record", "rb") as file:
                return cls(**marshal.loads(file.read()))
        except (OSError, ValueError, EOFError, TypeError):
            return None


def runs(folder: str) -> list[str]:
    """The process ids of runs that are going on, or that were killed before they could look."""
    try:
        return [name for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


class Tripwire:
    """`folder` is the project's own in aibox's state."""

    def __init__(self, run: Run, folder: str) -> None:
        self._folder, self._project = folder, run.project

    def __enter__(self) -> None:
        record = Record.load(self._folder)
        # What changed while no run was open is the user's own doing.
        if record is None or not (record.holds or runs(self._folder)):
            from aibox.access import watched_files

            record = watched_files.renew(self._folder, self._project)
        self._before = record
        os.close(os.open(f"{self._folder}/{os.getpid()}", os.O_CREAT, 0o600))

    def __exit__(self, *_: object) -> None:
        try:
            if not self._before.holds:
                from aibox.access import watched_files

                if names := watched_files.notice(self._folder, self._project, self._before.items):
                    print(f"warning: {watched_files.describe(names)}", file=sys.stderr, flush=True)
            for pid in runs(self._folder):
                if int(pid) == os.getpid() or not _is_alive(int(pid)):
                    os.unlink(f"{self._folder}/{pid}")
        except OSError:
            return  # the terminal is gone, or another run cleared up: the program's exit code matters more


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
