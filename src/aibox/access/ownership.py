"""Nothing that a sandbox leaves in the project stays setuid or root's."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.core.files import beneath
from aibox.runtimes.inside import disown
from aibox.runtimes.protocol import Live

_GATHER_S = 0.5  # root's files take a container to mend, and `sudo make` writes many
_CLOCK_SLACK_NS = 20_000_000


class Ownership:
    def __init__(self, roots: list[str], mounted: list[str]) -> None:
        """In those of the roots that are `mounted`, a service of this machine may write as root."""
        self.since_ns = 0  # older files are not the sandbox's
        self.pending: dict[str, set[str]] = {}  # by their root
        self._roots, self._due = roots, 0.0
        self._own = [root for root in roots if root not in mounted]

    def note(self, changed: Iterable[str]) -> None:
        for path in changed:
            with suppress(OSError):
                info = os.lstat(path)
                is_roots = info.st_uid == 0 != os.getuid() and beneath(path, self._own)
                if info.st_ctime_ns < self.since_ns - _CLOCK_SLACK_NS:
                    continue
                if is_roots or disown.is_privileged(path, info):
                    for root in [root for root in self._roots if beneath(path, [root])][:1]:
                        self._take(root, os.path.relpath(path, root), info)

    def mend(self, live: Live, *, now: bool) -> None:
        if now or time.monotonic() >= self._due:
            pending, self.pending = self.pending, {}
            for root, names in pending.items():
                live.disown(root, sorted(names))

    def _take(self, root: str, name: str, info: os.stat_result) -> None:
        if os.getuid() in (0, info.st_uid):
            with suppress(PermissionError):
                disown.mend(Path(root), name, None)
                return
        if not self.pending or (stat.S_ISREG(info.st_mode) and info.st_mode & disown.SET_ID):
            self._due = time.monotonic() + _GATHER_S * (not info.st_mode & disown.SET_ID)
        self.pending.setdefault(root, set()).add(name)
