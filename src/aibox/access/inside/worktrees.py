"""Stand-ins for the worktrees that a sandbox cannot see. The `git` wrapper calls this."""

import os
import subprocess
from pathlib import Path

from aibox.core import inside, mounts

# No host folder is behind these, so a stand-in there changes nothing on the host.
_PRIVATE_MOUNTS = ("/", "/tmp", "/var/tmp", inside.HOME)


def main(args: list[str]) -> int:
    """Exit with 1 if a worktree that may well exist is left with no stand-in."""
    common, points, safe = Path(args[0]), mounts.current(), True
    for link in common.glob("worktrees/*/gitdir"):
        place = Path(os.path.realpath(link.parent / os.fsdecode(link.read_bytes().rstrip(b"\r\n"))))
        if os.path.exists(place):
            continue
        mount = mounts.point_of(place, points)
        if str(mount) in (*_PRIVATE_MOUNTS, os.environ.get(inside.AROUND)):
            safe &= _make(place)
        elif mount != mounts.point_of(
            common, points
        ):  # beside the repository, what is missing was really deleted
            safe = False
    return 0 if safe else 1


def _make(place: Path) -> bool:
    """An empty `.git` is enough to keep the worktree registered, and too little to commit from."""
    for prefix in ([], ["sudo", "-n"]):
        try:
            subprocess.run(
                [*prefix, "install", "-D", "-m", "444", os.devnull, place], capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        return True
    return False
