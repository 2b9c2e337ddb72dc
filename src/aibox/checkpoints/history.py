"""Save the folder's state, and bring the log up to date with it: runs that ended, losses, and thinning."""

import errno
import marshal
import os
import sqlite3
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path
from types import TracebackType

from aibox.checkpoints import loss
from aibox.checkpoints.companion import CLOCK_TICK_NS, THIN_EVERY
from aibox.checkpoints.large_files import KEPT_DAYS, LargeFiles
from aibox.checkpoints.objects import NoRoom, Objects, no_room
from aibox.checkpoints.snapshot import Snapshot
from aibox.checkpoints.stamps import Stamps, Subject
from aibox.checkpoints.timeline import END, START, TURN, WAIT, Checkpoint, Timeline, spans, waits
from aibox.core import text, tree
from aibox.core.disposable import in_disposable
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.ui import Silent, Ui

KEPT_COUNT = 100
KEPT_BYTES = 2_000_000_000  # beyond what the folder has now, and what is kept for a loss
_KEPT_UNCHANGED = 10  # of the checkpoints after which nothing changed


class History:
    """The caller holds the timeline's lock. Without `ui`, what is left out is named at a later time."""

    def __init__(self, timeline: Timeline, subject: Subject, ui: Ui | None = None) -> None:
        self.timeline, self.subject, self.project = timeline, subject, subject[0]
        self._folder, self._ui = Path(timeline.folder), ui

    def __enter__(self) -> "History":
        self.large = LargeFiles(self._folder)
        try:
            self.objects = Objects(self._folder)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.objects.close()
        if isinstance(error, sqlite3.Error):
            raise self._explained(error) from error

    def keep_roots(self) -> None:
        """Go on saving each git folder outside the project. A run may have broken the way there."""
        tops = {one.tree for one in self.timeline.read()}
        roots = dict.fromkeys(
            [*self.subject[1], *(root for top in sorted(tops) for root in self.objects.nodes(top))]
        )
        self.subject = self.project, list(roots), *self.subject[2:]

    def save(self, *, starting: bool = False) -> str:
        """Returns the top tree of the folder as it is now. It stays until the next `save`.

        Large files are copied only for a run that is `starting`.
        """
        self.large = LargeFiles(self._folder)  # the lock may have been let go
        last, logged = Stamps.load(self.timeline.folder), self.timeline.read()
        try:
            now, large = self._snapshot(last)
        except NoRoom:
            freeable = self.large.freeable(running=bool(self.timeline.open_runs()))
            self.large.free([name for name, (_, is_needed) in freeable.items() if not is_needed])
            self._thin(last.tree if last else None, most_bytes=0)
            now, large = self._snapshot(last)
        self._log_runs(last.tree if last else logged[-1].tree if logged else now.tree, now.tree)
        running, ui = bool(self.timeline.open_runs()), self._ui or Silent()
        now.to_name += self.large.protect(Path(self.project), large, ui, running=running, starting=starting)
        if self._ui and now.to_name:
            self._ui.warn("\n".join(["checkpoints leave out:", *text.lines(now.to_name)]))
            now.to_name = []
        write_whole(self._folder / "stamps", marshal.dumps(vars(now)), 0o600)
        if self._is_time_to_thin():
            self._thin(now.tree, KEPT_BYTES)
        return now.tree

    def end_wait(self, run: str, time_ns: int) -> None:
        """In hindsight, since no prompt ended it: the user typed /clear, say, or a shell command."""
        now, last = self.save(), self.timeline.read()[-1]
        if last.time_ns < time_ns:
            top = self._as_of(time_ns, last.tree, now)
            self.objects.commit()
            self.timeline.add(top, run, TURN, time_ns=time_ns)

    def _snapshot(self, last: Stamps | None) -> tuple[Stamps, dict[int, str]]:
        """It comes with the paths of its large files, by their ids."""
        label = "Taking a checkpoint" if last else "Taking the first checkpoint of this folder"
        try:
            with (self._ui or Silent()).step(label, routine=bool(last)) as step:
                idle = not self.timeline.open_runs()
                now = (snapshot := Snapshot(self.objects, self.large, self.subject, last, step, idle)).take()
                self.objects.commit()
                self.large.save()
                return now, snapshot.large
        except (NoRoom, OSError, sqlite3.Error) as error:
            if not _is_full(error):
                raise
            self.objects.roll_back()
            self.large = LargeFiles(self._folder)
            self.large.forget(())
            self.objects.keep_only(self._needed_by([one.tree for one in self.timeline.read()], last))
            raise no_room(self._folder) from error

    def _needed_by(self, trees: list[str], last: Stamps | None) -> set[str]:
        needed: set[str] = set()
        for top in {*trees, *([last.tree] if last else [])}:
            needed |= self.objects.unseen(top, needed)
        return needed

    def _log_runs(self, last: str, now: str) -> None:
        """Log the start of each run that began with no checkpoint, and the end of each that is over."""
        events, settled = [], []
        for run in self.timeline.open_runs():
            (reason, ended_ns), live = run.read(), run.is_live()
            before = self._as_of(run.began_ns, last, now) if reason else ""
            after = self._as_of(ended_ns, last, now) if ended_ns else now
            if live or before != after:
                events += [(run.began_ns, before, run.name, START, reason)] * bool(reason)
                events += [(ended_ns or time.time_ns(), after, run.name, END, "")] * (not live)
            settled.append(run.remove if not live else lambda run=run: run.write(""))
        self.objects.commit()
        for time_ns, top, name, kind, reason in sorted(events):
            self._note_loss(top)
            self.timeline.add(top, name, kind, reason, time_ns)
        self._note_loss(now)
        for settle in settled:
            settle()

    def _as_of(self, time_ns: int, last: str, now: str) -> str:
        """The last snapshot, with those of the changes since then that were made before a time."""
        changes = self.objects.diff(last, now)
        logged = self.timeline.read()
        since_ns = min(logged[-1].time_ns if logged else 0, time_ns) - CLOCK_TICK_NS

        def changed_ns(path: str) -> int:
            """What was deleted, or came along with its folder, changed when the folder above it did."""
            for place in (path, *tree.parents(path), "."):
                with suppress(OSError):
                    if (at := os.lstat(f"{self.project}/{place}").st_ctime_ns) >= since_ns:
                        return at
            return time_ns

        earlier = {path: new for path, (_, new) in changes.items() if changed_ns(path) < time_ns}
        for parent in {parent for path, new in earlier.items() if new for parent in tree.parents(path)}:
            if parent in changes:
                earlier[parent] = changes[parent][1]
        return self.objects.changed(last, earlier) if earlier else last

    def _note_loss(self, now: str) -> None:
        """If a run has lost work since the log's last line, mark the last checkpoint before that."""
        logged = self.timeline.read()
        running = [logged[first] for first, end in spans(logged).values() if end == len(logged)]
        if running and logged[-1].tree != now:
            last = next(one for one in reversed(logged) if one.id)
            before = next(one.tree for one in reversed(logged) if one.kind != WAIT)  # no undo leads to that
            lost = self._note_large_loss(before, now, max(one.time_ns for one in running))
            if (lost := lost + loss.count(self.objects, self.project, before, now)) > last.lost:
                last.lost = lost
                self._rewrite(logged)
                self.timeline.mark_untold(last.id)

    def _note_large_loss(self, before: str, after: str, began_ns: int) -> int:
        """Returns how many large files an undo would bring back."""
        lost = self.large.note_lost(self.objects.diff(before, after), began_ns)
        lost = {path: is_kept for path, is_kept in lost.items() if not in_disposable(path)}
        self.timeline.note_unsaved([path for path, is_kept in lost.items() if not is_kept])
        return sum(lost.values())

    def _is_time_to_thin(self) -> bool:
        listed = [one for one in self.timeline.read() if one.id]
        return bool(listed) and (
            listed[-1].id % THIN_EVERY == 0
            or any(_is_old(one) and not one.lost for one in listed[:-1])
            or (self.objects.added_bytes > tree.CHUNK and self.objects.disk_bytes() > KEPT_BYTES)
        )

    def _thin(self, now: str | None, most_bytes: int) -> None:
        """Keep the newest checkpoints that fit the limits, and all that cannot be done without."""
        logged, objects = self.timeline.read(), self.objects
        runs, listed = spans(logged), [at for at, one in enumerate(logged) if one.id]
        waited = waits(logged)

        def with_end(at: int) -> set[int]:
            """And with each wait that one of the two ends, or that ends before the run's next checkpoint."""
            run, end = logged[at].run, runs[logged[at].run][1]
            until = next((one for one in listed if one > at and logged[one].run == run), end)
            own = (
                span
                for span in waited
                if logged[span[0]].run == run and (at <= span[1] < until or span[1] == end)
            )
            return {min(one, len(logged) - 1) for one in (at, end, *chain(*own))}

        essential = [at for at in listed if logged[at].lost] + listed[-1:]
        essential += [first for first, end in runs.values() if end == len(logged)]
        kept = {one for at in essential for one in with_end(at)} | {len(logged) - 1} - {-1}
        needed = self._needed_by([*(logged[at].tree for at in kept), *filter(None, [now])], None)
        count = size = 0
        for rank, at in enumerate(reversed(listed)):
            trees = {logged[one].tree for one in with_end(at)}
            if at in kept or (len(trees) == 1 and rank >= _KEPT_UNCHANGED):
                continue
            more = {digest for top in trees for digest in objects.unseen(top, needed)}
            count, size = count + 1, size + sum(objects.size(one) for one in more if one[-1] != "/")
            if count >= KEPT_COUNT or size > most_bytes or _is_old(logged[at]):
                break
            kept |= with_end(at)
            needed |= more
        # A run must not begin with a wait, which has no id to go back to.
        firsts = {logged[at].run: at for at in reversed(listed) if at in kept}
        kept = {at for at in kept if logged[at].kind == END or at >= firsts.get(logged[at].run, 0)}
        self._rewrite([logged[at] for at in sorted(kept)])
        objects.keep_only(needed)

    def _rewrite(self, logged: list[Checkpoint]) -> None:
        if logged:
            info = os.stat(self.timeline.log)
            write_whole(Path(self.timeline.log), "".join(one.line() for one in logged).encode(), 0o600)
            os.utime(self.timeline.log, ns=(info.st_atime_ns, info.st_mtime_ns))  # the last checkpoint's age

    def _explained(self, error: sqlite3.Error) -> AiboxError:
        if _is_full(error):
            return no_room(self._folder)
        return AiboxError(
            f"the checkpoints in {self._folder} are damaged ({error})", "To start afresh, delete that folder."
        )


def _is_old(checkpoint: Checkpoint) -> bool:
    return time.time_ns() - checkpoint.time_ns > KEPT_DAYS * 86400 * 10**9


def _is_full(error: BaseException) -> bool:
    return (
        isinstance(error, NoRoom)
        or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
        or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    )
