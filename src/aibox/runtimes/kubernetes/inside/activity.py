"""Jobs that read the pods' reports (report.py), so that one learns of them all. A sandbox wrote those."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aibox.core import presence
from aibox.core.files import remove_tree
from aibox.runtimes.kubernetes.inside.report import NOW, PACKAGES
from aibox.store.inside.job import Job

ALL_ACTIVITY = "/activity"  # in the helper, with a folder for each sandbox
_STALE_S = 86400
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+(:[a-z0-9]+)?")


@dataclass(frozen=True)
class Activity:
    programs: list[str]
    memory_bytes: int | None


def survey(_: Job, sandboxes: list[str]) -> dict[str, Activity]:
    found = {}
    for sandbox in sandboxes:
        record = presence.read_record(Path(ALL_ACTIVITY), f"{sandbox}/{NOW}")
        memory = int(presence.number(record.get("memory_bytes"), limit=2**50))
        found[sandbox] = Activity(_texts(record.get("programs")), memory or None)
    return found


def prepare(job: Job, sandbox: str, *request: Any) -> list[str]:
    """Prepare the store for a pod. Returns the packages that went with the last one, once."""
    from aibox.store.inside import projects

    projects.prepare(job, *request)
    _sweep()
    left = presence.read_record(Path(ALL_ACTIVITY), f"{sandbox}/{PACKAGES}").get("packages")
    with suppress(OSError):
        Path(ALL_ACTIVITY, sandbox, PACKAGES).unlink()
    return [name for name in _texts(left) if _PACKAGE.fullmatch(name)]


def _sweep() -> None:
    """A pod that runs keeps renewing its file."""
    for folder in Path(ALL_ACTIVITY).iterdir():
        with suppress(OSError):
            if (folder / NOW).lstat().st_mtime < time.time() - _STALE_S and not (folder / PACKAGES).exists():
                remove_tree(folder)


def _texts(value: object) -> list[str]:
    return [presence.text(one)[:100] for one in value[:500]] if isinstance(value, list) else []
