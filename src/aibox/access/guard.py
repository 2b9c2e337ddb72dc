"""The watcher's thread for one project.

Events do not say who wrote a file. Under a mount that holds, it was the user. Elsewhere it may have been the
sandbox, from the start of a run until no program is left in it.
"""

import os
import shlex
import socket
import stat
import threading
import time
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from select import select
from typing import NamedTuple

from aibox.access import changes, file_events, ownership, shadows
from aibox.access.displaced import Displaced
from aibox.access.dropped import Dropped
from aibox.access.ledger import Ledger
from aibox.access.masks import Masks
from aibox.access.setup import Setup
from aibox.access.shadows import Shadow
from aibox.access.watched_files import REPOSITORY_NAMES, find_repository, is_repository
from aibox.core.errors import AiboxError, Uncovered
from aibox.core.files import beneath
from aibox.core.plan import Mount
from aibox.core.text import one_line
from aibox.host import search_path
from aibox.host.file_identity import folder_identity
from aibox.host.launch_cache import Stamp, stamp
from aibox.host.paths import ignores_case, resolved
from aibox.runtimes import entry

_BATCH_S = 0.002  # lets a write finish, and bounds the work in a flood of events
_RETRY_S = 0.05
_SAVE_S = 0.1  # some editors remove a file before they write the new one
_TELL_S = 0.5  # a run that ends sooner names what was set aside by itself
_NAMED = 3
_LOOK_S = 2  # between looks at whether the sandbox and its programs still run


class Request(NamedTuple):
    connection: socket.socket
    verb: str
    terminal: str


