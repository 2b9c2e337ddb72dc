"""The files of a project that the host's own tools run: git, direnv, editors and agents."""

import hashlib
import marshal
import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path

from aibox.access.tripwire import Record, runs
from aibox.core import git
from aibox.core.agent import builtin_agents
from aibox.core.files import write_whole
from aibox.core.names import Project
from aibox.core.text import one_line
from aibox.host import repository
from aibox.host.launch_cache import Stamp, stamp

FILES = (
    ".envrc",
    ".vscode/tasks.json",
    *(file for agent in builtin_agents().values() for file in agent.project_settings),
)

# Git settings that name a command, as `key=value`. Ordinary ones, like a branch's upstream, are not here.
_COMMANDS = re.compile(
    r"""
    (   core\.(fsmonitor|hookspath|editor|pager|askpass|gitproxy) | sequence\.editor | pager\..+
      | .+\.\w*(command|cmd|program|helper|textconv|driver|uploadpack|receivepack|hook)
      | diff\.external | interactive\.difffilter | (filter|lfs\.extension)\..+\.(clean|smudge|process)
      | (difftool|mergetool|browser|man|lfs\.customtransfer|includeif)\..+\.path | include\.path
      | remote\..+\.vcs | protocol(\..+)?\.allow | sendemail\.(.+\.)?smtpserver | imap\.tunnel
      | instaweb\.httpd | init\.templatedir
    )=
    | (alias\..+|submodule\..+\.update)=\s*!
    | alias\..+=(\s*-|.*(\s-x|--exec|--extcmd|-pack\b|foreach|bisect\s+run|filter-branch))
    | remote\..+url=ext:: | url\.ext::
    """,
    re.VERBOSE | re.DOTALL,
)

_REMEMBERED_S = 7 * 86400


def is_watched(path: str) -> bool:
    """Whether a path in a project is one of FILES, in any folder."""
    return any(fnmatchcase(f"/{path.lower()}", f"*/{pattern}") for pattern in FILES)


class Scan:
    """One pass over the watched files. Each is stamped before it is read, so no change falls between."""

    def __init__(self, project: Path, subfolders: Iterable[str] = ()) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.items: dict[str, str] = {}
        self._project = project
        for folder, pattern in product([".", *subfolders], FILES):
            place = project / folder / pattern
            for name in self._list(place.parent) if "*" in pattern else [place.name]:
                if fnmatchcase(name.lower(), place.name):
                    self._file(place.parent / name)

        found = None
        with suppress(repository.Unconfirmed):
            found = repository.find(project)
        if not (marker := project / ".git").is_dir() or marker.is_symlink():
            self._file(marker)
        self._git_dir(found.common if found else marker, found.top if found else project)

    def agrees(self, name: str, other: Mapping[str, str]) -> bool:
        return self.items.get(name) == other.get(name)

    def _git_dir(self, git_dir: Path, top: Path) -> None:
        self._hooks(git_dir / "hooks")
        self._file(git_dir / "commondir")  # git would take its settings and hooks from there
        for name in ("config", "config.worktree"):
            self._config(git_dir / name, top)
        for name in self._list(git_dir / "worktrees"):
            linked = git_dir / "worktrees" / name
            self._config(linked / "config.worktree", top)
            if self._read(linked / "commondir").strip() not in (b"../..", b""):
                self._file(linked / "commondir")
        self._submodules(git_dir / "modules", top)

    def _submodules(self, folder: Path, top: Path) -> None:
        for inner in (folder / name for name in self._list(folder)):
            if inner.is_dir() and not inner.is_symlink() and len(inner.parts) < len(top.parts) + 30:
                (self._git_dir if (inner / "HEAD").exists() else self._submodules)(inner, top)

    def _hooks(self, folder: Path) -> None:
        for name in self._list(folder):
            if not name.endswith(".sample"):
                self._file(folder / name)

    def _config(self, path: Path, top: Path) -> None:
        if str(path) in self.stamps:
            return  # includes can form a cycle
        try:
            settings = git.settings(text) if (text := self._read(path)) else []
        except git.GitFailed:
            self._file(path)
            return
        for key, value in settings:
            if not _COMMANDS.match(f"{key}={value}") or value.lower() in ("true", "false"):
                continue
            name = f"{self._name(path)}: {key}"
            self.items[name] = _digest(os.fsencode(self.items.get(name, "") + value))
            if key == "core.hookspath":
                hooks = top / os.path.expanduser(value)
                # Husky's hooks are stubs in `_` that run the scripts of the same name one level up.
                for folder in (hooks, hooks.parent) if hooks.name == "_" else (hooks,):
                    self._hooks(folder)
            elif key.startswith("include"):
                self._config(Path(os.path.normpath(path.parent / os.path.expanduser(value))), top)

    def _file(self, path: Path) -> None:
        data = self._read(path)
        if path.is_symlink() or os.path.isfile(path):
            link = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
            self.items[self._name(path)] = _digest(b"%d%s\0%s" % (os.access(path, os.X_OK), link, data))

    def _read(self, path: Path) -> bytes:
        """This does follow links, as the tool would. Only a digest of the contents is kept."""
        self.stamps[str(path)] = stamp(str(path))
        with suppress(OSError):
            if stat.S_ISREG(path.stat().st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    return file.read(4 << 20) or b""
        return b""

    def _list(self, folder: Path) -> list[str]:
        self.stamps[str(folder)] = stamp(str(folder))
        with suppress(OSError):
            return sorted(os.listdir(folder))
        return []

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._project)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def folder_of(state: Path, project: Project) -> str:
    return str(state / "watch" / project.hash6)


