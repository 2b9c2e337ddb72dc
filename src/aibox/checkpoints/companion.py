"""Take the checkpoints of one run: at its start, when its agents ask, and at its end. On the warm path.

While the stamps hold, a checkpoint is one more line in the log. Only otherwise is history.py imported.
"""

import os
import time

from aibox.checkpoints.stamps import CHANGED, SAME, UNSURE, Stamps, Subject
from aibox.checkpoints.timeline import END, START, TURN, WAIT, Checkpoint, OpenRun, Timeline, spans
from aibox.core import calls, debug
from aibox.core.errors import AiboxError
from aibox.host.locks import Lock
from aibox.host.terminal import tell
from aibox.runtimes.entry import Run, Watchdog

FRESH_S = 60  # for this long, a checkpoint also serves the next program that is no agent, if nothing changes
THIN_EVERY = 20  # checkpoints
_REQUESTS_PER_MINUTE = 120
# A program that began with no checkpoint waits at its end for a look at a project of this many entries, and
# as many more for each fifth of a second that it ran. A larger one is looked at in the background.
_QUICK_LOOK = 500
CLOCK_TICK_NS = 10_000_000  # by which a file's time can lag


class Checkpoints:
    """`folder` is the project's own in aibox's state. The watcher touches the file `changed`."""

    def __init__(self, run: Run, folder: str, subject: Subject, agents: list[str], changed: str) -> None:
        self._run, self._subject, self._agents, self._changed = run, subject, agents, changed
        self._timeline = Timeline(folder)
        self._open = OpenRun(self._timeline)
        self._watchdog: Watchdog | None = None
        self._ending: Lock | None = None
        self._is_unsure = False

    def __enter__(self) -> None:
        run, timeline = self._run, self._timeline
        is_agent, program = run.argv[0] in self._agents, os.path.basename(run.argv[0])
        reason = f"before {program.removeprefix('aibox-')}"
        try:
            with timeline.await_lock(), debug.Timed("checkpoint"):
                is_stale = is_agent or timeline.age_s() >= FRESH_S or timeline.is_older_than(self._changed)
                if is_stale or timeline.has_uncopied():
                    take(timeline, self._subject, self._open.name, START, reason, shown=True)
                    reason = ""
                self._open.lock.acquire()
                self._open.write(reason)
                tell_earlier_losses(timeline, _place(run))
        except (AiboxError, OSError) as error:
            if is_agent:
                raise _refusal(error) from error
            tell(f"warning: {_refusal(error).message}")
        else:
            # It also saves the end of a run that is killed, or whose terminal is closed.
            self._watchdog = Watchdog(self._end_in_background)
            if reason and not run.options.detach:
                run.on_end.append(self._glance_early)
        self._began = time.monotonic()
        own = timeline.folder, self._subject, self._agents, self._open.name
        run.handlers["checkpoint"] = calls.to(on_request, *own), _REQUESTS_PER_MINUTE
        run.handlers["wait"] = calls.to(on_wait, *own), _REQUESTS_PER_MINUTE
        if run.options.detach and self._watchdog:
            run.on_start.append(self._hold_ending)

    def _hold_ending(self) -> None:
        self._ending = self._timeline.ending(self._run.program_id)
        self._ending.acquire()

    def _glance_early(self) -> None:
        """While the watcher looks. Only a doubt holds afterwards, since the watcher may change files."""
        stamps = Stamps.load(self._timeline.folder)
        self._is_unsure = stamps is not None and self._glance(stamps) == UNSURE

    def _glance(self, stamps: Stamps) -> str:
        most = _QUICK_LOOK * (1 + (time.monotonic() - self._began) // 0.2)
        return stamps.glance(self._open.began_ns - CLOCK_TICK_NS, most)

    def __exit__(self, *_: object) -> None:
        if self._watchdog is None:
            return
        with self._watchdog:
            try:
                with self._timeline.await_lock(), debug.Timed("checkpoint at the end"):
                    if self._end():
                        self._watchdog.cancel()
                    if self._ending:
                        os.unlink(self._ending.path)
                    else:
                        tell_earlier_losses(self._timeline, _place(self._run))
            except (AiboxError, OSError) as error:  # the program's exit code matters more
                tell(f"warning: {_refusal(error).message}")
            finally:
                self._open.lock.release()

    def _end(self) -> bool:
        """False if that is left to the watchdog."""
        reason, _ = self._open.read()
        if reason and self._is_unsure:
            stamps, verdict = None, UNSURE
        elif (stamps := Stamps.load(self._timeline.folder)) is None:
            verdict = CHANGED
        elif reason and not self._ending:
            verdict = self._glance(stamps)
        else:
            verdict = stamps.compare()

        if verdict == UNSURE:
            self._open.write(reason, time.time_ns())
            return False
        if not (stamps and verdict == SAME and self._end_unchanged(stamps)):
            self._open.lock.release()
            _save(self._timeline, self._subject, shown=True)
        elif reason:
            return True
        if not self._ending and (line := loss_line(self._timeline, self._open.name, self._run)):
            tell(line)
        return True

    def _end_unchanged(self, stamps: Stamps) -> bool:
        """False if the log lacks what the last snapshot found, so that history.py must look for a loss."""
        if self._timeline.has_uncopied():  # or take away the link that stood in for a copy
            return False
        if not self._open.read()[0]:
            if not _is_logged(self._timeline.read(), stamps):
                return False
            self._timeline.add(stamps.tree, self._open.name, END)
        self._open.remove()
        return True

    def _end_in_background(self) -> None:
        os.nice(10)
        stamps = Stamps.load(self._timeline.folder)
        same = stamps is not None and stamps.compare() == SAME  # with no lock, which a launch would wait for
        if not self._open.exists():
            return
        with self._timeline.lock:
            if not self._open.exists() or (stamps and same and self._end_unchanged(stamps)):
                return
        from aibox.host.self_command import PYTHON

        # A new process, since on macOS SQLite does not survive a fork.
        os.execv(PYTHON[0], [*PYTHON, "aibox.checkpoints", self._timeline.folder])


def take(
    timeline: Timeline, subject: Subject, run: str, kind: str, reason: str = "", *, shown: bool = False
) -> None:
    """The caller holds the timeline's lock. With `shown`, progress and what is left out go to stderr."""
    stamps, logged = Stamps.load(timeline.folder), timeline.read()
    if not (
        stamps
        and stamps.subject == subject
        and not (shown and stamps.to_name)
        and not (kind == START and timeline.has_uncopied())
        and _is_logged(logged, stamps)
        and max(one.id for one in logged) % THIN_EVERY
        and all(other.is_live() and not other.read()[0] for other in timeline.open_runs())
        and stamps.compare(objects=kind == END) == SAME
    ):
        tree = _save(timeline, subject, shown=shown, starting=kind == START)
        logged = timeline.read()
    else:
        tree = stamps.tree
    if not (kind == TURN and _last_serves(logged, tree, run)):
        timeline.add(tree, run, kind, reason)
    elif logged[-1].kind == WAIT:
        timeline.add(tree, run, kind)


def _last_serves(logged: list[Checkpoint], tree: str, run: str) -> bool:
    """Whether the last listed checkpoint is the run's own, and nothing has changed since."""
    listed = max((at for at, one in enumerate(logged) if one.id), default=0)
    return {(one.tree, one.run) for one in logged[listed:]} == {(tree, run)}


def on_request(
    run: Run, folder: str, subject: Subject, agents: list[str], name: str, kind: str, agent: str, number: int
) -> str:
    """For the channel."""
    if kind not in (START, TURN, END):
        raise AiboxError("the request has the wrong fields")
    name, timeline = _name_of(name, agents, agent, number), Timeline(folder)
    if kind in (START, END) and not number:
        raise AiboxError("a run's own start and end are not for its sandbox to say")
    reason = {START: f"before {agent}", TURN: f"before a turn of {agent}"}.get(kind, "")
    try:
        with timeline.lock:
            take(timeline, subject, name, kind, reason)
            return loss_line(timeline, name, run) if kind == END else ""
    except (AiboxError, OSError) as error:
        raise _refusal(error) from error


def on_wait(
    _: Run,
    folder: str,
    subject: Subject,
    agents: list[str],
    name: str,
    agent: str,
    number: int,
    worked_ms: int,
) -> None:
    """For the channel. An agent waits for a prompt, and left its last wait that long ago."""
    name, timeline = _name_of(name, agents, agent, number), Timeline(folder)
    began_ns = time.time_ns() - max(worked_ms, 0) * 10**6
    try:
        with timeline.lock:
            if not _is_open(logged := timeline.read(), name):
                return  # it came late, and would open the run again
            if [one.kind for one in logged if one.run == name][-1] == WAIT:
                from aibox.checkpoints.history import History

                with History(timeline, subject) as history:
                    history.end_wait(name, began_ns)
            take(timeline, subject, name, WAIT)
    except (AiboxError, OSError) as error:
        raise _refusal(error) from error


def _name_of(run: str, agents: list[str], agent: str, number: int) -> str:
    """`number` tells the agents of one run apart, and 0 is the run's own program."""
    if agent not in agents or not 0 <= number < 2**32:
        raise AiboxError("the request has the wrong fields")
    return f"{run}/{number}" if number else run


def loss_line(timeline: Timeline, name: str, run: Run) -> str:
    """How to get back what a run lost, if anything. It names the checkpoint before the greatest loss."""
    logged = timeline.read()
    own = [at for at, one in enumerate(logged) if one.run == name]
    # An agent that was typed in a shell has had its own line.
    told = {one.run for one in logged if one.kind == END and one.run != name}
    during = [one for one in logged[own[0] :] if one.run not in told] if own else []
    worst = max(during, key=lambda one: one.lost, default=None)
    if not (worst and worst.lost):
        return ""
    timeline.mark_told([one.id for one in during])
    return _advice("This run", worst, _place(run))


def tell_earlier_losses(timeline: Timeline, place: str) -> None:
    """Of runs that had no terminal at their end, or whose end was saved in the background."""
    timeline.tell_unsaved()
    if not (untold := timeline.untold()):
        return
    logged, still_open = timeline.read(), {run.name for run in timeline.open_runs()}
    waiting = {one.id for one in logged if one.run.partition("/")[0] in still_open}
    losses = sorted((one for one in logged if one.id in {*untold} - waiting), key=lambda one: one.lost)
    for worst in {one.run: one for one in losses}.values():
        program, when = worst.reason.split()[-1], time.strftime("%H:%M", time.localtime(worst.time_ns / 1e9))
        tell(_advice(f"The run of {program} at {when}", worst, place))
    timeline.mark_told([id for id in untold if id not in waiting])


def _advice(who: str, before: Checkpoint, place: str) -> str:
    import shlex

    from aibox.core.text import one_line

    command = shlex.join(["aibox", *(["-C", place] if place else []), "undo", str(before.id)])
    return one_line(f"{who} deleted or overwrote work that exists nowhere else. To get it back: {command}")


def _place(run: Run) -> str:
    """The project, if a command has to name it."""
    return run.project if run.options.directory else ""


def _is_open(logged: list[Checkpoint], run: str) -> bool:
    return spans(logged).get(run, (0, -1))[1] == len(logged)


def _is_logged(logged: list[Checkpoint], stamps: Stamps) -> bool:
    return bool(logged) and logged[-1].tree == stamps.tree


def _save(timeline: Timeline, subject: Subject, *, shown: bool, starting: bool = False) -> str:
    from aibox.checkpoints.history import History
    from aibox.console.terminal import Terminal

    with History(timeline, subject, Terminal() if shown else None) as history:
        return history.save(starting=starting)


def _refusal(error: AiboxError | OSError) -> AiboxError:
    cause, hint = (error.message, f"{error.hint} ") if isinstance(error, AiboxError) else (str(error), "")
    return AiboxError(
        f"cannot take a checkpoint: {cause}",
        f"No agent starts without one. {hint}To do without: aibox config set checkpoints false",
    )
