"""The SSH host names that this machine has given out, and how to enter the sandbox behind each.

`ssh` can pass no options, and an editor has another environment than a terminal. So an entry keeps those
of the sandbox's last launch. Every connection reads one, so nothing slow is imported here.
"""

import json
import os
from contextlib import suppress

DOMAIN = ".aibox"
DEFAULT = "_default"  # what `aibox setup ssh` ran with, for a sandbox that has no entry. Not a valid name


class SshHost:
    def __init__(
        self,
        address: str,
        context: str,
        path: str,
        workspace: str | None,
        options: list[str],
        env: dict[str, str],
        entrance: list[str],
        runtime: str = "docker",  # older entries name none
    ) -> None:
        self.runtime, self.address, self.context = runtime, address, context  # of its machine
        self.path, self.workspace = path, workspace
        self.options = options  # those that affect the sandbox
        self.env = env  # likewise, the variables
        self.entrance = entrance  # tells its launch cache from the same project's on another machine

    @property
    def arguments(self) -> list[str]:
        return ["-C", self.path, *(["--workspace", self.workspace] if self.workspace else []), *self.options]


class HostRegistry:
    def __init__(self, folder: "str | os.PathLike[str]") -> None:
        self._folder = os.path.join(folder, "hosts")

    def get(self, name: str) -> SshHost | None:
        try:
            with open(self._file(name), "rb") as file:
                return SshHost(**json.load(file))
        except (OSError, ValueError, TypeError):
            return None

    def entries(self) -> dict[str, SshHost]:
        names = sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else []
        return {name: entry for name in names if name[0].isalnum() and (entry := self.get(name))}

    def put(self, name: str, entry: SshHost) -> None:
        from pathlib import Path

        from aibox.core.files import write_whole

        if not (old := self.get(name)) or vars(old) != vars(entry):
            write_whole(Path(self._file(name)), json.dumps(vars(entry)).encode(), 0o600)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._file(name))

    def _file(self, name: str) -> str:
        return os.path.join(self._folder, os.path.basename(name))