def describe(names: Iterable[str]) -> str:
    listed = "".join(f"\n  {one_line(name)}" for name in names)
    return f"these changed, and tools on this machine run them outside the sandbox:{listed}\nRead them first."


def renew(folder: str, project: str) -> Record:
    """Make the files as they are now the baseline."""
    old, scan = Record.load(folder), _scan(folder, project)
    kept = {name: at for name, at in old.noticed.items() if scan.agrees(name, old.items)} if old else {}
    return _save(folder, Record(scan.stamps, scan.items, kept))


def watch_subfolder(folder: str, project: str, subfolder: str) -> None:
    """Where the user starts programs, their own tools are likely to run too."""
    if (name := os.path.relpath(subfolder, project)) not in (known := _subfolders(folder)):
        write_whole(Path(folder, "subfolders"), marshal.dumps([*known, name]), 0o600)
        renew(folder, project)


def notice(folder: str, project: str, before: Mapping[str, str], more: Iterable[str] = ()) -> list[str]:
    """Name what differs from `before`, and remember it for `status`."""
    record = renew(folder, project)
    names = sorted({*_differences(before, record.items), *more})
    record.noticed |= dict.fromkeys(names, int(time.time()))
    _save(folder, record)
    return names


def pending(folder: str, project: str, *, running: bool) -> list[str]:
    """What a sandbox changed lately. While it runs, or after a killed run, any new change counts too."""
    if (record := Record.load(folder)) is None:
        return []
    fresh = [] if record.holds else _differences(record.items, _scan(folder, project).items)
    recent = {name for name, at in record.noticed.items() if time.time() - at < _REMEMBERED_S}
    return sorted(recent.union(fresh) if running or runs(folder) else recent.difference(fresh))


def items(project: str) -> dict[str, str]:
    return Scan(Path(project)).items


def _scan(folder: str, project: str) -> Scan:
    return Scan(Path(project), _subfolders(folder))


def _subfolders(folder: str) -> list[str]:
    file = Path(folder, "subfolders")
    return list(marshal.loads(file.read_bytes())) if file.exists() else []


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in old.keys() | new.keys() if old.get(name) != new.get(name)]


def _save(folder: str, record: Record) -> Record:
    write_whole(Path(folder, "record"), marshal.dumps(vars(record)), 0o600)
    return record
