"""Write the store to an archive on this machine, and prune older ones."""

import errno
import fcntl
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from aibox import __version__
from aibox.backup.inside import create
from aibox.backup.inside.compression import CHUNK, MAGIC
from aibox.backup.inside.create import Written
from aibox.context import Context
from aibox.core.errors import AiboxError, UsageError
from aibox.core.files import open_beneath
from aibox.core.names import Sandbox, hash6
from aibox.core.ui import Step
from aibox.runtimes.pause import Holder
from aibox.store import layout
from aibox.store.client import Wiring

_TIME_FORMAT = "%Y%m%d-%H%M%S"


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
        path, written = write_backup(context, backups, file, gzip=gzip)
    _warn_if_exposed(context, path)
    return Saved(path, written, backups.prune(keep, path) if keep else [])


def backups_of(context: Context, folder: str | None = None) -> "Backups":
    # A relative `backup_dir` must not follow the user from project to project.
    configured = os.path.join(Path.home(), os.path.expanduser(context.settings.backup_dir))
    path = Path(os.path.abspath(os.path.expanduser(folder) if folder else configured))
    if path.resolve().is_relative_to(context.folders.data.resolve()):
        raise UsageError(f"{path} is among the data that a backup is to protect", "Pick a folder elsewhere.")
    store = context.runtime.store
    return Backups(path, context.folders.namespace, hash6(f"{store.name} {store.place}"))


@contextmanager
def new_file(backups: "Backups") -> Iterator[BinaryIO]:
    try:
        with backups.unfinished() as file:
            yield file
    except OSError as error:
        is_file = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "it is not a folder" if is_file else error.strerror or error
        advice = "Make room there, or pick" if error.errno == errno.ENOSPC else "Pick"
        raise AiboxError(
            f"cannot write a backup to {backups.folder}: {cause}",
            f"The store and the earlier backups are as they were. {advice} another folder: "
            "aibox config set backup_dir DIR",
        ) from error


def write_backup(
    context: Context, backups: "Backups", file: BinaryIO, *, gzip: bool = False, reason: str = ""
) -> tuple[Path, Written]:
    with context.ui.step("Making a safety backup" if reason else "Backing up") as step:
        try:
            written = _run_job(context, file, step, gzip, expect_changes=False)
        except create.KeptChanging:
            # For example, a sandbox started while it was being read.
            file.seek(0)
            file.truncate()
            written = _run_job(context, file, step, gzip, expect_changes=True)
        if file.tell() != written.size:
            raise AiboxError("a part of the backup was lost on its way here", "Nothing was saved. Try again.")
        with context.folders.lock("backup-names"):
            return backups.finish(file, "gz" if gzip else "zst", reason), written


def _run_job(context: Context, file: BinaryIO, step: Step, gzip: bool, *, expect_changes: bool) -> Written:
    holder = Holder(context.runtime)

    def answer(question: str, folder: str) -> bool:
        if question == create.RELEASE:
            return holder.release()
        sandbox = _running_in(context, folder)
        if sandbox and question == create.HOLD:
            holder.hold(sandbox)
        return sandbox is not None

    wiring = Wiring(drain=lambda stream: shutil.copyfileobj(stream, file, CHUNK), answer=answer, step=step)
    try:
        return context.runtime.store.stream(wiring, create.write, __version__, gzip, expect_changes)
    finally:
        holder.release()


def _running_in(context: Context, folder: str) -> Sandbox | None:
    running = (found.sandbox for found in context.runtime.find() if found.running)
    return next(
        (each for each in running if layout.sandbox(each.project.path, each.workspace) == folder), None
    )


def _warn_if_exposed(context: Context, archive: Path) -> None:
    for project in {found.sandbox.project.path for found in context.runtime.find()}:
        if archive.resolve().is_relative_to(project):
            context.ui.warn(
                f"this backup is in the project {project}, whose sandbox can read all that it holds. "
                "Move it elsewhere."
            )


@dataclass(frozen=True)
class Backups:
    """One store's backups. A folder may hold those of other stores too, and anything else."""

    folder: Path
    namespace: str
    store_id: str

    @contextmanager
    def unfinished(self) -> Iterator[BinaryIO]:
        """A new, hidden file, which is deleted unless `finish` is called for it."""
        if not self.folder.is_dir():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._clear_abandoned()
        path = self.folder / f".{self.namespace}-{os.urandom(6).hex()}.part"
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            try:
                with suppress(OSError):  # some network drives have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
            finally:
                path.unlink(missing_ok=True)

    def finish(self, file: BinaryIO, suffix: str, reason: str = "") -> Path:
        """Sync the file and give it its final name. The caller holds a lock, so that names are unique."""
        file.flush()
        _sync(file.fileno())
        moment = time.time()
        while self._is_taken(stamp := time.strftime(_TIME_FORMAT, time.gmtime(moment))):
            moment += 1
        fields = filter(None, (self.namespace, stamp, self.store_id, reason))
        path = Path(file.name).rename(self.folder / f"{'-'.join(fields)}.tar.{suffix}")
        with suppress(OSError):  # not every file system can sync a folder
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                _sync(folder)
            finally:
                os.close(folder)
        return path

    def prune(self, keep: int, newest: Path) -> list[Path]:
        """Delete the oldest backups from before `newest`. Safety backups are never deleted."""
        pattern = re.compile(rf"{self.namespace}-\d{{8}}-\d{{6}}-{self.store_id}\.tar\.({'|'.join(MAGIC)})")
        older = [
            self.folder / name
            for name in sorted(os.listdir(self.folder), reverse=True)
            if (match := pattern.fullmatch(name))
            and name < newest.name
            and self._starts_with(name, MAGIC[match[1]])
        ]
        for path in (pruned := older[keep - 1 :]):
            path.unlink(missing_ok=True)
        return pruned

    def _is_taken(self, stamp: str) -> bool:
        return any(self.folder.glob(f"{self.namespace}-{stamp}-{self.store_id}*"))

    def _starts_with(self, name: str, magic: bytes) -> bool:
        try:
            with open_beneath(self.folder, name) as file:
                return file.read(len(magic)) == magic
        except OSError:
            return False

    def _clear_abandoned(self) -> None:
        """A killed backup leaves its file unlocked. An empty one may be another run's, not yet locked."""
        for path in self.folder.glob(f".{self.namespace}-{'[0-9a-f]' * 12}.part"):
            with suppress(OSError), open_beneath(self.folder, path.name) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (info := path.stat()).st_size or time.time() - info.st_mtime > 60:
                    path.unlink()


def _sync(handle: int) -> None:
    os.fsync(handle)
    if sys.platform == "darwin":  # where `fsync` leaves the data in the drive's own cache
        with suppress(OSError):
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
