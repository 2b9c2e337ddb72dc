"""The watcher's thread for one project. It answers runs, and deals with each change in the folder."""

import os
import socket
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from select import select
from typing import NamedTuple

from aibox.access import alerts, changes, file_events, shadows
from aibox.access.activity import Activity
from aibox.access.covers import Covers
from aibox.access.displaced import Displaced
from aibox.access.ledger import CHANGED, Ledger
from aibox.access.ownership import Ownership
from aibox.access.setup import Setup
from aibox.access.watched_files import places_among
from aibox.core.arguments import Options
from aibox.core.calls import Check
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.host import launch_cache, search_path
from aibox.host.file_identity import folder_identity
from aibox.host.launch_cache import Stamp, stamp
from aibox.host.paths import resolved
from aibox.runtimes import entry

_BATCH_S = 0.002  # lets a write finish, and bounds the work in a flood of events
_RETRY_S = 0.05
_REREAD_S = 0.1  # between readings of the files that have no cover
_REREAD_SHARE = 0.02  # of a core, so many files are read less often
_LOOK_S = 2  # between looks at whether the sandbox and its programs still run


class Request(NamedTuple):
    connection: socket.socket
    verb: str
    terminal: str = ""
    checks: tuple[Check, ...] = ()  # of a launch cache, which are quicker here


