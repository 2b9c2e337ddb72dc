"""Mounts and variables, in bubblewrap's words."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from aibox.core.masks import EMPTY_FOLDER
from aibox.core.plan import Mount

# As root, bubblewrap would keep every capability.
CONFINED = ("--cap-drop", "ALL", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
# Root owns the kernel's settings, and needs no capability to change them.
KERNEL = ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev")


def mounting(mounts: Iterable[Mount], store: Path, empty_file: Path) -> list[str]:
    """Outer mounts go first, and masks last, so that nothing uncovers what they hide."""
    options = []
    for mount in sorted(mounts, key=lambda mount: (mount.mode == "hidden", mount.target.count("/"))):
        if mount.mode != "hidden":
            source = str(store / mount.source) if mount.stored else mount.source
            options += ["--bind" if mount.mode == "rw" else "--ro-bind", source, mount.target]
        elif mount.source == EMPTY_FOLDER:
            options += ["--tmpfs", mount.target, "--remount-ro", mount.target]
        else:
            options += ["--ro-bind", os.fspath(empty_file), mount.target]
    return options


def setting(env: Mapping[str, str]) -> list[str]:
    return [word for name, value in env.items() for word in ("--setenv", name, value)]
