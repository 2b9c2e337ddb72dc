"""The mount table of a Linux process."""

import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple


class Mounted(NamedTuple):
    file_system: bytes  # its type
    root: bytes  # the folder of that file system which shows at the mount point
    writable: bool
    device: bytes = b""


def current() -> dict[Path, Mounted]:
    """What this process sees, by mount point. A chroot's table can lack its own root."""
    return {Path("/"): Mounted(b"", b"/", True)} | parse(Path("/proc/self/mountinfo").read_bytes())


def parse(mountinfo: bytes) -> dict[Path, Mounted]:
    found = {}
    for fields in (line.split(b" ") for line in mountinfo.split(b"\n") if line):
        point = os.fsdecode(fields[4].decode("unicode_escape").encode("latin-1"))
        found[Path(point)] = Mounted(
            fields[fields.index(b"-", 6) + 1], fields[3], fields[5].startswith(b"rw"), fields[2]
        )
    return found


def point_of(path: Path, points: Container[Path]) -> Path:
    """The innermost mount point that holds a path, which need not exist."""
    return next(folder for folder in (path, *path.parents) if folder in points)
