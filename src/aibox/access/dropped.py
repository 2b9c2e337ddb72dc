"""Hidden, read-only and private paths whose mount an engine in a virtual machine has lost.

Its kernel caches the host's names, and detaches a mount when it finds that one is out of date. That can be
after the watcher has covered a replaced file again. Some versions of Docker Desktop do it with no cause.
"""

import os
from collections.abc import Mapping

from aibox.access.setup import Setup
from aibox.core.plan import Mount
from aibox.host.file_identity import folder_identity
from aibox.runtimes.protocol import Live


class Dropped:
    def __init__(self, setup: Setup, live: Live) -> None:
        fixed = {*setup.scope.closed} - {mount.target for mount in setup.mounts}
        self._fixed = {path: folder_identity(path) for path in fixed if os.path.realpath(path) == path}
        self._live = live
        self._last: set[tuple[str, str]] = set()

    def look(self, covered: Mapping[Mount, str | None]) -> tuple[set[str], list[str]]:
        """The paths that lack their mount, and those of them that lacked it at the last look too.

        `covered` has the file that each live mount is over. A file that the host replaced is a new case.
        """
        over = {
            path: known for path, known in self._fixed.items() if known and known == folder_identity(path)
        }
        over |= {mount.target: known for mount, known in covered.items() if known and mount.mode == "ro"}
        bare = self._live.unmounted([*over]) if over and not self._live.shares_kernel() else []
        earlier, self._last = self._last, {(path, over[path]) for path in bare}
        return {*bare}, sorted(path for path, _ in earlier & self._last)
