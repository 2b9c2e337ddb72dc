"""Short-lived processes that run jobs on the store."""

import os
import sys
from pathlib import Path

from aibox.core import inside
from aibox.core.plan import Mount
from aibox.runtimes.bwrap.base import Base
from aibox.store import layout
from aibox.store.client import Reach


def command(base: Base, reach: Reach) -> list[str]:
    """A job on the whole store needs no bubblewrap, so that a backup always works."""
    for folder in (base.store.parent, base.store):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if reach == Reach():
        guest = [sys.executable, "-I", "-m", "aibox.toolbox", "job", str(base.store)]
        return ["env", "-i", "-C", "/", f"PATH=/usr/local/bin:{os.defpath}", "LANG=C.UTF-8", *guest]
    if reach.slice == layout.AGENTS:
        base.provide_node()
    root = Path(base.store, reach.slice or "")
    root.mkdir(parents=True, exist_ok=True)
    mounts = [Mount(str(root), "/store", "rw")]
    return base.alone([inside.GUEST, "job", "/store"], mounts, base.path(mounts), online=reach.online)
