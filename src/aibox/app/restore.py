"""Put a backup's contents in the store. A failure at any step leaves the old store whole."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, BinaryIO

from aibox.app import replacing
from aibox.context import Context
from aibox.core.errors import AiboxError, StoreError, UsageError
from aibox.core.text import plural
from aibox.guest.archive import faults
from aibox.guest.archive.compression import CHUNK
from aibox.guest.store import restore as jobs
from aibox.guest.store.restore import Staged
from aibox.store.client import Wiring


@dataclass(frozen=True)
class Request:
    archive: str
    project: str | None
    pairs: list[list[str]]
    logins: bool
    dry_run: bool


def restore(context: Context, request: Request, show: Callable[[Staged], None]) -> None:
    store = context.runtime.store
    with _open(request.archive) as file, replacing.one_at_a_time(context):
        staged = _stage(context, file, request)
        if request.dry_run:
            return show(staged)
        try:
            show(staged)
            parts = [change.part for change in staged.changes]
            live = replacing.programs(replacing.in_the_way(context, parts))
            context.ui.confirm(_question(staged, live))
            reason = "before-restore" if any(change.old for change in staged.changes) else None
            with replacing.cleared(context, parts, live, reason), context.ui.step("Swapping it in"):
                return store.stream(replacing.vouching(), jobs.swap_in, staged.name)
        except BaseException:
            with suppress(AiboxError):
                store.call(jobs.abandon, staged.name)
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
        store.call(jobs.require_ready)  # after a migration the command starts over, and a pipe cannot
    with context.ui.step("Unpacking and checking the backup") as step:

        def feed(stream: IO[bytes]) -> None:
            done, total = 0, os.fstat(file.fileno()).st_size
            while chunk := file.read(CHUNK):
                step.progress(done := done + stream.write(chunk), total)

        try:
            return store.stream(
                Wiring(feed=feed),
                jobs.stage,
                request.project,
                request.pairs,
                logins=request.logins,
                dry_run=request.dry_run,
            )
        except StoreError as error:
            if error.kind != faults.KIND:
                raise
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
    question = f"Restore this backup? It {', '.join(effects) or 'holds no project'}.{replacing.ending(live)}"
    return question + " A safety backup is made first." * any(change.old for change in staged.changes)