class Guard(threading.Thread):
    _setup: Setup
    _ledger: Ledger

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder, self._mutex, self._working = folder, threading.Lock(), threading.Lock()
        self._requests: list[Request] | None = []  # None once it has ended
        self._woken, self._wake = socket.socketpair()
        self._runs: dict[socket.socket, str] = {}  # each with its terminal
        self._last_terminal = ""  # for news of a program that its run has left behind
        self._events: file_events.Events | None = None
        self._setup_stamp: Stamp = ()
        self._covered: dict[Mount, str | None] = {}  # which file each is known to be mounted over
        self._parents: dict[Path, str | None] = {}
        self._stamps: dict[str, Stamp] | None = None  # of the shadows' two sides, at the last sync
        self._config_changed = False  # by the user, since the shadows were planned
        self._planned: object = None  # what the shadows were last planned from
        self._busy = (folder / "busy").exists()  # if so, an earlier watcher was killed
        self._retry_s = 0.0  # how soon to try again what has failed, or had to wait
        self._unfinished, self._paused, self._may_have_news = False, "", True
        self._untold: dict[str, float] = {}  # what was set aside, and when
        self._stopped = ""  # why, if the runtime could only stop what it was to pause
        self._told_uncovered: set[str] = set()
        self._roots: object = None  # the folders that the events are of
        self.start()

    def submit(self, request: Request) -> bool:
        with self._mutex:
            if self._requests is None:
                return False
            self._requests.append(request)
            self._wake.send(b".")
            return True

    def pause_for_good(self) -> None:
        """Return between two steps, so that the process can end."""
        self._working.acquire()

    def run(self) -> None:
        try:
            with self._working:
                self._load()
            self._serve()
        except Exception:
            if (self._folder / "setup").exists():
                traceback.print_exc()
        finally:
            with self._mutex:
                left, self._requests = self._requests or [], None
            for connection in (
                *self._runs,
                *(request.connection for request in left),
                self._woken,
                self._wake,
            ):
                connection.close()
            if self._events:
                self._events.close()

    def _serve(self) -> None:
        looked = time.monotonic()
        while self._events and (self._folder / "setup").exists():
            awaited: list[file_events.Events | socket.socket] = [self._events, self._woken, *self._runs]
            ready = select(awaited, [], [], self._retry_s or (_TELL_S if self._untold else _LOOK_S))[0]
            if ready == [self._events]:
                time.sleep(_BATCH_S)
            with self._working:
                if self._woken in ready:
                    self._woken.recv(1024)
                    looked = time.monotonic()
                for connection in [one for one in self._runs if one in ready]:
                    with suppress(OSError):
                        connection.recv(1 << 16)  # that the run ends, or nothing if it was killed
                    del self._runs[connection]
                    self._answer(Request(connection, "end", ""))
                with self._mutex:
                    requests, self._requests = self._requests or [], []
                for request in requests:
                    self._answer(request)
                if due := time.monotonic() - looked >= _LOOK_S:
                    looked = time.monotonic()
                if due and not self._runs and not self._look():
                    self._note_stop()
                    (self._folder / "watched").unlink(missing_ok=True)
                    return
                if due or self._events in ready or self._retry_s:
                    self._step(thorough=due)
                if due:
                    self._displaced.look(self._live.could_replace)
                    self._mend_dropped()
                if self._untold and time.monotonic() - min(self._untold.values()) >= _TELL_S:
                    self._tell_set_aside()

    def _tell_set_aside(self) -> None:
        """At once, since it may be a file that the user has just saved."""
        still, self._untold = sorted(self._untold.keys() & self._ledger.set_aside), {}
        if names := [os.path.relpath(name, self._ledger.project) for name in still]:
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            review = ["aibox", "-C", self._ledger.project, "review", *(names if not more else ())]
            self._tell(
                f"held back, in case the sandbox wrote it: {', '.join(names[:_NAMED])}{more}",
                f"If it is yours, this brings it back: {shlex.join(review)}",
            )

    def _look(self) -> bool:
        """Whether the sandbox still runs. It has written all that it could before the step that follows."""
        running = self._live.is_running()
        if self._busy and not (running and self._live.has_programs()):
            self._step(thorough=True, patient=False)
            if not self._unfinished:
                self._busy, self._paused = False, ""
                self._told_uncovered.clear()
                (self._folder / "busy").unlink(missing_ok=True)
        return running

    def _answer(self, request: Request) -> None:
        refusal = notice = ""
        self._load()
        if request.verb == "end" and not self._runs:
            self._look()
        self._step(thorough=request.verb == "end")
        if request.verb == "check":
            if self._planned != self._plan_inputs():
                with self._ledger.open():
                    self._plan_shadows()
                self._step(again=True)
            refusal = "" if self._is_as_launched() else "out of date"
        elif request.verb == "begin":
            self._begin()
            if refusal := self._paused:
                self._live.pause()  # a cold launch lets a paused container go on
            else:
                self._runs[request.connection] = request.terminal
                self._last_terminal = request.terminal or self._last_terminal
        if request.verb != "check" and self._may_have_news:
            with self._ledger.open():
                notice, self._may_have_news = changes.notice(self._ledger), False
            self._untold = {}
        with suppress(OSError):
            request.connection.sendall(f"{refusal}\1{notice}\0\0".encode())
        if request.connection not in self._runs:
            request.connection.close()

    def _begin(self) -> None:
        self._note_stop()
        if not self._busy:
            self._busy, self._ownership.since_ns = True, time.time_ns()
            (self._folder / "busy").touch()
        if not self._is_as_launched():
            with self._ledger.open():
                self._set_shadows(shadow for shadow in self._launched if shadow.exists)
            self._step(again=True)

    def _is_as_launched(self) -> bool:
        return self._ledger.record.shadows == [(str(shadow.path), shadow.kind) for shadow in self._launched]

    def _load(self) -> None:
        """Take on what the latest cold launch has set up."""
        if (now := stamp(str(self._folder / "setup"))) == self._setup_stamp:
            return
        setup, old = Setup.load(self._folder), self._setup if self._events else None
        # The watcher may be older than this project's first launch.
        writable = setup.scope.writable
        search_path.narrow([one for one in os.get_exec_path() if not beneath(resolved(one), writable)])
        if old and (old.scope, old.entrance) == (setup.scope, setup.entrance):
            planned = {mount.target for mount in setup.mounts}
            self._covered = {mount: over for mount, over in self._covered.items() if mount.target in planned}
        else:
            self._covered, self._paused = {}, ""
        self._setup_stamp, self._setup, self._masks = now, setup, Masks(setup, self._folder)
        self._launched, self._stamps = setup.shadows(self._folder), None
        self._live = entry.live(setup.entrance)
        self._dropped = Dropped(setup, self._live)
        (self._folder / "watched").touch()
        (copies := self._folder / shadows.COPIES).mkdir(exist_ok=True)
        roots = (
            {root: folder_identity(root) for root in (*setup.scope.shown, str(copies))},
            setup.scope.private,
        )
        if roots == self._roots:
            with self._ledger.open():
                self._ledger.widen(setup.scope)
                self._mend_displaced(set())
            return
        if self._events:
            self._step()
            self._events.close()
        self._roots = roots
        self._events = file_events.watch(roots[0], self._is_skipped)
        self._ownership = ownership.Ownership([*setup.scope.writable, str(copies)])
        paths, self._ledger = self._events.walk(), Ledger(self._folder, setup.scope.project)
        self._displaced = Displaced(self._ledger)
        with self._ledger.open():
            if self._busy:  # so what is new may be the sandbox's
                self._ledger.add_repositories(_repositories(paths))
                self._ownership.since_ns = (self._folder / "busy").stat().st_ctime_ns
                self._ownership.note(paths)
                self._masks.note(paths)
                self._displaced.doubt_all()
            self._ledger.widen(setup.scope, _repositories(paths))
            self._mend_displaced(paths)
            self._set_shadows(self._ledger.shadows)
            if not self._busy:
                self._ledger.sweep(lambda: False, forget_deleted=True)

    def _is_skipped(self, folder: str) -> bool:
        return folder in self._setup.scope.private

    def _step(self, *, thorough: bool = False, patient: bool = True, again: bool = False) -> None:
        """Deal with all that has changed so far."""
        assert self._events
        paths = self._events.read()
        # Through a virtual machine, events can come after the last program has ended, or never.
        if thorough and not (self._events.is_complete and (patient or self._mounts_hold())):
            paths |= self._events.walk()
        if not (paths or again or self._retry_s) and self._is_quiet():
            return
        self._may_have_news = True
        could_be_sandbox = cache(lambda: self._busy or self._live.has_programs())
        failures: list[Exception] = []
        with self._ledger.open() as ledger:
            with _noting(failures):
                self._masks.note(paths)
            with _noting(failures):
                self._mend_displaced(paths)
            with _noting(failures):
                self._drop_lost_shadows()
                self._cover()
                self._displaced.confirm()
            ledger.add_repositories(_repositories(paths))
            ledger.follow_writers()
            held = ledger.set_aside
            self._unfinished = True
            with _noting(failures):
                if not ledger.is_settled:
                    ledger.sweep(
                        could_be_sandbox,
                        forget_deleted=not self._busy,
                        patient=patient,
                        mounts_hold=self._mounts_hold,
                    )
                self._unfinished = False
                self._shadow_new_repository(ledger.set_aside - held)
            self._untold |= dict.fromkeys(ledger.set_aside - held, time.monotonic())
            with _noting(failures):
                self._sync(paths)
            with _noting(failures):
                self._ownership.note(paths if self._busy else ())
                self._ownership.mend(self._live, now=thorough or self._unfinished)
            left = failures or self._ownership.pending or ledger.is_waiting
            self._retry_s = min(max(self._retry_s * 1.5, _RETRY_S), _LOOK_S) if left else 0

    def _mounts_hold(self) -> bool:
        """See dropped.py. And where a disk ignores case, `.git/CONFIG` can be a name with no mount on it."""
        return self._live.shares_kernel() and not ignores_case(self._ledger.project)

    def _mend_dropped(self) -> None:
        """Also once it is paused, since a launch that is then refused has let it go on."""
        if not self._busy:
            return
        bare, still_bare = self._dropped.look(self._covered)
        if still_bare:
            name = os.path.relpath(still_bare[0], self._ledger.project)
            with self._ledger.open():
                self._pause(f"the engine has dropped the mount that protects {name}")
            self._may_have_news = True
        elif bare:
            self._covered = {mount: over for mount, over in self._covered.items() if mount.target not in bare}
            self._step(again=True)

    def _is_quiet(self) -> bool:
        """By stamps, since events can be late. Each launch waits for this several times."""
        if self._stamps is None or not self._ledger.is_settled:
            return False
        return all(stamp(side) == known for side, known in self._stamps.items())

    def _shadow_new_repository(self, set_aside: set[str]) -> None:
        """After `git init` inside, hooks are to run there too. Until it has one, it can still be removed."""
        own = self._ledger.scope.own_repositories() if set_aside else []
        places = [str(place) for folder in own[1:] for place in (folder / "hooks", own[1] / "config")]
        if any(beneath(path, places) for path in set_aside):
            old = self._ledger.shadows
            self._plan_shadows()
            self._ledger.sync()
            for shadow in {*self._ledger.shadows} - {*old}:
                self._ledger.hand_back(shadow)
            self._cover()

    def _sync(self, paths: set[str]) -> None:
        sides = [str(side) for shadow in self._ledger.shadows for side in (shadow.path, shadow.copy)]
        if any(beneath(path, sides) for path in paths):
            self._stamps = None
        if (stamps := {side: stamp(side) for side in sides}) == self._stamps:
            return
        configs = [shadow for shadow in self._ledger.shadows if shadow.kind == "config" and shadow.base()]
        self._config_changed |= any(shadow.base() != shadow.real() for shadow in configs)
        self._sync_shadows(configs)
        # A new hooks path needs its shadow before the user's hooks arrive in it.
        while self._config_changed:
            self._plan_shadows()
            self._config_changed = False
            self._sync_shadows(configs)
            self._cover()
        self._stamps = stamps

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

    def _plan_shadows(self) -> None:
        _, *inputs = self._plan_inputs()
        wanted = shadows.wanted(self._ledger.scope, self._folder, self._ledger.record.subfolders)
        for shadow in wanted:
            shadow.make()
        self._set_shadows(wanted)
        self._planned = self._ledger.record.shadows, *inputs

    def _set_shadows(self, wanted: Iterable[Shadow]) -> None:
        self._ledger.set_shadows(wanted)
        self._parents = {one.path: folder_identity(str(one.path.parent)) for one in self._ledger.shadows}

    def _drop_lost_shadows(self) -> None:
        """With its file or folder gone there is no mount, so what comes in its place may be the sandbox's."""
        deadline, active = time.monotonic() + _SAVE_S * self._busy, self._ledger.shadows
        while not all(shadow.exists for shadow in active) and time.monotonic() < deadline:
            time.sleep(_BATCH_S)
        self._ledger.set_shadows(
            shadow
            for shadow in active
            if shadow.exists and self._parents.get(shadow.path) == folder_identity(str(shadow.path.parent))
        )

    def _drop_doubtful_shadows(self) -> None:
        """A replaced file counts as the user's only if no container of the sandbox could have done that."""
        known = (shadow.mount for shadow in self._ledger.shadows if shadow.mount in self._covered)
        replaced = [mount for mount in known if _mount_point(mount.target) != self._covered[mount]]
        if doubtful := self._live.could_replace(replaced):
            self._covered = {mount: at for mount, at in self._covered.items() if mount not in doubtful}
            self._ledger.set_shadows(one for one in self._ledger.shadows if one.mount not in doubtful)

    def _mend_displaced(self, changed: set[str]) -> None:
        held = self._ledger.set_aside
        lost = self._displaced.mend(changed, self._setup.fixed, self._masks, self._live.could_replace)
        self._untold |= dict.fromkeys(self._ledger.set_aside - held, time.monotonic())
        if lost:
            name = os.path.relpath(lost[0], self._ledger.project)
            self._pause(f"{name} is read_only, and a container could have moved or replaced it")

    def _cover(self) -> None:
        """Mount again what the host has replaced or added."""
        if self._paused:
            return
        self._drop_doubtful_shadows()
        closing = [*self._masks.mounts(), *self._setup.read_only()]
        wanted = [*closing, *(shadow.mount for shadow in self._ledger.shadows)]
        now = {mount: _mount_point(mount.target) for mount in wanted}
        # A write in place takes the time off the end of `_mount_point`, and leaves the mount alone.
        known = {mount: (was := self._covered.get(mount) or "", was.rpartition("/")[0]) for mount in wanted}
        if not (lapsed := [mount for mount in wanted if now[mount] and now[mount] not in known[mount]]):
            self._covered = now
            return
        self._covered = now
        try:
            self._masks.require_room()
            self._live.cover(lapsed, hold=self._busy)
        except AiboxError as error:
            if not self._live.is_running():
                return
            if isinstance(error, Uncovered):
                lapsed = [mount for mount in lapsed if mount.target in error.targets]
            self._covered = {mount: now[mount] for mount in now if mount not in lapsed}
            self._ledger.set_shadows(shadow for shadow in self._ledger.shadows if shadow.mount not in lapsed)
            exposed = [mount for mount in lapsed if mount in closing]
            name = os.path.relpath((exposed or lapsed)[0].target, self._ledger.project)
            if exposed:
                self._pause(f"{name} could not be covered ({error})")
            elif name not in self._told_uncovered:
                self._told_uncovered.add(name)
                self._ledger.record.messages.append(
                    f"{name} could not be covered ({error}). Until `aibox stop`, what you change in it "
                    "while a program runs is held back too."
                )

    def _pause(self, cause: str) -> None:
        self._paused = one_line(f"the sandbox is paused, since {cause}")
        self._live.pause()
        if not self._live.is_running():
            self._stopped = one_line(f"the sandbox was stopped, since {cause}")
            self._tell(self._stopped, "The next run starts it again.")
            self._paused = ""
            return
        self._tell(self._paused, "Run `aibox stop` in another terminal.")
        self._ledger.record.messages.append(self._paused.replace(" is ", " was ", 1))

    def _note_stop(self) -> None:
        """For the next run. One that the stop has ended may be detached, and would tell nobody."""
        if self._stopped:
            with self._ledger.open():
                self._ledger.record.messages.append(self._stopped)
            self._stopped, self._may_have_news = "", True

    def _tell(self, news: str, advice: str) -> None:
        """On the terminal of each run, with a bell, since the user may be in another window."""
        first, second = f"aibox: {one_line(news)}", one_line(advice)
        if (
            self._runs and not self._paused
        ):  # over the top rows, and the cursor stays where the program has it
            text = f"\a\x1b7\x1b[H\x1b[0;7m{first}\x1b[K\r\n{second}\x1b[K\x1b8"
        else:
            text = f"\a\r\n{first}\r\n{second}\r\n"
        flags = os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK
        for terminal in {*self._runs.values()} - {""} or {self._last_terminal}:
            with suppress(OSError), open(os.open(terminal, flags), "w") as screen:
                screen.write(text)


@contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    """Whatever a sandbox does to make one part of a step fail, the others go on."""
    try:
        yield
    except Exception as error:
        failures.append(error)
        if not isinstance(error, OSError | AiboxError):
            traceback.print_exc()


def _mount_point(path: str) -> str | None:
    """Changes when a mount on it may have lapsed, as it does if the same file is unlinked and put back."""
    identity = folder_identity(path)
    with suppress(OSError):
        info = os.lstat(path)
        # A write sets both times, and leaves the mount alone.
        if info.st_ctime_ns != info.st_mtime_ns and not stat.S_ISDIR(info.st_mode):
            return f"{identity}/{info.st_ctime_ns}"
    return identity


def _repositories(paths: Iterable[str]) -> set[Path]:
    parts = (path.rpartition("/") for path in paths)
    folders = {folder for folder, _, name in parts if name.lower() in REPOSITORY_NAMES}
    return set(filter(is_repository, map(Path, folders)))
