"""Put a backup's contents in the store. A failure at any step leaves the old store whole."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, BinaryIO

from aibox.backup import create
from aibox.backup.inside import tar
from aibox.backup.inside.compression import CHUNK
from aibox.backup.inside.restore import Staged, abandon, require_ready, stage, swap_in
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.text import plural
from aibox.host import launch_cache
from aibox.host.locks import Lock
from aibox.runtimes.protocol import Found
from aibox.store import layout
from aibox.store.client import Wiring
from aibox.store.inside import swap


@dataclass(frozen=True)
class Request:
    archive: str
    project: str | None
    pairs: list[list[str]]
    logins: bool
    dry_run: bool


def restore(context: Context, request: Request, show: Callable[[Staged], None]) -> None:
    store = context.runtime.store
    with _open(request.archive) as file, one_at_a_time(context):
        staged = _stage(context, file, request)
        if request.dry_run:
            return show(staged)
        try:
            show(staged)
            parts = [change.part for change in staged.changes]
            live = programs(in_the_way(context, parts))
            context.ui.confirm(_question(staged, live))
            reason = "before-restore" if any(change.old for change in staged.changes) else None
            with cleared(context, parts, live, reason), context.ui.step("Swapping it in"):
                return store.stream(vouching(), swap_in, staged.name)
        except BaseException:
            with suppress(AiboxError):
                store.call(abandon, staged.name)
            raise


def _open(archive: str) -> BinaryIO:
    try:
        return open(os.path.expanduser(archive), "rb")
    except IsADirectoryError as error:
        hint = "Name a backup file in it. For a backup folder of aibox v1, use `aibox migrate FOLDER`."
        raise UsageError(f"cannot restore {archive}: it is a folder", hint) from error
    except OSError as error:
        hint = "Nothing was changed. `aibox config get backup_dir` says where backups go."
        raise AiboxError(f"cannot restore {archive}: {error.strerror}", hint) from error


def _stage(context: Context, file: BinaryIO, request: Request) -> Staged:
    store = context.runtime.store
    if not (file.seekable() or request.dry_run):
        store.call(require_ready)  # after a migration the command starts over, and a pipe cannot
    with context.ui.step("Unpacking and checking the backup") as step:

        def feed(stream: IO[bytes]) -> None:
            done, total = 0, os.fstat(file.fileno()).st_size
            while chunk := file.read(CHUNK):
                step.progress(done := done + stream.write(chunk), total)

        try:
            return store.stream(
                Wiring(feed=feed),
                stage,
                request.project,
                request.pairs,
                logins=request.logins,
                dry_run=request.dry_run,
            )
        except tar.BadArchive as error:
            name = os.path.basename(request.archive)
            raise AiboxError(f"cannot restore {name}: {error.message}", error.hint) from error


def _question(staged: Staged, live: list[str]) -> str:
    projects = [change for change in staged.changes if change.path]
    counts = {
        "replaces": sum(bool(it.old and it.new) for it in projects),
        "adds": sum(not it.old for it in projects),
        "removes": sum(not it.new for it in projects),
    }
    effects = [f"{verb} {plural(count, 'project')}" for verb, count in counts.items() if count]
    question = f"Restore this backup? It {', '.join(effects) or 'holds no project'}.{ending(live)}"
    return question + " A safety backup is made first." * any(change.old for change in staged.changes)


@contextmanager
def one_at_a_time(context: Context) -> Iterator[None]:
    lock = context.folders.lock("replacing")
    with context.ui.step("Waiting for another restore or migration"):
        lock.acquire()
    with lock:
        yield


def in_the_way(context: Context, parts: list[str]) -> list[Found]:
    """The sandboxes that mount any of these parts."""
    everyone = any(part.startswith("shared/") for part in parts)
    found = context.runtime.find(detailed=True)
    return [it for it in found if everyone or layout.project(it.sandbox.project.path) in parts]


def programs(found: list[Found]) -> list[str]:
    return sorted(f"{program} in {it.sandbox.name}" for it in found for program in it.programs)


def ending(live: list[str]) -> str:
    """A sentence for a question, after a space, or nothing."""
    return f" These programs are ended: {', '.join(live)}." if live else ""


@contextmanager
def cleared(context: Context, parts: list[str], named: list[str], reason: str | None) -> Iterator[None]:
    """Remove the sandboxes that use `parts`, and keep new ones out. With a `reason`, back up the store.

    The user has agreed to end the programs in `named`.
    """
    with ExitStack() as held:
        _take_store(context, held)
        with ExitStack() as saving:
            # Opened first, so that a folder that cannot be written ends nobody's program.
            backups = create.backups_of(context)
            file = saving.enter_context(create.new_file(backups)) if reason else None
            shutil.rmtree(
                launch_cache.folder(), ignore_errors=True
            )  # the warm path takes no lock on the store
            found = in_the_way(context, parts)
            if unnamed := [it for it in programs(found) if it not in named]:
                context.ui.confirm(f"Meanwhile {', '.join(unnamed)} started. End that too?")
            # Before the backup, which then holds their last words, and what was saved from their systems.
            with context.ui.step("Removing the sandboxes"):
                for it in found:
                    context.runtime.remove(it.sandbox)
            if reason and file:
                path, _ = create.fill(context, backups, file, reason=reason)
                context.ui.say(f"Saved the store as it was to {path}")
        yield


def vouching(feed: Callable[[IO[bytes]], object] = lambda stream: None) -> Wiring:
    """The host's side of `swap.await_host`. Then `feed` writes the job's input."""
    asked = threading.Event()

    def listen(stream: IO[bytes]) -> None:
        try:
            stream.read(len(swap.READY))
        finally:
            asked.set()

    def answer(stream: IO[bytes]) -> None:
        asked.wait()
        stream.write(swap.READY)
        feed(stream)

    return Wiring(feed=answer, drain=listen)


def _take_store(context: Context, held: ExitStack) -> None:
    """Get the store at a moment when no launch is under way.

    A launch takes its sandbox's lock and then the store's, so we must not wait for the one with the other.
    """
    with context.ui.step("Waiting for other aibox commands"):
        while True:
            held.enter_context(context.runtime.store.exclusive())
            locks = map(Lock, Path(context.folders.lock("store").path).parent.glob("*.changing"))
            if (busy := next(filter(_is_held, locks), None)) is None:
                return
            held.close()
            with busy:
                pass


def _is_held(lock: Lock) -> bool:
    free = lock.acquire(wait=False)
    lock.release()
    return not free
