"""Which programs have a file open for writing. If it were replaced, their next write would go nowhere."""

import os
import stat
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

FileId = tuple[int, int]  # device and inode


def file_id(info: os.stat_result) -> FileId:
    return info.st_dev, info.st_ino


def writers(files: Collection[FileId]) -> dict[FileId, str]:
    """A program for each of the files that has one, among the processes that this user may inspect."""
    if not files:
        return {}
    if sys.platform == "linux":
        return dict(_from_proc(files))
    listing = subprocess.run(["/usr/sbin/lsof", "-bnPw", "-F", "pcfaDi"], capture_output=True).stdout
    return {file: program for file, program in parse_lsof(os.fsdecode(listing)) if file in files}


def parse_lsof(listing: str) -> Iterator[tuple[FileId, str]]:
    """Each line is one field, named by its first letter. A file's inode is the last of its fields."""
    fields: dict[str, str] = {}
    for line in listing.split("\n"):
        key = line[:1]
        if key == "f":
            fields["a"] = fields["D"] = ""
        fields[key] = line[1:]
        if key == "i" and fields["a"] in ("w", "u") and fields["D"]:
            yield (int(fields["D"], 16), int(fields["i"])), f"{fields['c']} (pid {fields['p']})"


def _from_proc(files: Collection[FileId]) -> Iterator[tuple[FileId, str]]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            for number in os.listdir(f"/proc/{pid}/fd"):
                link = f"/proc/{pid}/fd/{number}"
                with suppress(OSError):
                    # The link's own mode is the one that the file was opened with.
                    if os.lstat(link).st_mode & stat.S_IWUSR and (file := file_id(os.stat(link))) in files:
                        name = os.fsdecode(Path(f"/proc/{pid}/comm").read_bytes().strip())
                        yield file, f"{name} (pid {pid})"
