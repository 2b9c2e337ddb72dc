"""Mounts and variables, in bubblewrap's words."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from aibox.core.plan import EMPTY_FOLDER, Mount

# As root, bubblewrap would keep every capability.
CONFINED = ("--cap-drop", "ALL", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
# Root owns the kernel's settings, and needs no capability to change them.
PROC = ("--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys")
KERNEL = (*PROC, "--dev", "/dev")


def mounting(mounts: Sequence[Mount], store: Path, empty_file: Path) -> list[str]:
    """Outer mounts go first, and masks last, so that nothing uncovers what they hide."""
    shown = [mount.target for mount in mounts if mount.mode != "hidden"]
    # But for a mask that has the project or a toolchain in it, such as a home below /usr.
    holding = {str(folder) for target in shown for folder in PurePosixPath(target).parents}

    def turn(mount: Mount) -> tuple[bool, int]:
        return mount.mode == "hidden" and mount.target not in holding, mount.target.count("/")

    options, sealing = [], []
    for mount in sorted(mounts, key=turn):
        if mount.mode != "hidden":
            source = str(store / mount.source) if mount.stored else mount.source
            options += ["--bind" if mount.mode == "rw" else "--ro-bind", source, mount.target]
        elif mount.source == EMPTY_FOLDER:
            options += ["--tmpfs", mount.target]
            sealing += ["--remount-ro", mount.target]
        else:
            options += ["--ro-bind", str(empty_file), mount.target]
    return options + sealing


def setting(env: Mapping[str, str]) -> list[str]:
    return [word for name, value in env.items() for word in ("--setenv", name, value)]
