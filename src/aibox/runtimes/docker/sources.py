"""The mounts whose source is not simply the path that the plan names."""

import sys
from pathlib import Path

from aibox.core import inside
from aibox.core.plan import EMPTY_FOLDER, Mount

# No socket of macOS reaches the engine's virtual machine, which offers the user's agent here instead.
_FORWARDED_AGENT = "/run/host-services/ssh-auth.sock"


def is_forwarded(mount: Mount) -> bool:
    return mount.target == inside.SSH_AGENT and sys.platform == "darwin"


def substitute(mount: Mount, folder: Path) -> Mount:
    """`folder` is a host folder of aibox's own, for the empty file and folder that masks are made of."""
    if is_forwarded(mount):
        return Mount(_FORWARDED_AGENT, mount.target, "rw")  # it is root's, so aibox-start opens it up
    if mount.mode != "hidden":
        return mount
    folder.mkdir(parents=True, exist_ok=True)
    if mount.source == EMPTY_FOLDER:
        (empty := folder / "empty-folder").mkdir(exist_ok=True)
    else:
        (empty := folder / "empty-file").touch()
    return Mount(str(empty), mount.target, "ro")
