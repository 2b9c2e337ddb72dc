"""What the host keeps of each sandbox outside the store: a record of it, its /tmp and its /run/aibox."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from aibox.core.files import write_whole
from aibox.core.names import Project, Sandbox
from aibox.core.plan import Mount, Net
from aibox.runtimes.bwrap.keeper import Keeper
from aibox.runtimes.entry import Entrance

_NAME = "record.json"


@dataclass(frozen=True)
class Record:
    """A sandbox as its latest launch left it. Only the process table tells whether it still runs."""

    sandbox: Sandbox
    keeper: Keeper
    mounts: tuple[Mount, ...]
    net: Net
    covered: dict[str, str]  # which file or folder was under each mask and read-only mount
    overlays: tuple[str, ...]  # those that its programs may be using
    entrance: Entrance

    @property
    def running(self) -> bool:
        return self.keeper.process is not None

    @property
    def entrance_at_root(self) -> Entrance:
        """For aibox's own errands, which go on without a folder that was deleted after the launch."""
        *words, project = self.entrance
        sealing = []
        for at, word in enumerate(words):
            if word not in ("--bind", "--ro-bind"):
                continue
            if words[at + 2] == project and not os.path.exists(words[at + 1]):
                # Read-only, or what is written there would be lost without a word.
                words[at : at + 3], sealing = ["--tmpfs", project], ["--remount-ro", project]
            else:
                words[at] = f"{word}-try"
        return *words, "/", *sealing

    def save(self, folder: Path) -> None:
        write_whole(folder / _NAME, json.dumps(asdict(self)).encode(), 0o600)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        try:
            data = json.loads((folder / _NAME).read_bytes())
            return cls(
                Sandbox(Project(**data["sandbox"]["project"]), data["sandbox"]["workspace"]),
                Keeper(**data["keeper"]),
                tuple(Mount(**mount) for mount in data["mounts"]),
                data["net"],
                data["covered"],
                tuple(data["overlays"]),
                tuple(data["entrance"]),
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None
