"""The end of a `--copy`: dropped if it holds nothing new, else kept, however its run ended."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from aibox.config import closed, lineage
from aibox.context import Context
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.names import Project, Sandbox
from aibox.detached import client
from aibox.environment import kits
from aibox.host import launch_cache, self_command
from aibox.runtimes.protocol import system_files
from aibox.ssh import hosts
from aibox.store.client import Wiring
from aibox.workspaces import expiry, messages
from aibox.workspaces.apply import Taking
from aibox.workspaces.inside import changes, lifecycle
from aibox.workspaces.inside.changes import Work


@contextmanager
def concluded(context: Context) -> Iterator[None]:
    """Surround a launch. If it is of a copy, that is dropped or kept afterwards."""
    if not context.options.copy:
        yield
        return
    sweep(context)
    sandbox = context.sandbox
    with context.folders.lock(f"{sandbox.id}.copy"), _reaper(context):
        noted = [expiry.engine(context), sandbox.project.path, sandbox.workspace]
        write_whole(_marker(context, sandbox), json.dumps(noted).encode())
        try:
            yield
        except BaseException:
            with suppress(AiboxError):  # most likely the same one again
                _conclude(context, sandbox, tell=True)
            raise
        with _warning(context, sandbox):
            _conclude(context, sandbox, tell=not context.options.detach)  # else the next sweep tells


def sweep(context: Context, *, tell: bool = True) -> None:
    """Conclude the copies whose aibox was killed, and drop those that have expired."""
    for marker in sorted(expiry.markers(context).glob("[!.]*")):
        try:
            engine, path, name = json.loads(marker.read_bytes())
        except (FileNotFoundError, ValueError):
            continue
        sandbox = Sandbox(Project(path), name)
        launch = context.folders.lock(f"{sandbox.id}.copy", shared=True)
        if engine == expiry.engine(context) and launch.acquire(wait=False):
            with launch, _warning(context, sandbox):
                _conclude(context, sandbox, tell=tell)
    for due in expiry.due(context) if tell else ():
        with _warning(context, due.sandbox):
            _expire(context, due.sandbox)


def drop(
    context: Context, sandbox: Sandbox, *, unless_work: bool, still_applied: bool = False
) -> Work | None:
    """Stop a workspace and delete it, or return what keeps it. The caller holds `changing`."""
    runtime, path, name = context.runtime, sandbox.project.path, str(sandbox.workspace)
    launch_cache.withdraw(path, name)

    def stop(pipe: IO[bytes]) -> None:
        """While the job starts up. Else a program in the background could write after the last look."""
        runtime.stop([sandbox])
        pipe.write(b"stopped\n")
        if unless_work:
            pipe.flush()
            pipe.write(json.dumps(system_files(runtime, sandbox)).encode() + b"\n")

    dropped = lifecycle.Dropped()
    if runtime.store.exists():
        with context.ui.step(f"Looking through {name}" if unless_work else f"Dropping {name}"):
            taking = Taking(runtime.store, context.folders, context.ui, sandbox.project, name)
            dropped = taking.drop(Wiring(feed=stop), unless_work=unless_work, still_applied=still_applied)
    if dropped.kept_for is None:
        expiry.cancel(context, sandbox)
    # A large copy gets a reaper anyway. That finds it still marked, and so removes its sandbox too.
    if dropped.kept_for is None and not (dropped.in_trash and context.options.copy):
        runtime.remove(sandbox, salvage=False)
        forget(context, sandbox)
        _marker(context, sandbox).unlink(missing_ok=True)
    if dropped.in_trash:
        _start_reaper(context, subprocess.DEVNULL)
    return dropped.kept_for


def programs_in(context: Context, sandbox: Sandbox) -> list[str]:
    found = context.runtime.find(detailed=True)
    return [program for one in found if one.sandbox == sandbox for program in one.programs]


def tidy(context: Context) -> None:
    """What a reaper does, with nobody watching."""
    sweep(context, tell=False)
    if context.runtime.store.exists():
        context.runtime.store.call(lifecycle.empty_trash)


def _conclude(context: Context, sandbox: Sandbox, *, tell: bool) -> None:
    """A kept copy stays marked until the user has been told of it."""
    marker, alone = _marker(context, sandbox), context.folders.using(sandbox, alone=True)
    with context.folders.changing(sandbox):
        if not marker.exists() or not alone.acquire(wait=False):
            return  # someone has joined it, and a later sweep finds it
        with alone:
            if programs_in(context, sandbox) and client.running_in(context.runtime, sandbox):
                return  # a detached program that was started from inside holds no lock on the host
            work = drop(context, sandbox, unless_work=True)
        if work and tell:
            if not work.holds_work:
                expiry.begin(context, sandbox, work)
            context.ui.say(
                (messages.kept if work.holds_work else messages.kept_for_now)(context, sandbox, work)
            )
            marker.unlink()
    if work is None:
        for lock in Path(alone.path).parent.glob(f"{sandbox.id}.*"):
            lock.unlink(missing_ok=True)  # the name is never used again


def _expire(context: Context, sandbox: Sandbox) -> None:
    """Drop a copy whose time is up, if it is still as the user was told. Else it stays for good."""
    runtime, name = context.runtime, str(sandbox.workspace)
    with context.folders.changing(sandbox):
        if not (due := expiry.of(context, sandbox)) or context.folders.in_use(sandbox):
            return
        stopped = runtime.store.exists() and not runtime.entrance(sandbox)
        for work in runtime.store.call(changes.survey, sandbox.project.path, name) if stopped else ():
            if not work.applied and due.covers(work.with_system_files(system_files(runtime, sandbox))):
                drop(context, sandbox, unless_work=False)
                context.ui.say(f"Dropped {name} of {sandbox.project.path}, which has expired.")
        expiry.cancel(context, sandbox)


@contextmanager
def _warning(context: Context, sandbox: Sandbox) -> Iterator[None]:
    """A copy that cannot be concluded is kept, and must not hide the exit code of its program."""
    try:
        yield
    except AiboxError as error:
        context.ui.warn(f"{sandbox.workspace} is kept for now: {error.message}")


@contextmanager
def _reaper(context: Context) -> Iterator[None]:
    """Have a reaper ready in case this process dies, as it does when its terminal is closed."""
    with _start_reaper(context, subprocess.PIPE) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def _start_reaper(context: Context, stdin: int) -> "subprocess.Popen[bytes]":
    """It runs `tidy` when its input ends."""
    chosen = [context.project.path, context.runtime.name, context.options.context or ""]
    argv = [*self_command.PYTHON, "aibox.workspaces.reaper", *chosen]
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(
        argv, cwd="/", stdin=stdin, stdout=nowhere, stderr=nowhere, start_new_session=True
    )


def _marker(context: Context, sandbox: Sandbox) -> Path:
    return expiry.markers(context) / sandbox.id


def forget(context: Context, sandbox: Sandbox) -> None:
    kits.forget(context, sandbox)
    hosts.forget(context, sandbox)
    if sandbox.workspace:  # a project's closed network stays, as its table in the config does
        closed.forget(context.folders, sandbox)
    else:
        lineage.forget(context.folders, sandbox.project.path)
