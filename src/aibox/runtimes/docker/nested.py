"""Check the mounts that `hide`, `read_only` and `private` put inside the project's.

Some versions of Docker Desktop drop such mounts without a word, which would uncover the real files.
"""

import os.path
import re
from collections.abc import Iterable
from contextlib import suppress

from aibox.core import plan
from aibox.core.errors import AiboxError, Gone
from aibox.core.plan import Mount
from aibox.runtimes import entry
from aibox.runtimes.docker.container import spelled
from aibox.runtimes.entry import Entrance


def require(entrance: Entrance, mounts: Iterable[Mount]) -> None:
    # One whose target is behind a link shows under another name.
    if not (wanted := [target for target in plan.covers(mounts) if os.path.realpath(target) == target]):
        return
    with suppress(Gone):  # then nothing runs in it anyway
        code, table, _ = entry.call(entrance, ["/bin/cat", "/proc/self/mountinfo"])
        present = set(map(_unescaped, re.findall(rb"^(?:[^ \n]+ ){4}([^ \n]+)", table, re.MULTILINE)))
        if code == 0 and (missing := [target for target in wanted if spelled(target) not in present]):
            raise AiboxError(
                f"the engine has dropped the mount that protects {missing[0]}",
                "Nothing was run. Try again after `aibox stop`. If it recurs, update Docker or use --copy.",
            )


def _unescaped(path: bytes) -> str:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), path).decode(errors="replace")
