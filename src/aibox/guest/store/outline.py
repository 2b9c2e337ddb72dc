"""What a store, or an unpacked archive, holds: enough to tell a person what would be replaced."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

from aibox.core.files import open_beneath
from aibox.core.walk import walk
from aibox.guest.archive.omitted import omitted
from aibox.store import layout
from aibox.store.inside import swap


@dataclass
class Outline:
    files: int = 0
    disk_bytes: int = 0
    changed: int = 0  # the newest file's time, in seconds since 1970


def outlines(root: Path, version: int | None, only: str | None = None) -> dict[str, Outline]:
    """Each part that a backup would hold, or `only` that one."""
    leave_out = omitted(version)

    def skip(path: str) -> bool:
        return leave_out(path) or (only is not None and swap.part_of(path) not in (only, *swap.GROUPS))

    found = {part: Outline() for part in swap.parts(root) if only in (None, part) and not skip(part)}
    for entry in walk(root, skip):
        if outline := found.get(swap.part_of(entry.path)):
            info = entry.info
            if stat.S_ISDIR(info.st_mode):
                outline.disk_bytes += info.st_blocks * 512
            else:
                outline.files += 1
                outline.disk_bytes += info.st_blocks * 512 // (info.st_nlink or 1)
                outline.changed = max(outline.changed, int(info.st_mtime))
    return found


def projects_in(root: Path) -> dict[str, str]:
    """The path of each project, by its part. An old store can have anything in its `projects`."""
    found = {part: project_at(root, part) for part in swap.parts(root)}
    return {part: path for part, path in found.items() if path}


def project_at(root: Path, part: str) -> str | None:
    try:
        with open_beneath(root, f"{part}/{layout.PATH_FILE}") as file:
            path = os.fsdecode(file.read(65536))
    except OSError:
        return None
    return path if layout.project(path) == part else None
