"""Write the store to an archive on this machine."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from aibox import __version__
from aibox.context import Context
from aibox.core.errors import AiboxError, StoreError, UsageError
from aibox.core.names import Sandbox, hash6
from aibox.core.ui import Step
from aibox.guest.archive.compression import CHUNK
from aibox.guest.store import backup
from aibox.guest.store.backup import Written
from aibox.host.backups import Backups
from aibox.runtimes.pause import Holder
from aibox.store import layout
from aibox.store.client import Wiring


@dataclass(frozen=True)
class Saved:
    path: Path
    written: Written
    pruned: list[Path]


def back_up(context: Context, folder: str | None, *, gzip: bool = False, keep: int | None = None) -> Saved:
    backups = backups_of(context, folder)
    if not context.runtime.store.exists():
        raise AiboxError(
            f"there is nothing to back up: {context.runtime.store.name} does not exist",
            "The first run of `aibox` makes it. If you expected data, check --runtime and --context.",
        )
    with new_file(backups) as file:
        path, written = fill(context, backups, file, gzip=gzip)
    _warn_if_exposed(context, path)
    return Saved(path, written, backups.prune(keep, path) if keep else [])


def _warn_if_exposed(context: Context, archive: Path) -> None:
    for project in {found.sandbox.project.path for found in context.runtime.find()}:
        if archive.resolve().is_relative_to(project):
            context.ui.warn(
                f"this backup is in the project {project}, whose sandbox can read all that it holds. "
                "Move it elsewhere."
            )


def backups_of(context: Context, folder: str | None = None) -> Backups:
    # A relative `backup_dir` must not follow the user from project to project.
    configured = os.path.join(Path.home(), os.path.expanduser(context.settings.backup_dir))
    path = Path(os.path.abspath(os.path.expanduser(folder) if folder else configured))
    if path.resolve().is_relative_to(context.folders.data.resolve()):
        raise UsageError(f"{path} is among the data that a backup is to protect", "Pick a folder elsewhere.")
    store = context.runtime.store
    return Backups(path, context.folders.namespace, hash6(f"{store.name} {store.place}"))


@contextmanager
def new_file(backups: Backups) -> Iterator[BinaryIO]:
    try:
        with backups.unfinished() as file:
            yield file
    except OSError as error:
        is_file = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "it is not a folder" if is_file else error.strerror or error
        room = "Make room there, or pick" if error.errno == errno.ENOSPC else "Pick"
        raise AiboxError(
            f"cannot write a backup to {backups.folder}: {cause}",
            f"The store and the earlier backups are as they were. {room} another folder: "
            "aibox config set backup_dir DIR",
        ) from error


def fill(
    context: Context, backups: Backups, file: BinaryIO, *, gzip: bool = False, reason: str = ""
) -> tuple[Path, Written]:
    with context.ui.step("Making a safety backup" if reason else "Backing up") as step:
        try:
            written = _write(context, file, step, gzip, careful=False)
        except StoreError as error:
            if error.kind != backup.CHANGED:
                raise
            # A sandbox started while it was read, say.
            file.seek(0)
            file.truncate()
            written = _write(context, file, step, gzip, careful=True)
        if file.tell() != written.size:
            raise AiboxError("a part of the backup was lost on its way here", "Nothing was saved. Try again.")
        with context.folders.lock("backup-names"):
            return backups.finish(file, "gz" if gzip else "zst", reason), written


def _write(context: Context, file: BinaryIO, step: Step, gzip: bool, *, careful: bool) -> Written:
    holder = Holder(context.runtime)

    def answer(question: str, folder: str) -> bool:
        if question == backup.RELEASE:
            return holder.release()
        sandbox = _running_in(context, folder)
        if sandbox and question == backup.HOLD:
            holder.hold(sandbox)
        return sandbox is not None

    wiring = Wiring(drain=lambda stream: shutil.copyfileobj(stream, file, CHUNK), answer=answer, step=step)
    try:
        return context.runtime.store.stream(wiring, backup.write, __version__, gzip, careful)
    finally:
        holder.release()


def _running_in(context: Context, folder: str) -> Sandbox | None:
    running = (found.sandbox for found in context.runtime.find() if found.running)
    return next((it for it in running if layout.sandbox(it.project.path, it.workspace) == folder), None)
