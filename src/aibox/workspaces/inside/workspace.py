"""Where a workspace's things are in the store."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

from aibox.core import inside
from aibox.core.errors import NotFound
from aibox.core.files import remove_tree
from aibox.core.names import hash6
from aibox.store import layout
from aibox.store.inside.locks import opened
from aibox.store.inside.projects import path_of

# The parts of a snapshot. The last two exist only where they lie outside the project.
TREE = "tree"  # the project
GIT = "git"  # its repository's git folder
REPO = "repo"  # the rest of its repository's files
PARTS_FILE = "parts.json"
HOME = "home"

# An empty folder in the place of one of these would hide what the sandbox needs.
_SYSTEM_FOLDERS = ("/", "/home", "/var", "/tmp", "/var/tmp")
_SYSTEM_TREES = ("/usr", "/etc", "/opt", "/nix", "/run", "/var/lib", inside.HOME)


@dataclass(frozen=True)
class Workspace:
    root: Path
    path: str  # the project's
    name: str

    @property
    def folder(self) -> Path:
        return self.root / layout.sandbox(self.path, self.name)

    @property
    def tree(self) -> Path:
        return self.folder / TREE

    @property
    def state(self) -> Path:
        return self.root / layout.state(self.path, self.name)

    @property
    def exists(self) -> bool:
        return path_of(self.root / layout.project(self.path)) == self.path and self.tree.is_dir()

    @cached_property
    def parts(self) -> dict[str, str]:
        """Where the sandbox sees each part. They are saved relative to the project, which may move."""
        try:
            saved = json.loads((self.state / PARTS_FILE).read_bytes())
        except (FileNotFoundError, ValueError):
            saved = {TREE: "."}
        return {part: os.path.normpath(os.path.join(self.path, place)) for part, place in saved.items()}

    @cached_property
    def scratch_places(self) -> dict[str, str]:
        """Where else the sandbox can write, by the folder that keeps it. An older aibox made none."""
        places = {layout.TMP: "/tmp", layout.VAR_TMP: "/var/tmp"}
        above = Path(self.parts.get(REPO, self.path)).parent
        taken = (*_SYSTEM_TREES, *self.parts.values())
        if str(above) not in _SYSTEM_FOLDERS and not any(map(above.is_relative_to, taken)):
            places[layout.AROUND] = str(above)
        return places if (self.folder / layout.TMP).is_dir() else {}

    @property
    def surroundings(self) -> dict[str, str]:
        """As `parts`, for all that it keeps which is not the project's."""
        return {HOME: inside.HOME, **self.scratch_places}

    def seen(self, located: str) -> str:
        """The reverse of `locate`."""
        part, slash, rest = located.partition("/")
        return (self.parts | self.surroundings)[part] + slash + rest

    def shown(self, located: str) -> str:
        """As people write it, and as `aibox cp` takes it."""
        part, _, rest = located.partition("/")
        return rest if part == TREE else f"~/{rest}" if part == HOME else self.seen(located)

    def locate(self, seen: str) -> str | None:
        """Turn a path as the sandbox sees it into one relative to `folder`."""
        path = Path(os.path.normpath(seen))
        for part, place in sorted((self.surroundings | self.parts).items(), key=lambda item: -len(item[1])):
            if path.is_relative_to(place):
                return str(part / path.relative_to(place))
        return None

    def scratch(self) -> Path:
        """A new folder on the store's own disk. It lasts for as long as the workspace is held."""
        self._scratches.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Path(mkdtemp(dir=self._scratches))

    @property
    def _scratches(self) -> Path:
        return self.root / layout.CACHE / "work" / f"{hash6(self.path)}-{self.name}"


@contextmanager
def held(root: Path, path: str, name: str, *, new: bool = False) -> Iterator[Workspace]:
    """Keep other jobs off a workspace, and clear what a killed one left."""
    with opened(root):
        workspace = Workspace(root, path, name)
        scratches = workspace._scratches
        scratches.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{scratches}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            remove_tree(scratches)
            if not (new or workspace.exists):
                raise NotFound(f"this project has no workspace {name}")
            try:
                yield workspace
            finally:
                remove_tree(scratches)


def names(root: Path, path: str) -> list[str]:
    trees = (root / layout.project(path)).glob(f"workspaces/[!.]*/{TREE}")
    return sorted(tree.parent.name for tree in trees if Workspace(root, path, tree.parent.name).exists)
