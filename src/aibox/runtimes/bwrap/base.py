"""What every sandbox and helper on this machine starts from, as bubblewrap's options."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from aibox.config.folders import Folders
from aibox.core.plan import Mount
from aibox.core.ui import Ui
from aibox.guest.store import layout
from aibox.runtimes import shipped
from aibox.runtimes.bwrap import bubblewrap, node, options, overlay, system
from aibox.runtimes.store import Reach

# How this machine reaches a registry. Only the helper that installs the agents gets them.
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "no_proxy")
_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")


class Base:
    def __init__(self, folders: Folders, ui: Ui) -> None:
        self._folders, self._ui = folders, ui
        self.store = folders.data / "store"
        self.overlays = folders.cache / "overlays"
        # Its folder is always mounted, so that a running sandbox gets it as soon as it is fetched.
        self._node = folders.cache / "node" / node.PINNED

    @cached_property
    def system(self) -> system.System:
        return system.survey(self._folders.own)

    @cached_property
    def shell(self) -> str:
        """zsh, as in the image, where the host has it."""
        return next(filter(None, (shutil.which(name, path=os.defpath) for name in ("zsh", "bash", "sh"))))

    @cached_property
    def overlay(self) -> overlay.Overlay:
        return overlay.provide(self.overlays, self.shell)

    @property
    def inputs(self) -> tuple[str, ...]:
        code = [*shipped.files().values(), *Path(__file__).parent.glob("*.py")]
        return (*self.system.inputs, *map(str, code))

    def options(self, mounts: Iterable[Mount] = (), *, before: Iterable[str] = ()) -> list[str]:
        """The system with `mounts` added, and the variables that go with it. `before` makes room for them."""
        mounts = [*self.system.mounts, *mounts]
        shown = [*self.system.links, *(mount.target for mount in mounts if mount.mode != "hidden")]
        path = ":".join([f"{node.INSIDE}/{node.PINNED}/bin", *system.search_path(shown)])
        self._node.parent.mkdir(parents=True, exist_ok=True)
        return [
            *self.system.linking,
            *self.overlay.mounting,
            *("--ro-bind", str(self._node.parent), node.INSIDE),
            *before,
            *options.mounting(mounts, self.store, self.overlay.empty_file),
            *options.setting(self.system.env | {"PATH": path, "AIBOX_PATH": path}),
        ]

    def job(self, reach: Reach) -> list[str]:
        """The command for a job. One on the whole store needs no bubblewrap, so a backup always works."""
        for folder in (self._folders.data, self.store):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if reach == Reach():
            guest = [sys.executable, "-I", "-m", "aibox.guest", "job", str(self.store)]
            return ["env", "-i", "-C", "/", f"PATH=/usr/local/bin:{os.defpath}", "LANG=C.UTF-8", *guest]
        if reach.slice == layout.AGENTS:
            self.provide_node()
        root = self.store / (reach.slice or "")
        root.mkdir(parents=True, exist_ok=True)
        return self._helper(
            ["/.aibox/bin/aibox-guest", "job", "/store"], [Mount(str(root), "/store", "rw")], reach.online
        )

    def node_version(self) -> int:
        """0 if there is no Node with npm. Asked inside, where a version manager's shim may lead nowhere."""
        argv = self._helper(["sh", "-c", "npm --version >/dev/null && node --version"], [], online=False)
        return node.major(
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
        )

    def provide_node(self) -> None:
        if not self._node.exists() and self.node_version() < node.OLDEST:
            node.fetch(self._node, self._ui)

    def _helper(self, argv: list[str], mounts: list[Mount], online: bool) -> list[str]:
        env = {"HOME": "/tmp", "LANG": "C.UTF-8"}
        for name in _CERTIFICATES if online else ():
            if os.path.isfile(file := os.environ.get(name, "")):
                mounts = [*mounts, Mount(file, f"/.aibox/{name}", "ro")]
                env[name] = f"/.aibox/{name}"
        # A proxy's address may hold a password, so it is inherited, and all else is taken away.
        unset = [
            word for name in os.environ if not (online and name in _PROXIES) for word in ("--unsetenv", name)
        ]
        return [
            bubblewrap.find(),
            *unset,
            *options.CONFINED,
            *("--unshare-user", "--unshare-pid", "--new-session", "--die-with-parent", "--chdir", "/"),
            *([] if online else ["--unshare-net"]),
            *self.options(mounts, before=[*options.KERNEL, "--tmpfs", "/tmp"]),
            *options.setting(env),
            *("--", *argv),
        ]
