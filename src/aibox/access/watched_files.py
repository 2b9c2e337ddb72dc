"""The files of a project that the host's own tools run: git, direnv, editors and agents."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple, Self

from aibox.access import versions
from aibox.access.inside import git_settings
from aibox.access.versions import Version
from aibox.core import git
from aibox.core.agent import builtin_agents
from aibox.core.disposable import DEPENDENCIES, is_generated
from aibox.core.files import beneath
from aibox.core.plan import Mount
from aibox.host import repository
from aibox.host.launch_cache import Stamp, lasting_stamp, stamp

FILES = (
    ".envrc",
    ".vscode/tasks.json",
    ".vscode/mcp.json",
    *(file for agent in builtin_agents().values() for file in agent.project_settings),
)

_FIRST_NAMES = frozenset(pattern.partition("/")[0] for pattern in FILES)
_REPOSITORY_NAMES = (".git", "head", "objects", "commondir")  # in lower case. Each can begin a repository
_MAX_LINKS = 40  # as in Linux
_MAX_INCLUDES = 10  # as in git

# A pointer is a `.git` file or a `commondir`: git takes its settings and hooks from where that leads.
# A lower file is one of FILES in a folder where the user starts no program.
Kind = Literal["file", "lower file", "hook", "config", "pointer"]
# A folder, and the first name of one of FILES that it has. For a repository, that name is `.git`.
Place = tuple[Path, str]


def is_watched(path: str) -> bool:
    """Whether a path in a project is one of FILES, in any folder."""
    return any(fnmatchcase(f"/{path.casefold()}", f"*/{pattern}") for pattern in FILES)


def places_among(paths: Iterable[str]) -> set[Place]:
    files, repositories = set(), set()
    for path in paths:
        folder, _, name = path.rpartition("/")
        if (name := name.casefold()) in _FIRST_NAMES:
            files.add((Path(folder), name))
        elif name in _REPOSITORY_NAMES:
            repositories.add(Path(folder))
    return files | {(folder, ".git") for folder in repositories if _is_repository(folder)}


def _is_repository(folder: Path) -> bool:
    """Whether it is a checkout, or git would take it for a git folder."""
    has = {name for name in (".git", "HEAD", "objects", "commondir") if os.path.lexists(folder / name)}
    return ".git" in has or ("HEAD" in has and len(has) > 1)


@dataclass(frozen=True)
class Scope:
    """What a sandbox has of the real folder and its repository, and the `mounts` that it can write."""

    project: str
    shown: tuple[str, ...]
    writable: tuple[str, ...]
    closed: tuple[str, ...] = ()  # by `hide`, `read_only` or `private`
    private: tuple[str, ...] = ()

    @classmethod
    def of(cls, project: str, mounts: Iterable[Mount]) -> Self:
        found, last = find_repository(Path(project)), {mount.target: mount for mount in mounts}
        parts = dict.fromkeys([project, *(map(str, found.beyond(Path(project))) if found else ())])
        shown = tuple(part for part in parts if part in last)
        inner = [
            mount for mount in last.values() if beneath(mount.target, shown) and mount.target not in shown
        ]
        mounted = {
            mount.source
            for mount in last.values()
            if mount.mode == "rw" and not (mount.stored or mount.live or beneath(mount.target, shown))
            if os.path.isdir(mount.source)
        }
        outermost = sorted(folder for folder in mounted if not beneath(folder, mounted - {folder}))
        return cls(
            project,
            shown,
            (*(part for part in shown if last[part].mode == "rw"), *outermost),
            tuple(mount.target for mount in inner if mount.mode != "rw" or mount.stored),
            tuple(mount.target for mount in inner if mount.stored),
        )

    @property
    def mounted(self) -> list[str]:
        return [root for root in self.writable if root not in self.shown]

    def watches(self, place: Place) -> bool:
        """Packages ship their authors' settings, and nobody opens a dependency as a project."""
        folder, name = place
        root = self.root_of(folder / name)
        if root is None or name == ".git":
            return name == ".git"
        below = folder.relative_to(root)
        return not is_generated(str(below)) and DEPENDENCIES.isdisjoint(below.parts)

    def root_of(self, path: Path) -> Path | None:
        """The writable folder that holds it."""
        return next((Path(root) for root in self.writable if beneath(str(path.parent), [root])), None)

    def own_repositories(self) -> list[Path]:
        """The project's checkout, its git folder, and the git folders of its submodules."""
        if not (found := find_repository(Path(self.project))):
            return []
        modules = [*_submodules(found.common / "modules"), *_submodules(found.own / "modules")]
        return [found.top, found.common, *dict.fromkeys(modules)]


