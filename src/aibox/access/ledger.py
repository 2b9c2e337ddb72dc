"""What the host may run of one project, and what was held back from it."""

import hashlib
import marshal
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import IO

from aibox.access import harmless, versions
from aibox.access.inside import git_settings
from aibox.access.shadows import Kind, Shadow
from aibox.access.tracked import Tracked
from aibox.access.versions import Version
from aibox.access.watched_files import Item, Place, Scan, Scope, pointed_at, template_hook
from aibox.core.files import beneath, folder_beneath, open_beneath, write_whole
from aibox.core.git import GitFailed
from aibox.core.text import size
from aibox.host.launch_cache import Stamp, read_file, stamp
from aibox.host.locks import Lock

CHANGED = "changed"  # touched whenever the project may have, so that a run knows a checkpoint is stale

_CHECKOUT_S = 5  # how long a new file may wait for the git that is writing it to update the index
_MAX_KEYS = 20  # a config with more to take out is set aside whole, which is quicker
# No version is dropped, since any may be the user's. Past these, the sandbox is paused instead.
_MAX_VERSIONS = 100  # of one file
_MAX_ASIDE_BYTES = 64_000_000
_MAX_FOLLOWED = 20  # files that are kept open after they were set aside


def folder_of(state: Path, project: str) -> Path:
    return state / "watch" / hashlib.sha256(os.fsencode(project)).hexdigest()[:32]


def state_of(folder: Path) -> Path:
    return folder.parents[1]


@dataclass
class Record:
    """By absolute path."""

    scope: tuple[object, ...] = ()
    shadows: list[tuple[str, Kind]] = field(default_factory=list)
    subfolders: list[str] = field(default_factory=list)  # where the user starts programs, and so their tools
    trusted: dict[str, Version] | None = None  # None until the first look
    aside: dict[str, Version] = field(default_factory=dict)
    settings_aside: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)
    handed_back: dict[str, Version] = field(default_factory=dict)  # from those two, to a shadow
    noticed: dict[str, Version | None] = field(default_factory=dict)  # changed in place, with what they were
    applied: list[str] = field(default_factory=list)  # those of them that the user brought in
    # With containers of its own: the path of each hidden file by its identity, and each read-only one's.
    hidden: dict[str, str] = field(default_factory=dict)
    read_only: dict[str, tuple[str, Version | None]] = field(default_factory=dict)
    # A cover proves nothing for these: a program may have opened one before it was covered, or linked it.
    reachable: set[str] = field(default_factory=set)
    has_lower_files: bool = False  # whether `trusted` has those in subfolders
    told: set[str] = field(default_factory=set)
    messages: list[str] = field(default_factory=list)  # for the user's next look