class Guard(threading.Thread):
    _setup: Setup
    _ledger: Ledger

    def __init__(self, folder: Path) -> None:
        super().__init__(daemon=True)
        self._folder, self._mutex, self._working = folder, threading.Lock(), threading.Lock()
        self._requests: list[Request] | None = []  # None once it has ended
        self._woken, self._wake = socket.socketpair()
        self._activity, self._alerts = Activity(folder), alerts.Alerts()
        self._covers, self._runs = Covers(self._activity, self._alerts), self._alerts.runs
        self._events: file_events.Events | None = None
        self._roots: object = None  # the folders that the events are of
        self._setup_stamp: Stamp = ()
        self._retry_s = 0.0  # how soon to try again what has failed, or had to wait
        self._reread_at = 0.0
        self._unfinished, self._may_have_news = False, True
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
            for connection in (*self._runs, *(one.connection for one in left), self._woken, self._wake):
                connection.close()
            if self._events:
                self._events.close()

    def _serve(self) -> None:
        looked = time.monotonic()
        while self._events and (self._folder / "setup").exists():
            awaited: list[file_events.Events | socket.socket] = [self._events, self._woken, *self._runs]
            timeout_s = self._retry_s or (alerts.DELAY_S if self._alerts.untold else _LOOK_S)
            if rereads := self._activity.busy and self._ledger.has_uncovered:
                timeout_s = min(timeout_s, max(self._reread_at - time.monotonic(), 0))
            ready = select(awaited, [], [], timeout_s)[0]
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
                    self._answer(Request(connection, "end"))
                with self._mutex:
                    requests, self._requests = self._requests or [], []
                for request in requests:
                    self._answer(request)
                if time.monotonic() - looked >= _LOOK_S:
                    looked = time.monotonic()
                    if not self._look():
                        self._note_stop()
                        (self._folder / "watched").unlink(missing_ok=True)
                        return
                    self._displaced.look(self._activity.live.could_replace)
                    if self._activity.busy and self._covers.note_dropped():
                        self._step(again=True)
                elif (rereads and self._reread()) or self._events in ready or self._retry_s:
                    self._step()
                self._alerts.tell_set_aside(self._ledger)

    def _reread(self) -> bool:
        if (now := time.monotonic()) < self._reread_at:
            return False
        began, has_changed = time.thread_time(), self._ledger.reread()
        self._reread_at = now + min(max((time.thread_time() - began) / _REREAD_SHARE, _REREAD_S), _LOOK_S)
        return has_changed

    def _look(self) -> bool:
        """Judge all that the sandbox has written so far. Returns whether it still runs."""
        activity = self._activity
        running = bool(self._runs) or activity.live.is_running()
        is_over = activity.busy and not self._runs and not (running and activity.live.has_programs())
        clocks = activity.clocks()
        if clocks != activity.judged:
            self._ledger.reread()
        self._step(thorough=True, patient=not is_over)
        if not (self._unfinished or self._ledger.is_waiting or self._ownership.pending):
            activity.judged = clocks
        if is_over and not self._unfinished:
            activity.end()
            self._covers.rest()
        return running

    def _answer(self, request: Request) -> None:
        self._load()
        if request.verb == "end":
            self._look()
        else:
            self._step()
        refusal = notice = ""
        if request.verb == "check":
            refusal = "" if self._is_current(request.checks) else "out of date"
        elif request.verb == "begin":
            refusal = self._begin(request)
        if request.verb != "check" and self._may_have_news:
            with self._ledger.open():
                notice, self._may_have_news = changes.notice(self._ledger), False
            self._alerts.untold.clear()
        with suppress(OSError):
            request.connection.sendall(f"{refusal}\1{notice}\0\0".encode())
        if request.connection not in self._runs:
            request.connection.close()

    def _is_current(self, checks: tuple[Check, ...]) -> bool:
        if not self._covers.is_planned:
            with self._ledger.open():
                self._covers.plan_shadows()
            self._step(again=True)
        return self._covers.is_as_launched and launch_cache.passes(checks, Options())

    def _begin(self, request: Request) -> str:
        """Returns why the run cannot begin, if so."""
        self._note_stop()
        if not self._activity.busy:
            self._ownership.since_ns = time.time_ns()
        if is_other := not self._covers.is_as_launched:
            with self._ledger.open():
                self._covers.set_launched_shadows()
        self._activity.begin()
        if is_other:
            self._step(again=True)
        if self._covers.paused:
            self._activity.live.pause()  # a cold launch lets a paused container go on
        else:
            self._alerts.add_run(request.connection, request.terminal)
        return self._covers.paused

    def _load(self) -> None:
        """Take on what the latest cold launch has set up."""
        if (now := stamp(str(self._folder / "setup"))) == self._setup_stamp:
            return
        setup, old = Setup.load(self._folder), self._setup if self._events else None
        scope, same = setup.scope, old and (old.scope, old.entrance) == (setup.scope, setup.entrance)
        # The watcher may be older than this project's first launch.
        search_path.narrow([one for one in os.get_exec_path() if not beneath(resolved(one), scope.writable)])
        self._setup_stamp, self._setup, self._activity.live = now, setup, entry.live(setup.entrance)
        self._ledger = self._ledger if old else Ledger(self._folder, scope.project)
        self._covers.load(setup, self._ledger, same_sandbox=bool(same))
        (self._folder / "watched").touch()
        (copies := self._folder / shadows.COPIES).mkdir(exist_ok=True)
        roots = {root: folder_identity(root) for root in (*scope.shown, *scope.writable, str(copies))}
        if (roots, scope.private) == self._roots:
            with self._ledger.open():
                self._ledger.widen(scope)
                self._mend_displaced(set())
            return
        if self._events:
            if self._activity.busy:
                self._step()
            self._events.close()
        self._roots = roots, scope.private
        self._events = file_events.watch(roots, lambda folder: folder in self._setup.scope.private)
        self._ownership = Ownership([*scope.writable, str(copies)], scope.mounted)
        self._displaced = Displaced(self._ledger)
        self._note_change()
        with self._ledger.open():
            self._catch_up(self._events.walk())

    def _catch_up(self, paths: set[str]) -> None:
        """With what has changed while nothing watched. If it is `busy`, an earlier watcher was killed."""
        activity, ledger, places = self._activity, self._ledger, places_among(paths)
        ledger.resume(places)
        if activity.busy:
            self._ownership.since_ns = activity.busy_since_ns
            self._ownership.note(paths)
            self._covers.masks.note(paths)
            self._displaced.doubt_all()
        ledger.widen(self._setup.scope, places)
        self._mend_displaced(paths)
        self._covers.set_shadows(ledger.shadows)

        def could_be_sandbox(path: Path) -> bool:
            root = ledger.scope.root_of(path)
            return activity.ran_at_change_of(path, (up for up in path.parents if root in up.parents))

        if not activity.busy:
            clocks, activity.judged = activity.clocks(), None
            with suppress(OSError):  # the next step tries again
                ledger.sweep(
                    could_be_sandbox, forget_deleted=True, patient=False, mounts_hold=self._covers.hold
                )
                activity.judged = clocks

    def _step(self, *, thorough: bool = False, patient: bool = True, again: bool = False) -> None:
        """Deal with all that has changed so far. Each launch waits for this several times."""
        assert self._events
        paths, activity, covers = self._events.read(), self._activity, self._covers
        if paths:
            self._note_change()
        # Through a virtual machine, events can come after the last program has ended, or never.
        if thorough and not (self._events.is_complete and (patient or covers.hold())):
            paths |= self._events.walk()
        if not (paths or again or self._retry_s) and covers.is_in_sync and self._ledger.is_settled:
            return
        self._may_have_news = True
        could_be_sandbox = cache(activity.could_have_written)
        failures: list[Exception] = []
        with self._ledger.open() as ledger:
            at_first = ledger.set_aside
            with _noting(failures):
                covers.masks.note(paths)
            with _noting(failures):
                self._mend_displaced(paths)
            with _noting(failures):
                covers.drop_lost_shadows()
                covers.renew()
                self._displaced.confirm()
            ledger.add_places(places_among(paths))
            ledger.follow_writers()
            held = ledger.set_aside
            self._unfinished = True
            with _noting(failures):
                if not ledger.is_settled:
                    ledger.sweep(
                        lambda _: could_be_sandbox(),
                        forget_deleted=not activity.busy,
                        patient=patient,
                        mounts_hold=covers.hold,
                    )
                self._unfinished = False
                covers.shadow_new_repository(ledger.set_aside - held)
            self._alerts.note_set_aside(ledger.set_aside - held)
            with _noting(failures):
                covers.sync(paths)
            with _noting(failures):
                if (
                    (new := ledger.set_aside - at_first)
                    and not covers.paused
                    and (excess := ledger.excess(new))
                ):
                    covers.pause(f"{excess} wait for `aibox review`")
            with _noting(failures):
                self._ownership.note(paths if activity.busy else ())
                self._ownership.mend(activity.live, now=thorough or self._unfinished)
            left = failures or self._ownership.pending or ledger.is_waiting
            self._retry_s = min(max(self._retry_s * 1.5, _RETRY_S), _LOOK_S) if left else 0

    def _mend_displaced(self, changed: set[str]) -> None:
        held, could_replace = self._ledger.set_aside, self._activity.live.could_replace
        lost = self._displaced.mend(changed, self._setup.fixed, self._covers.masks, could_replace)
        self._alerts.note_set_aside(self._ledger.set_aside - held)
        if lost:
            name = os.path.relpath(lost[0], self._ledger.project)
            self._covers.pause(f"{name} is read_only, and a container could have moved or replaced it")

    def _note_change(self) -> None:
        with suppress(OSError):
            (self._folder / CHANGED).touch()

    def _note_stop(self) -> None:
        """For the next run. One that the stop has ended may be detached, and would tell nobody."""
        if self._covers.stopped:
            with self._ledger.open():
                self._ledger.record.messages.append(self._covers.stopped)
            self._covers.stopped, self._may_have_news = "", True


@contextmanager
def _noting(failures: list[Exception]) -> Iterator[None]:
    """Whatever a sandbox does to make one part of a step fail, the others go on."""
    try:
        yield
    except Exception as error:
        failures.append(error)
        if not isinstance(error, OSError | AiboxError):
            traceback.print_exc()