def find_repository(folder: Path) -> repository.Repository | None:
    with suppress(repository.Unconfirmed, OSError):
        return repository.find(folder)
    return None


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(modules) if not os.path.islink(modules) else ():
        if "HEAD" in names:
            yield Path(folder)
            subfolders[:] = {"modules"}.intersection(subfolders)
        subfolders[:] = sorted(subfolders) if folder.count("/") < len(modules.parts) + 30 else []


class Item(NamedTuple):
    version: Version
    kind: Kind
    checkout: Path | None  # whose index says whether it is tracked. None in a git folder


class Scan:
    """One pass over the watched files. Each is stamped before it is read, so no change falls between.

    Links, includes and `core.hooksPath` lead to more files. With `trusted`, only those in it are followed,
    or a sandbox could have any file set aside by pointing at it.
    """

    def __init__(
        self,
        scope: Scope,
        places: Iterable[Place] = (),
        subfolders: Iterable[str] = (),
        trusted: Mapping[str, Version] | None = None,
    ) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.items: dict[Path, Item] = {}
        self.hook_folders: dict[Path, Path | None] = {}  # each with its checkout, as in Item
        self._scope, self._trusted, self._project = scope, trusted, Path(scope.project)
        self._configs: set[tuple[Path, Path | None]] = set()
        self._listed: set[Path] = set()
        for subfolder, name in product([".", *subfolders], sorted(_FIRST_NAMES)):
            self._files(self._project / subfolder, name, "file", self._project)
        repositories = set(scope.own_repositories())
        for folder, name in sorted(places):
            if name == ".git":
                repositories.add(folder)
            else:
                checkouts = (up for up in (folder, *folder.parents) if os.path.lexists(up / ".git"))
                self._files(folder, name, "lower file", next(checkouts, folder))
        for folder in sorted(repositories):
            if os.path.lexists(folder / "HEAD"):
                self._git_folder(folder, None)
            if git_folder := self._pointed_at(folder / ".git"):
                self._git_folder(git_folder, folder)

    @property
    def holds(self) -> bool:
        return all(stamp(path) == known for path, known in self.stamps.items())

    def looked_at(self, path: Path) -> bool:
        return str(path) in self.stamps or path.parent in self._listed or path.parent in self.hook_folders

    def _files(self, folder: Path, first_name: str, kind: Kind, checkout: Path) -> None:
        for pattern in (one for one in FILES if one.partition("/")[0] == first_name):
            paths = [folder]
            for part in pattern.split("/"):
                paths = [
                    path / name
                    for path in paths
                    for name in (self._list(path) if "*" in part else [part])
                    if fnmatchcase(name.casefold(), part)
                ]
            for path in paths:
                self._add(path, kind, checkout)

    def _git_folder(self, own: Path, top: Path | None) -> None:
        common = own
        if os.path.lexists(own / "commondir") and own.parent.name == "worktrees":
            common = own.parent.parent
        self._add(own / "commondir", "pointer", None)
        self._hooks(common / "hooks", None)
        for path in (common / "config", own / "config.worktree"):
            self._config(path, top, None)
        if top and (hooks := _users_setting("core.hooksPath")):  # a relative one is in each checkout
            self._hooks_path(hooks, top)

    def _pointed_at(self, marker: Path) -> Path | None:
        if not (path := self._add(marker, "pointer", None)) or os.path.isdir(path):
            return path or (marker if os.path.isdir(marker) and not os.path.islink(marker) else None)
        return pointed_at(path, self.items[path].version, self._scope) if path in self.items else None

    def _hooks(self, folder: Path, checkout: Path | None) -> None:
        names = self._list(folder)
        if reached := self._reach(folder, checkout):
            self.hook_folders.setdefault(reached, checkout if reached == folder else self._project)
        for name in names:
            if not name.endswith(".sample") and name != ".git":
                self._add(folder / name, "hook", checkout)

    def _hooks_path(self, value: str, top: Path) -> None:
        hooks = _joined(top, value)
        # Husky's hooks are stubs in `_` that run the scripts of the same name one level up.
        for folder in (hooks, hooks.parent) if hooks.name == "_" else (hooks,):
            if folder != top:
                self._hooks(folder, top)

    def _config(self, written: Path, top: Path | None, checkout: Path | None, depth: int = 0) -> None:
        if (written, top) in self._configs or depth > _MAX_INCLUDES:
            return  # includes can form a cycle
        self._configs.add((written, top))
        if not shutil.which("git") or not (path := self._add(written, "config", checkout)):
            return
        now = self.items[path].version if path in self.items else None
        with suppress(git.GitFailed):
            text = versions.text_of(now if self._trusted is None else self._trusted.get(str(path)))
            for key, values in git_settings.parse(text).items():
                if key == "core.hookspath" and top:
                    self._hooks_path(values[-1], top)
                for value in values if key.startswith("include") and key.endswith(".path") else ():
                    self._config(_joined(written.parent, value), top, self._project, depth + 1)

    def _add(self, written: Path, kind: Kind, checkout: Path | None) -> Path | None:
        if path := self._reach(written, checkout):
            self._read(path, kind, checkout if path == written else self._project)
        return path

    def _reach(self, path: Path, checkout: Path | None) -> Path | None:
        """Where a path leads, if a sandbox can write there. Each link on the way is an item too."""
        for _ in range(_MAX_LINKS):
            self.stamps.setdefault(str(path), lasting_stamp(str(path)))
            if not (link := next(filter(os.path.islink, (*reversed(path.parents), path)), None)):
                return path if self._scope.root_of(path) else None
            version = self._read(link, "file", checkout)
            if version and self._trusted is not None and self._trusted.get(str(link)) != version:
                return None
            with suppress(OSError):
                path = _joined(link.parent, os.readlink(link)) / path.relative_to(link)
        return None

    def _read(self, path: Path, kind: Kind, checkout: Path | None) -> Version | None:
        self.stamps.setdefault(str(path), lasting_stamp(str(path)))
        root = self._scope.root_of(path)
        if root and (version := versions.read(root, path)):
            return self.items.setdefault(path, Item(version, kind, checkout)).version
        return None

    def _list(self, folder: Path) -> list[str]:
        self.stamps.setdefault(str(folder), lasting_stamp(str(folder)))
        self._listed.add(folder)
        with suppress(OSError):
            return sorted(os.listdir(folder))
        return []