class Ledger:
    def __init__(self, folder: Path, project: str) -> None:
        self.folder, self.project = folder, project
        self._places: set[Place] = set()  # those that the watcher has come across
        self.record = Record()
        self._saved = Record()
        self._stamp: Stamp = None
        self._scan: Scan | None = None  # the last one that left nothing to do
        self._uncovered: dict[Path, Version] = {}  # as the last sweep read them
        self._waiting: dict[Path, float] = {}
        self._followed: dict[str, tuple[IO[bytes], Version]] = {}  # each with what was last read of it

    @contextmanager
    def open(self) -> Iterator["Ledger"]:
        """The watcher and commands take turns. Changes to the record are saved at the end."""
        with Lock(self.folder / "lock"):
            if stamp(str(self.folder / "ledger")) != self._stamp:
                self.load()
            try:
                yield self
            finally:
                self.save()

    def load(self) -> "Ledger":
        self._stamp, self._scan = stamp(file := str(self.folder / "ledger")), None
        self.record, self._saved = (Record(**read_file(file) or {}) for _ in range(2))
        return self

    def save(self) -> None:
        if self.record != self._saved:
            write_whole(self.folder / "ledger", data := marshal.dumps(vars(self.record)), 0o600)
            self._saved, self._stamp = Record(**marshal.loads(data)), stamp(str(self.folder / "ledger"))

    @property
    def scope(self) -> Scope:
        return Scope(*self.record.scope or (self.project, (self.project,), (self.project,)))  # type: ignore[arg-type]

    @property
    def shadows(self) -> list[Shadow]:
        scope = self.scope
        return [
            Shadow(root, Path(path), kind, self.folder)
            for path, kind in self.record.shadows
            if (root := scope.root_of(Path(path)))
        ]

    @property
    def set_aside(self) -> set[str]:
        return {*self.record.aside, *self.record.settings_aside}

    @property
    def is_settled(self) -> bool:
        """Whether neither the watched files nor the record have changed since a sweep that left nothing."""
        return self._scan is not None and self._scan.holds and stamp(f"{self.folder}/ledger") == self._stamp

    @property
    def is_waiting(self) -> bool:
        """Whether a new file has yet to be judged."""
        return bool(self._waiting)

    @property
    def has_uncovered(self) -> bool:
        return bool(self._uncovered)

    def reread(self) -> bool:
        """Whether a file has changed. A write through a mapping raises no event, and may change no time."""
        root_of = self.scope.root_of
        for path, version in self._uncovered.items():
            if (root := root_of(path)) and versions.read(root, path) != version:
                self._scan = None
                return True
        return False

    def doubt(self, names: Iterable[str]) -> None:
        """Until no program is left, a cover over these proves nothing."""
        if new := {*names} - self.record.reachable:
            self.record.reachable |= new
            self._scan = None

    def rest(self) -> None:
        """No program is left, so none has a file open."""
        if self.record.reachable:
            with self.open():
                self.record.reachable = set(filter(_is_linked, self.record.reachable))

    def set_shadows(self, shadows: Iterable[Shadow]) -> None:
        """What a sandbox had changed in one that goes, as when git now tracks the file, is set aside."""
        shadows = list(shadows)
        for gone in (one for one in self.shadows if one not in shadows and one.kind != "config"):
            base = gone.base()
            for name, version in gone.own().items() if base is not None else ():
                if version != (base or {}).get(name) and versions.is_whole(version):
                    self.add_aside(gone.path / name, version)
                    gone.write_own(name, (base or {}).get(name))
        self.record.shadows = [(str(shadow.path), shadow.kind) for shadow in shadows]

    def add_places(self, places: Iterable[Place]) -> None:
        if new := set(filter(self.scope.watches, set(places) - self._places)):
            self._places = new | {place for place in self._places if os.path.lexists(place[0])}
            self._scan = None

    def resume(self, places: Iterable[Place]) -> None:
        """Before `widen`, add the places that were watched already, so that nothing new there is trusted."""
        scope, knows_all = self.scope, self.record.has_lower_files
        self.add_places(
            one for one in places if scope.root_of(Path(*one)) and (knows_all or one[1] == ".git")
        )
        self.record.has_lower_files = True

    def widen(self, scope: Scope, places: Iterable[Place] = (), subfolder: str | None = None) -> None:
        """Take on another scope, and trust what only that one has."""
        before = self.scan()
        self.record.scope = astuple(scope)
        self.add_places(places)
        if subfolder and subfolder not in self.record.subfolders:
            self.record.subfolders.append(subfolder)
        self._scan = None
        self._trust_beyond(before, git_folders_too=True)

    def scan(self, *, trusting: bool = False) -> Scan:
        trusted = None if trusting else self.record.trusted
        return Scan(self.scope, self._places, self.record.subfolders, trusted)

    def sync(self) -> None:
        """Raises OSError, once the other shadows are done, if one has to be tried again."""
        failure = None
        for shadow in self.shadows:
            try:
                for path, version in shadow.sync().items():
                    if versions.is_whole(version):
                        self.add_aside(path, version)
            except OSError as error:
                failure = error
        self._keep_handed_back()
        if failure:
            raise failure

    def follow_writers(self) -> None:
        """Keep what is written to a file after it was set aside, by a program that still has it open."""
        for name, (file, last) in list(self._followed.items()):
            if self.record.aside.get(name) != last:
                self._followed.pop(name)[0].close()
            elif (length := os.fstat(file.fileno()).st_size) > len(last[1]):
                data = os.pread(file.fileno(), min(length, versions.MAX_BYTES), 0)
                if not data.startswith(last[1]):
                    self._add_earlier(name, last)
                self.record.aside[name] = last[0], data
                self._followed[name] = file, self.record.aside[name]

    def hand_back(self, shadow: Shadow) -> None:
        """Put what was set aside in a new shadow, so that the sandbox has it again."""
        record = self.record
        for name in [name for name in record.aside if shadow.path in Path(name).parents]:
            shadow.write_own(os.path.relpath(name, shadow.path), record.aside[name])
            record.handed_back[name] = record.aside.pop(name)
        if shadow.kind == "config" and (settings := record.settings_aside.pop(str(shadow.path), None)):
            mode, text = shadow.own()["."]
            shadow.write_own(".", (mode, git_settings.with_changes(text, settings)))
            record.handed_back[str(shadow.path)] = mode, git_settings.with_changes(b"", settings)

    def _keep_handed_back(self) -> None:
        """It may have been the user's, so it is set aside again once the sandbox takes a line out."""
        if handed := self.record.handed_back:
            own = {str(one.path / name): now for one in self.shadows for name, now in one.own().items()}
            for name, version in list(handed.items()):
                _, text = own.get(name) or self.record.aside.get(name) or (0, b"")
                if not {*version[1].splitlines()} <= {*text.splitlines()}:
                    self._add_earlier(name, handed.pop(name))

    def excess(self, names: Iterable[str]) -> str:
        """What is too much, if anything, now that these have been set aside."""
        aside = self.record.aside
        for name in names:
            if f"{(file := name.rpartition('~')[0])}~{_MAX_VERSIONS}" in aside:
                return f"{_MAX_VERSIONS} versions of {os.path.relpath(file, self.project)}"
        is_full = sum(len(name) + len(data) for name, (_, data) in aside.items()) > _MAX_ASIDE_BYTES
        return f"over {size(_MAX_ASIDE_BYTES)} of files" * is_full

    def trust(self, path: Path, version: Version | None) -> None:
        if self.record.trusted is not None and version:
            self.record.trusted[str(path)] = version
        elif self.record.trusted:
            self.record.trusted.pop(str(path), None)

    def sweep(
        self,
        could_be_sandbox: Callable[[Path], bool],
        *,
        forget_deleted: bool = False,
        patient: bool = True,
        mounts_hold: Callable[[], bool] = lambda: True,
    ) -> None:
        """Judge each file that differs from what is trusted. Raises OSError if one could not be set aside.

        While it is `patient`, a new file waits for a git that may be about to track it.
        Where `mounts_hold`, a change under one is the user's.
        """
        record = self.record
        if record.trusted is None:
            record.trusted = {str(path): item.version for path, item in self.scan().items.items()}
        trusted, before = record.trusted, dict(record.trusted)
        scan, tracked, failure, self._scan = self.scan(), Tracked(), None, None
        covered = [*self.scope.closed, *(path for path, _ in record.shadows)]
        waiting, self._waiting, mounts_hold = self._waiting, {}, cache(mounts_hold)

        def is_users(name: str) -> bool:
            return beneath(name, covered) and not beneath(name, record.reachable) and mounts_hold()

        record.reachable.update(filter(_is_linked, map(str, scan.items)))
        self._uncovered = {path: item.version for path, item in scan.items.items() if not is_users(str(path))}
        for path, item in scan.items.items():
            if not item.version[1]:
                continue  # it is empty, or has just been opened for writing
            name, changed = str(path), item.version != trusted.get(str(path))
            if changed and (is_users(name) or self._is_harmless(path, item) or not could_be_sandbox(path)):
                trusted[name] = item.version
                record.noticed.pop(name, None)
            elif changed or (name in record.noticed and name not in record.applied and not is_users(name)):
                try:
                    self._hold(
                        path, item, tracked, could_be_sandbox, waiting.get(path) if patient else -_CHECKOUT_S
                    )
                except OSError as error:
                    failure = error
        # One that a sandbox deleted may come back as it was, as with `git stash`.
        for name in [name for name in trusted if forget_deleted and Path(name) not in scan.items]:
            del trusted[name]
        if trusted != before:
            self._trust_beyond(scan)
        elif not (self._waiting or failure):
            scan.stamps |= {f"{folder}/index": stamp(f"{folder}/index") for folder in tracked.git_folders}
            self._scan = scan
        if failure:
            raise failure

    def _trust_beyond(self, before: Scan, *, git_folders_too: bool = False) -> None:
        """What a newly trusted link or setting leads to was not watched until now."""
        while self.record.trusted is not None and (
            new := {
                str(path): item.version
                for path, item in self.scan().items.items()
                if str(path) not in self.record.trusted and not before.looked_at(path)
                if item.checkout or git_folders_too
            }
        ):
            self.record.trusted |= new

    def _is_harmless(self, path: Path, item: Item) -> bool:
        if not versions.is_file(item.version):
            return False
        if item.kind == "pointer":
            return pointed_at(path, item.version, self.scope) is not None
        if item.kind in (
            "hook",
            "lower file",
        ):  # the user may have it elsewhere, as with a new worktree or a clone
            trusted = self.record.trusted or {}
            known = [one for name, one in trusted.items() if name.endswith(f"/{path.name}")]
            if item.kind == "hook" and (template := template_hook(path.name, self.scope)):
                known.append(template)
            mode, text = item.version
            return any(one[1] == text and (one[0] & 0o111 or not mode & 0o111) for one in known)
        return item.kind == "config" and self._held_settings(path, item) == {}

    def _held_settings(self, path: Path, item: Item) -> dict[str, tuple[str, ...]] | None:
        """None if it is no config that git can read."""
        if item.kind != "config" or not versions.is_file(item.version):
            return None
        try:
            old = versions.text_of((self.record.trusted or {}).get(str(path)))
            changed, now = git_settings.changes(old, item.version[1]), git_settings.parse(item.version[1])
        except GitFailed:
            return None
        held = {key: new for key, new in changed.items() if new and not harmless.is_git_setting(key, new)}
        # Git sets these in a new repository or submodule. They also say where a relative hooks path starts.
        if "core.hookspath" not in now:
            held.pop("core.bare", None)
            tops = [os.path.realpath(path.parent / value) for value in held.get("core.worktree", ())]
            if all(beneath(top, self.scope.writable) for top in tops):
                held.pop("core.worktree", None)
        return held

    def _hold(
        self,
        path: Path,
        item: Item,
        tracked: Tracked,
        could_be_sandbox: Callable[[Path], bool],
        since: float | None,
    ) -> None:
        record, name = self.record, str(path)
        was = (record.trusted or {}).get(name)
        old = record.noticed.get(name, was)
        is_quiet = path.name.startswith("settings") and harmless.are_agent_settings(item.version[1])
        if is_quiet or tracked.any_in(path, item.checkout):
            self.trust(path, item.version)
            record.noticed[name] = old
            if old == item.version:
                del record.noticed[name]
        elif not could_be_sandbox(path):
            record.applied.append(name)
        elif _awaits_index(item, tracked, since):
            self._waiting[path] = since or time.monotonic()
        else:
            self._set_aside(path, item, old)

    def _set_aside(self, path: Path, item: Item, old: Version | None) -> None:
        """It is saved before it goes, so that a kill in between loses nothing."""
        record, name, root = self.record, str(path), self.scope.root_of(path)
        assert root
        held, restored = self._held_settings(path, item), old
        if held and len(held) <= _MAX_KEYS:
            earlier = record.settings_aside.get(name, {})
            if replaced := {key: earlier[key] for key in held if earlier.get(key, held[key]) != held[key]}:
                with suppress(GitFailed):
                    self._add_earlier(name, (item.version[0], git_settings.with_changes(b"", replaced)))
            record.settings_aside[name] = earlier | held
            known: Mapping[str, tuple[str, ...]] = {}
            with suppress(GitFailed):
                known = git_settings.parse(versions.text_of(old))
            with suppress(GitFailed):
                text = git_settings.with_changes(item.version[1], {key: known.get(key, ()) for key in held})
                restored = item.version[0], text
        elif versions.is_whole(item.version):
            self.keep(root, path, item.version)
        self.save()
        with folder_beneath(root, str(path.parent.relative_to(root))) as folder:
            if not (mode := os.fstat(folder).st_mode) & 0o200:
                os.fchmod(folder, mode | 0o200)
            if not versions.is_whole(item.version):
                os.rename(path.name, f"{path.name}.held.sample", src_dir_fd=folder, dst_dir_fd=folder)
                record.messages.append(f"{path} is too large or not a plain file, and was renamed.")
        if (now := versions.read(root, path)) and now != item.version and now[1] and versions.is_whole(now):
            self.keep(root, path, now)  # it was saved again meanwhile
        versions.write(root, path, restored)
        if record.noticed.pop(name, False) is not False:
            self.trust(path, old)

    def add_aside(self, path: Path, version: Version) -> None:
        """It may be the user's, so it replaces no earlier version. Those become NAME~1, NAME~2 and so on."""
        self.follow_writers()
        aside, name = self.record.aside, str(path)
        if (earlier := aside.get(name)) and earlier[1] != version[1]:
            self._add_earlier(name, earlier)
        aside[name] = version

    def _add_earlier(self, name: str, version: Version) -> None:
        aside, names = self.record.aside, (f"{name}~{number}" for number in count(1))
        aside[next(one for one in names if aside.get(one, version) == version)] = version

    def keep(self, root: Path, path: Path, version: Version) -> None:
        """Set aside a real file, and follow what is still written to it."""
        self.add_aside(path, version)
        if followed := self._followed.pop(name := str(path), None):
            followed[0].close()
        if versions.is_file(version) and len(self._followed) < _MAX_FOLLOWED:
            with suppress(OSError), open_beneath(root, str(path.relative_to(root))) as file:
                self._followed[name] = os.fdopen(os.dup(file.fileno()), "rb"), version


def _is_linked(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISREG((info := os.lstat(path)).st_mode) and info.st_nlink > 1
    return False


def _awaits_index(item: Item, tracked: Tracked, since: float | None) -> bool:
    """Git writes the files of a checkout first, and the index that tracks them last."""
    return item.checkout in tracked.locked and (since is None or time.monotonic() - since < _CHECKOUT_S)
