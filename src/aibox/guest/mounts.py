"""A sandbox's mounts, seen from inside. `os.path.ismount` misses one from the same disk."""

import os
from collections.abc import Container
from pathlib import Path


def points() -> dict[Path, bool]:
    """Each mount point, and whether it can be written."""
    found = {Path("/"): True}
    for fields in map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines()):
        point = os.fsdecode(fields[4].decode("unicode_escape").encode("latin-1"))
        found[Path(point)] = fields[5].startswith(b"rw")
    return found


def over(path: Path, among: Container[Path]) -> Path:
    """The innermost mount point that has this path, which need not exist."""
    return next(folder for folder in (path, *path.parents) if folder in among)
