"""What a restore and a migration share: get parts of the store to ourselves, save them, and swap them."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from aibox.app import backup
from aibox.context import Context
from aibox.host import launch_cache
from aibox.host.locks import Lock
from aibox.runtimes.protocol import Found
from aibox.store import layout
from aibox.store.client import Wiring
from aibox.store.inside import swap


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
            backups = backup.backups_of(context)
            file = saving.enter_context(backup.new_file(backups)) if reason else None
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
                path, _ = backup.fill(context, backups, file, reason=reason)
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
