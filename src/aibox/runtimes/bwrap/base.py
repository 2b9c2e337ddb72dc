"""What every sandbox and helper on this machine starts from, as bubblewrap's options."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core.files import beneath
from aibox.core.plan import Mount
from aibox.core.ui import Ui
from aibox.host import certificates
from aibox.runtimes import shipped
from aibox.runtimes.bwrap import bubblewrap, node, options, overlay, system


class Base:
    def __init__(self, folders: Folders, ui: Ui) -> None:
        self._folders, self._ui = folders, ui
        self.store = folders.data / "store"
        self.overlays = folders.cache / "overlays"
        # The folder above it is always mounted, so that a running sandbox has it as soon as it is fetched.
        self._node = folders.data / "node" / node.PINNED
        self._trusted = certificates.named_by_variables()

    @cached_property
    def system(self) -> system.System:
        return system.survey(self._folders.own)

    @cached_property
    def shell(self) -> str:
        """zsh, as in the image, where the host has it."""
        return next(filter(None, (shutil.which(name, path=os.defpath) for name in ("zsh", "bash", "sh"))))

    @cached_property
    def overlay(self) -> overlay.Overlay:
        trusted = {f"etc/aibox/{name}.pem": certificates.pem_of(path) for name, path in self._trusted.items()}
        return overlay.provide(self.overlays, self.shell, trusted)

    @cached_property
    def node_version(self) -> int:
        """Of the user's own Node, or 0. Asked inside, where a version manager's shim may lead nowhere."""
        env = {"PATH": ":".join(self.system.search_path(()))}
        argv = self.alone(["sh", "-c", "command -v npm >/dev/null && node --version"], [], env, online=False)
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return node.major(done.stdout)

    @property
    def inputs(self) -> tuple[str, ...]:
        code = [*shipped.files().values(), *Path(__file__).parent.glob("*.py")]
        return (*self.system.inputs, *overlay.INPUTS, *self._trusted.values(), *map(str, code))

    def provide_node(self) -> None:
        if not self._node.exists() and self.node_version < node.OLDEST:
            node.fetch(self._node, self._ui)

    def path(self, mounts: Sequence[Mount]) -> dict[str, str]:
        """The user's PATH as far as it shows. A fetched Node comes first, until they have a recent one."""
        folders = self.system.search_path(mounts)
        if not self._node.exists() or self.node_version < node.OLDEST:
            folders.insert(0, f"{node.INSIDE}/{node.PINNED}/bin")
        return dict.fromkeys(("PATH", "AIBOX_PATH"), ":".join(folders))

    def options(self, mounts: Sequence[Mount] = (), *, before: Iterable[str] = ()) -> list[str]:
        """The system, with `mounts` added. `before` makes room for them."""
        given = [mount.target for mount in mounts]
        # A toolchain in the project is the project's: writable, and no more to be trusted than the rest.
        kept = [
            mount
            for mount in self.system.mounts
            if mount.target not in given and (mount.mode == "hidden" or not beneath(mount.target, given))
        ]
        self._node.parent.mkdir(parents=True, exist_ok=True)
        return [
            *(word for name, target in self.system.links.items() for word in ("--symlink", target, name)),
            *self.overlay.mounting,
            *("--ro-bind", str(self._node.parent), node.INSIDE),
            *before,
            *options.mounting([*kept, *mounts], self.store, self.overlay.empty_file),
            *options.setting(self.system.env | {name: f"/etc/aibox/{name}.pem" for name in self._trusted}),
        ]

    def alone(self, argv: list[str], mounts: list[Mount], env: dict[str, str], *, online: bool) -> list[str]:
        """The command that runs `argv` in no project's sandbox, with nothing of the user's variables."""
        return [
            *("env", "-i", bubblewrap.find(), *options.CONFINED),
            *("--unshare-user", "--unshare-pid", "--new-session", "--die-with-parent", "--chdir", "/"),
            *([] if online else ["--unshare-net"]),
            *self.options(mounts, before=[*options.KERNEL, "--tmpfs", "/tmp"]),
            *options.setting({"HOME": "/tmp", "LANG": "C.UTF-8", **env}),
            *("--", *argv),
        ]