def pointed_at(pointer: Path, version: Version, scope: Scope) -> Path | None:
    """Where a pointer leads, if that is what git itself writes and the place is watched."""
    text = os.fsdecode(versions.text_of(version)).rstrip("\r\n")
    if pointer.name == "commondir":
        usual = text == "../.." and pointer.parent.parent.name == "worktrees"
    else:
        usual = text.startswith("gitdir: ") and "\0" not in text
    written = pointer.parent / text.removeprefix("gitdir: ")
    if usual and (place := Path(os.path.normpath(written))) == Path(os.path.realpath(written)):
        return place if beneath(str(place), scope.writable) else None
    return None


def _joined(folder: Path, value: str) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(value)))


def template_hook(name: str, scope: Scope) -> Version | None:
    """What the user's `init.templateDir` puts in each new repository."""
    folder = os.path.expanduser(_users_setting("init.templateDir"))
    path = Path(os.path.realpath(f"{folder}/hooks/{name}"))
    if not os.path.isabs(folder) or scope.root_of(path) or scope.root_of(Path(folder, "hooks")):
        return None
    return versions.read(path.parent, path)


def _users_setting(key: str) -> str:
    """From the user's global git settings."""
    home, config = Path.home(), os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    files = (os.environ.get("GIT_CONFIG_GLOBAL") or f"{home}/.gitconfig", f"{config}/git/config")
    return _ask_git(key, tuple(map(stamp, files)))


@lru_cache(2)
def _ask_git(key: str, _: object) -> str:
    with suppress(OSError):
        argv, env = ["git", "config", "--get", key], os.environ | {"GIT_DIR": os.devnull}
        return os.fsdecode(subprocess.run(argv, cwd="/", env=env, capture_output=True).stdout).strip("\n")
    return ""
