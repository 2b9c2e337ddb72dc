"""Tell whether a process is alive from wherever its files can be seen.

A pid means nothing outside its sandbox, and is used again after a restart. So the process holds a `flock`,
which the kernel frees however it ends.
"""

import fcntl
import json
import os
from pathlib import Path
from typing import Any

from aibox.core.files import open_beneath

_MAX_RECORD_BYTES = 4_000_000


def hold(path: Path) -> int:
    """Count as alive until the returned file is closed. The path appears only once it is locked."""
    part = path.with_name(f".{path.name}.part")
    file = os.open(part, os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(file, fcntl.LOCK_EX)
    part.rename(path)
    return file


def is_held(root: Path, relative: str) -> bool:
    try:
        with open_beneath(root, relative) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def read_record(root: Path, relative: str) -> dict[str, Any]:
    """The JSON object in a file that a sandbox wrote, or an empty one. Its values may be anything."""
    try:
        with open_beneath(root, relative) as file:
            record = json.loads(file.read(_MAX_RECORD_BYTES))
    except (OSError, ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def text(value: object) -> str:
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def number(value: object, limit: int = 2**37) -> float:
    """A record's value if it is a number in range, else 0. The default limit keeps it a valid timestamp."""
    return value if isinstance(value, int | float) and 0 <= value < limit else 0
