"""Where aibox keeps things on the host."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from aibox.core.files import write_whole
from aibox.core.names import DEFAULT_NAMESPACE, Sandbox, valid_label
from aibox.host.file_identity import folder_identity
from aibox.host.locks import Lock

WRITTEN = "written"  # the records of folders that a sandbox could once write


@dataclass(frozen=True)
class Folders:
    namespace: str
    config_file: Path
    legacy: Path  # the bash aibox's folder, whose settings are imported once
    data: Path  # worth keeping: the bwrap store
    state: Path  # locks, and choices made on this machine
    cache: Path

    @classmethod
    def find(cls) -> "Folders":
        namespace = valid_label(os.environ.get("AIBOX_NAMESPACE") or DEFAULT_NAMESPACE, "a namespace")
        chosen = os.environ.get("AIBOX_CONFIG")
        default = platformdirs.user_config_path("aibox") / "config.toml"
        return cls(
            namespace,
            config_file=Path(chosen).expanduser().absolute() if chosen else default,
            legacy=Path.home() / ".aibox",
            data=platformdirs.user_data_path("aibox") / namespace,
            state=platformdirs.user_state_path("aibox") / namespace,
            cache=platformdirs.user_cache_path("aibox") / namespace,
        )

    @property
    def own(self) -> list[Path]:
        """aibox's own files and folders, of all namespaces. No sandbox may see them."""
        return [
            self.guarded,
            # Each of these files may be a link that leads out of its folder.
            self.config_file,
            self.guarded / "config.toml",
            *self.extra_dockerfiles,
            self.legacy / "config",
            self.legacy / "Dockerfile.extra",
            self.legacy,
            self.data.parent,
            self.state.parent,
            self.cache.parent,
        ]

    @property
    def guarded(self) -> Path:
        """The usual config folder. No sandbox is given it, whatever its namespace or config file."""
        return platformdirs.user_config_path("aibox")

    def guards(self, path: Path) -> bool:
        """Whether a path is in that folder, with no link that leads it elsewhere."""
        if not path.is_relative_to(self.guarded):
            return False
        return Path(os.path.realpath(path)) == os.path.realpath(self.guarded) / path.relative_to(self.guarded)

    @property
    def extra_dockerfiles(self) -> list[Path]:
        """The first that exists is used."""
        return [folder / "Dockerfile.extra" for folder in (self.config_file.parent, self.guarded)]

    @property
    def kits(self) -> Path:
        """The user's own, which `--kit NAME` finds."""
        return self.guarded / "kits"

    @property
    def ssh(self) -> Path:
        return self.state / "ssh"

    def lock(self, name: str, *, shared: bool = False) -> Lock:
        return Lock(self.state / "locks" / name, shared=shared)

    def changing(self, sandbox: Sandbox) -> Lock:
        """Held while a sandbox is made, started or removed."""
        return self.lock(f"{sandbox.id}.changing")

    def using(self, sandbox: Sandbox, *, alone: bool = False) -> Lock:
        """Shared by every run for as long as it lasts. Whoever gets it `alone` knows that there is none."""
        return self.lock(f"{sandbox.id}.using", shared=not alone)

    def in_use(self, sandbox: Sandbox) -> bool:
        """Whether some run holds `using` at this moment."""
        alone = self.using(sandbox, alone=True)
        free = alone.acquire(wait=False)
        alone.release()
        return not free


def record_file(folders: Folders, kind: str, key: str) -> Path:
    """Named by a long hash, since another path can be made to collide with a project's short one."""
    return folders.state / kind / hashlib.sha256(os.fsencode(key)).hexdigest()[:32]


def identity_file(folders: Folders, project: str) -> Path:
    """Says which folder had this path at the project's last launch."""
    return record_file(folders, "folders", project)


def offered_file(folders: Folders, project: str) -> Path:
    """Exists once a project's first launch has nothing left to offer."""
    return record_file(folders, "offered", project)


def remember_identity(folders: Folders, project: str) -> None:
    if identity := folder_identity(project):
        write_whole(identity_file(folders, project), json.dumps({project: identity}).encode())


def note_written(folders: Folders, folder: str) -> None:
    """What a sandbox wrote there outlasts the sandbox, and the setting that gave it the folder."""
    if not (record := record_file(folders, WRITTEN, folder)).exists():
        write_whole(record, b"")
