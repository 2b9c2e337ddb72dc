"""Remember a narrower `--net`, so that later runs of the sandbox keep it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from aibox.config.folders import Folders, record_file
from aibox.core.files import write_whole
from aibox.core.names import Sandbox
from aibox.core.plan import Net


@dataclass(frozen=True)
class ClosedNet:
    sandbox: Sandbox
    net: Net
    # The values that `--net` overrode. They do not reopen the network unless they change.
    setting: str | None = None  # `net` in the project's own table
    variable: str | None = None  # AIBOX_NET

    @property
    def origin(self) -> str:
        workspace = self.sandbox.workspace
        place = f"the workspace {workspace}" if workspace else self.sandbox.project.path
        return f"an earlier --net {self.net} in {place}"


def recall(folders: Folders, sandbox: Sandbox) -> ClosedNet | None:
    if not os.path.isdir(sandbox.project.path):  # nobody could run `--net open` there
        return None
    try:
        return ClosedNet(sandbox, *json.loads(file(folders, sandbox).read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError):  # a damaged record must not open anything
        return ClosedNet(sandbox, "none")


def remember(folders: Folders, closure: ClosedNet) -> bool:
    """Returns whether the record changed."""
    if changed := closure != recall(folders, closure.sandbox):
        text = json.dumps([closure.net, closure.setting, closure.variable])
        write_whole(file(folders, closure.sandbox), text.encode())
    return changed


def forget(folders: Folders, sandbox: Sandbox) -> None:
    file(folders, sandbox).unlink(missing_ok=True)


def follow(folders: Folders, old: str, new: str) -> None:
    """A project that has moved stays closed, and so do its workspaces."""
    for record in record_file(folders, "closed", old).glob("*.json"):
        if not (moved := record_file(folders, "closed", new) / record.name).exists():
            write_whole(moved, record.read_bytes())


def file(folders: Folders, sandbox: Sandbox) -> Path:
    """The workspace's name is quoted, since it may not have been validated yet."""
    name = quote(os.fsencode(sandbox.workspace or "_"), safe="")[:64]
    return record_file(folders, "closed", sandbox.project.path) / f"{name}.json"
