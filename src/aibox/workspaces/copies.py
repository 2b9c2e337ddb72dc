"""Drop workspaces, and conclude each `--copy`: drop it if it holds nothing new, and otherwise keep it.

A copy has a marker on the host until it is concluded, so that a reaper or a later sweep can do that if its
aibox is killed.
"""

import json
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from aibox.config import closed, lineage
from aibox.context import Context
from aibox.core.errors import AiboxError, NotHere
from aibox.core.files import write_whole
from aibox.core.names import Project, Sandbox
from aibox.core.text import did_you_mean
from aibox.detached import client
from aibox.host import launch_cache, self_command
from aibox.runtimes.protocol import system_files
from aibox.ssh import hosts
from aibox.store.client import Wiring
from aibox.workspaces import expiry, messages
from aibox.workspaces.inside import changes, lifecycle
from aibox.workspaces.inside.changes import Work


@contextmanager
def concluded(context: Context) -> Iterator[None]:
    """Wrap a launch with `--copy`, and drop or keep the copy afterwards."""
    sweep(context)
    sandbox = context.sandbox
    with context.folders.lock(f"{sandbox.id}.copy"), _standby_reaper(context):
        record = [expiry.engine(context), sandbox.project.path, sandbox.workspace]
        write_whole(_marker(context, sandbox), json.dumps(record).encode())
        try:
            yield
        except BaseException:
            with suppress(AiboxError):  # most likely the same error again
                _conclude(context, sandbox, report=True)
            raise
        with _errors_as_warnings(context, sandbox):
            _conclude(
                context, sandbox, report=not context.options.detach
            )  # otherwise the next sweep reports it


def sweep(context: Context, *, report: bool = True) -> None:
    """Conclude the copies whose aibox was killed, and drop those that have expired."""
    for marker in sorted(expiry.markers(context).glob("[!.]*")):
        try:
            engine, path, name = json.loads(marker.read_bytes())
        except (FileNotFoundError, ValueError):
            continue
        sandbox = Sandbox(Project(path), name)
        launch = context.folders.lock(f"{sandbox.id}.copy", shared=True)
        if engine == expiry.engine(context) and launch.acquire(wait=False):
            with launch, _errors_as_warnings(context, sandbox):
                _conclude(context, sandbox, report=report)
    for due in expiry.due(context) if report else ():
        with _errors_as_warnings(context, due.sandbox):
            _expire(context, due.sandbox)


def drop(
    context: Context,
    sandbox: Sandbox,
    *,
    unless_work: bool,
    still_applied: bool = False,
    keep_settings: bool = False,
) -> Work | None:
    """Stop a workspace and delete it, or return the work that prevents that. The caller holds `changing`.

    Its remembered kits and network are also those of a workspace of that name on another engine.
    """
    from aibox.workspaces.apply import WorkspaceClient

    runtime, path, name = context.runtime, sandbox.project.path, str(sandbox.workspace)
    launch_cache.withdraw(path, name)

    def await_stop(pipe: IO[bytes]) -> None:
        """A running program could write after the job's scan."""
        stopping.result()
        pipe.write(b"stopped\n")
        if unless_work:
            pipe.flush()
            pipe.write(json.dumps(system_files(runtime, sandbox)).encode() + b"\n")

    dropped = lifecycle.Dropped()
    if runtime.store.exists():
        label = f"Looking through {name}" if unless_work else f"Dropping {name}"
        with context.ui.step(label, routine=True), ThreadPoolExecutor(1) as thread:
            stopping = thread.submit(runtime.stop_to_remove, sandbox)
            workspace = WorkspaceClient(runtime.store, context.folders, context.ui, sandbox.project, name)
            dropped = workspace.drop(
                Wiring(feed=await_stop), unless_work=unless_work, still_applied=still_applied
            )
    if dropped.kept_for is None:
        expiry.cancel(context, sandbox)
    # A large copy needs a reaper anyway, which finds its marker and removes the sandbox too.
    if dropped.kept_for is None and not (dropped.in_trash and context.options.copy):
        runtime.remove(sandbox, salvage=False)
        (hosts.forget if keep_settings else forget)(context, sandbox)
        _marker(context, sandbox).unlink(missing_ok=True)
    if dropped.in_trash:
        _start_reaper(context, subprocess.DEVNULL)
    return dropped.kept_for


def programs_in(context: Context, sandbox: Sandbox) -> list[str]:
    found = context.runtime.find(detailed=True)
    return [program for one in found if one.sandbox == sandbox for program in one.programs]


def names(context: Context) -> list[str]:
    """The project's workspaces in the store."""
    return context.runtime.store.listing(changes.list_names, context.project.path)


def missing(context: Context, name: str) -> AiboxError:
    known = names(context)
    hint = f"It has: {', '.join(known)}." if known else messages.HOW_TO_MAKE_ONE
    return NotHere(f"{context.project.path} has no workspace {name}", did_you_mean(name, known) + hint)


def forget(context: Context, sandbox: Sandbox) -> None:
    from aibox.environment import kits

    kits.forget(context, sandbox)
    hosts.forget(context, sandbox)
    if sandbox.workspace:  # a project's closed network stays, as its table in the config does
        closed.forget(context.folders, sandbox)
    else:
        lineage.forget(context.folders, sandbox.project.path)


def reap(context: Context) -> None:
    """The reaper's work. It has no terminal, so it reports nothing."""
    sweep(context, report=False)
    if context.runtime.store.exists():
        context.runtime.store.call(lifecycle.empty_trash)


def _conclude(context: Context, sandbox: Sandbox, *, report: bool) -> None:
    """A kept copy stays marked until the user has been told of it."""
    marker, alone = _marker(context, sandbox), context.folders.using(sandbox, alone=True)
    with context.folders.changing(sandbox):
        if not marker.exists() or not alone.acquire(wait=False):
            return  # someone has joined it, and a later sweep finds it
        with alone:
            if programs_in(context, sandbox) and client.running_in(context.runtime, sandbox):
                return  # a detached program that was started from inside holds no lock on the host
            work = drop(context, sandbox, unless_work=True)
        if work and report:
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
    """Drop an expired copy if it has not changed since the user was told. Otherwise it stays for good."""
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
def _errors_as_warnings(context: Context, sandbox: Sandbox) -> Iterator[None]:
    """A copy that cannot be concluded is kept, and must not hide the exit code of its program."""
    try:
        yield
    except AiboxError as error:
        context.ui.warn(f"{sandbox.workspace} is kept for now: {error.message}")


@contextmanager
def _standby_reaper(context: Context) -> Iterator[None]:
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
