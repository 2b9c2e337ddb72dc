"""Keep a running sandbox's masks, read-only files and shadows mounted, and its shadows in sync."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aibox.access import open_files, shadows, versions
from aibox.access.activity import Activity
from aibox.access.alerts import Alerts
from aibox.access.dropped import Dropped
from aibox.access.ledger import Ledger
from aibox.access.masks import Masks
from aibox.access.setup import Setup
from aibox.access.shadows import Shadow
from aibox.access.watched_files import find_repository
from aibox.core import processes
from aibox.core.errors import AiboxError, Uncovered
from aibox.core.files import beneath
from aibox.core.plan import Mount
from aibox.core.text import one_line
from aibox.host.file_identity import folder_identity
from aibox.host.launch_cache import Stamp, stamp
from aibox.host.paths import ignores_case

_POLL_S = 0.002

_Files = dict[tuple[str, str | None], bytes]  # by path and identity


class Covers:
    """The caller has the ledger open around whatever changes a cover."""

    def __init__(self, activity: Activity, alerts: Alerts) -> None:
        self.paused = ""  # why, if the sandbox is
        self.stopped = ""  # why, if the runtime could only stop what it was to pause
        self._activity, self._alerts = activity, alerts
        self._covered: dict[Mount, str | None] = {}  # which file each is known to be mounted over
        self._parents: dict[Path, str | None] = {}
        self._stamps: dict[str, Stamp] | None = None  # of the shadows' two sides, at the last sync
        self._config_changed = False  # by the user, since the shadows were planned
        self._planned: object = None  # what the shadows were last planned from
        self._told_uncovered: set[str] = set()

    def load(self, setup: Setup, ledger: Ledger, *, same_sandbox: bool) -> None:
        planned = {mount.target for mount in setup.mounts if same_sandbox}
        self._covered = {mount: over for mount, over in self._covered.items() if mount.target in planned}
        self.paused = self.paused if same_sandbox else ""
        self._setup, self._ledger, self.masks = setup, ledger, Masks(setup, ledger.folder)
        self._dropped = Dropped(setup, self._activity.live)
        self._launched, self._stamps = setup.shadows(ledger.folder), None

    def rest(self) -> None:
        """No program is left."""
        self.paused = ""
        self._told_uncovered.clear()
        self._ledger.rest()

    @property
    def is_in_sync(self) -> bool:
        """By stamps, since events can be late."""
        return self._stamps is not None and all(stamp(side) == was for side, was in self._stamps.items())

    @property
    def is_as_launched(self) -> bool:
        return self._ledger.record.shadows == [(str(shadow.path), shadow.kind) for shadow in self._launched]

    @property
    def is_planned(self) -> bool:
        return self._planned == self._plan_inputs()

    def hold(self) -> bool:
        """See dropped.py. And where a disk ignores case, `.git/CONFIG` can be a name with no mount on it."""
        return self._activity.live.shares_kernel() and not ignores_case(self._ledger.project)

    def note_dropped(self) -> bool:
        """Whether any is bare. Also once it is paused, since a launch that is refused has let it go on."""
        bare, still_bare = self._dropped.look(self._covered)
        if still_bare:
            name = os.path.relpath(still_bare[0], self._ledger.project)
            with self._ledger.open():
                self.pause(f"the engine has dropped the mount that protects {name}")
        else:
            self._covered = {mount: over for mount, over in self._covered.items() if mount.target not in bare}
        return bool(bare)

    def plan_shadows(self) -> None:
        _, *inputs = self._plan_inputs()
        wanted = shadows.wanted(self._ledger.scope, self._ledger.folder, self._ledger.record.subfolders)
        for shadow in wanted:
            shadow.make()
        self.set_shadows(wanted)
        self._planned = self._ledger.record.shadows, *inputs

    def set_launched_shadows(self) -> None:
        self.set_shadows(shadow for shadow in self._launched if shadow.exists)

    def set_shadows(self, wanted: Iterable[Shadow]) -> None:
        before = self._ledger.shadows
        self._ledger.set_shadows(wanted)
        if self._activity.busy and (new := {*self._ledger.shadows} - {*before}):
            # But not the folder that the user's new `core.hooksPath` names: their hooks are on their way.
            in_git = [str(folder) for folder in self._ledger.scope.own_repositories()[1:]]
            self._ledger.doubt(
                str(one.path) for one in new if one.kind != "folder" or beneath(str(one.path), in_git)
            )
        self._parents = {one.path: folder_identity(str(one.path.parent)) for one in self._ledger.shadows}

    def shadow_new_repository(self, set_aside: set[str]) -> None:
        """After `git init` inside, hooks are to run there too. Until it has one, it can still be removed."""
        own = self._ledger.scope.own_repositories() if set_aside else []
        places = [str(place) for folder in own[1:] for place in (folder / "hooks", own[1] / "config")]
        if any(beneath(path, places) for path in set_aside):
            old = self._ledger.shadows
            self.plan_shadows()
            self._ledger.sync()
            for shadow in {*self._ledger.shadows} - {*old}:
                self._ledger.hand_back(shadow)
            self.renew()

    def sync(self, changed: set[str]) -> None:
        sides = [str(side) for shadow in self._ledger.shadows for side in (shadow.path, shadow.copy)]
        if any(beneath(path, sides) for path in changed):
            self._stamps = None
        if (stamps := {side: stamp(side) for side in sides}) == self._stamps:
            return
        configs = [shadow for shadow in self._ledger.shadows if shadow.kind == "config" and shadow.base()]
        # Not if it is gone: a new plan would make `hooks` again, under the user's `rm -rf .git`.
        self._config_changed |= any(shadow.real() not in ({}, shadow.base()) for shadow in configs)
        self._sync_shadows(configs)
        # A new hooks path needs its shadow before the user's hooks arrive in it.
        while self._config_changed:
            self.plan_shadows()
            self._config_changed = False
            self._sync_shadows(configs)
            self.renew()
        self._stamps = stamps

    def drop_lost_shadows(self) -> None:
        """With its file or folder gone there is no mount, so what comes in its place may be the sandbox's."""
        deadline, active = time.monotonic() + versions.SAVE_S * self._activity.busy, self._ledger.shadows
        while not all(shadow.exists for shadow in active) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        self._ledger.set_shadows(
            shadow
            for shadow in active
            if shadow.exists and self._parents.get(shadow.path) == folder_identity(str(shadow.path.parent))
        )

    def renew(self) -> None:
        """Mount again what the host has replaced or added."""
        if self.paused:
            return
        self._drop_doubtful_shadows()
        closing = [*self.masks.mounts(), *self._setup.read_only()]
        wanted = [*closing, *(shadow.mount for shadow in self._ledger.shadows)]
        now = {mount: _mount_point(mount.target) for mount in wanted}
        # A write in place takes the time off the end of `_mount_point`, and leaves the mount alone.
        known = {mount: (was := self._covered.get(mount) or "", was.rpartition("/")[0]) for mount in wanted}
        self._covered = now
        if not (lapsed := [mount for mount in wanted if now[mount] and now[mount] not in known[mount]]):
            return
        targets = [mount.target for mount in lapsed]
        bare = self._read_below(targets) if self._activity.busy and self.hold() else None
        try:
            self.masks.require_possible()
            self._activity.live.cover(lapsed, hold=self._activity.busy)
        except AiboxError as error:
            if isinstance(error, Uncovered):
                lapsed = [mount for mount in lapsed if mount.target in error.targets]
            if self._activity.live.is_running():
                self._go_without(lapsed, closing, error)
        if bare is not None:
            self._doubt_opened(targets, bare)

    def _read_below(self, targets: list[str]) -> _Files:
        """The real files that the host would run."""
        shadows = [shadow for shadow in self._ledger.shadows if str(shadow.path) in targets]
        paths = {shadow.path / name for shadow in shadows for name in shadow.real()}
        paths |= {Path(name) for name in self._ledger.record.trusted or () if beneath(name, targets)}
        root_of = self._ledger.scope.root_of
        return {
            (str(path), folder_identity(str(path))): versions.text_of(versions.read(root, path))
            for path in paths
            if (root := root_of(path))
        }

    def _doubt_opened(self, targets: list[str], bare: _Files) -> None:
        """What a program opened while it had no cover, it can still write under the new one."""
        names = {name for name, _ in self._read_below(targets)}
        if names := names | {path for path, _ in self._ledger.record.shadows if path in targets}:
            self._ledger.doubt(open_files.in_use(names, self._activity.live.pids() or processes.pids()))
        # Or it has written one since, and closed it.
        now = self._read_below(targets)
        self._ledger.doubt(file[0] for file, text in bare.items() if text and now.get(file, text) != text)

    def pause(self, cause: str) -> None:
        self.paused = one_line(f"the sandbox is paused, since {cause}")
        self._activity.live.pause()
        if self._activity.live.is_running():
            self._alerts.tell(self.paused, "Run `aibox stop` in another terminal.", paused=True)
            self._ledger.record.messages.append(self.paused.replace(" is ", " was ", 1))
        else:
            self.paused, self.stopped = "", one_line(f"the sandbox was stopped, since {cause}")
            self._alerts.tell(self.stopped, "The next run starts it again.", paused=True)

    def _go_without(self, lapsed: list[Mount], closing: list[Mount], error: AiboxError) -> None:
        self._covered = {mount: over for mount, over in self._covered.items() if mount not in lapsed}
        self._ledger.set_shadows(shadow for shadow in self._ledger.shadows if shadow.mount not in lapsed)
        exposed = [mount for mount in lapsed if mount in closing]
        name = os.path.relpath((exposed or lapsed)[0].target, self._ledger.project)
        if exposed:
            self.pause(f"{name} could not be covered ({error})")
        elif name not in self._told_uncovered:
            self._told_uncovered.add(name)
            self._ledger.record.messages.append(
                f"{name} could not be covered ({error}). Until `aibox stop`, what you change in it "
                "while a program runs is held back too."
            )

    def _sync_shadows(self, configs: list[Shadow]) -> None:
        before = [shadow.hooks_paths() for shadow in configs]
        try:
            self._ledger.sync()
        finally:  # it takes in what the user saves meanwhile too, which no later look would find
            self._config_changed |= before != [shadow.hooks_paths() for shadow in configs]

    def _plan_inputs(self) -> tuple[object, ...]:
        """Whether git tracks a file decides whether it has a shadow."""
        record = self._ledger.record
        has_files = any("/.git/" not in path for path, _ in record.shadows)
        found = find_repository(Path(self._ledger.project)) if has_files else None
        return record.shadows, dict(record.trusted or {}), found and stamp(f"{found.own}/index")

    def _drop_doubtful_shadows(self) -> None:
        """A replaced file counts as the user's only if no container of the sandbox could have done that."""
        known = (shadow.mount for shadow in self._ledger.shadows if shadow.mount in self._covered)
        replaced = [mount for mount in known if _mount_point(mount.target) != self._covered[mount]]
        if doubtful := self._activity.live.could_replace(replaced):
            self._covered = {mount: at for mount, at in self._covered.items() if mount not in doubtful}
            self._ledger.set_shadows(one for one in self._ledger.shadows if one.mount not in doubtful)


def _mount_point(path: str) -> str | None:
    """Changes when a mount on it may have lapsed, as it does if the same file is unlinked and put back."""
    identity = folder_identity(path)
    with suppress(OSError):
        info = os.lstat(path)
        # A write sets both times, and leaves the mount alone.
        if info.st_ctime_ns != info.st_mtime_ns and not stat.S_ISDIR(info.st_mode):
            return f"{identity}/{info.st_ctime_ns}"
    return identity
