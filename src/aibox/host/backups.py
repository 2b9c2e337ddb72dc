"""The files in a backup folder. One gets its name only when it is whole and on the disk."""

import fcntl
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from aibox.core.files import open_beneath
from aibox.guest.archive.compression import MAGIC

_STAMP = "%Y%m%d-%H%M%S"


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

    def finish(self, file: BinaryIO, ending: str, reason: str = "") -> Path:
        """The caller keeps twins from doing this at the same moment."""
        file.flush()
        _sync(file.fileno())
        moment = time.time()
        while self._taken(stamp := time.strftime(_STAMP, time.gmtime(moment))):
            moment += 1
        words = filter(None, (self.namespace, stamp, self.store_id, reason))
        path = Path(file.name).rename(self.folder / f"{'-'.join(words)}.tar.{ending}")
        with suppress(OSError):  # not every file system can sync a folder
            folder = os.open(self.folder, os.O_RDONLY)
            try:
                _sync(folder)
            finally:
                os.close(folder)
        return path

    def prune(self, keep: int, newest: Path) -> list[Path]:
        """Delete the oldest backups from before `newest`. One that was made for a reason is never deleted."""
        pattern = re.compile(rf"{self.namespace}-\d{{8}}-\d{{6}}-{self.store_id}\.tar\.({'|'.join(MAGIC)})")
        older = [
            self.folder / name
            for name in sorted(os.listdir(self.folder), reverse=True)
            if (match := pattern.fullmatch(name))
            and name < newest.name
            and self._starts(name, MAGIC[match[1]])
        ]
        for path in (doomed := older[keep - 1 :]):
            path.unlink(missing_ok=True)
        return doomed

    def _taken(self, stamp: str) -> bool:
        return any(self.folder.glob(f"{self.namespace}-{stamp}-{self.store_id}*"))

    def _starts(self, name: str, magic: bytes) -> bool:
        try:
            with open_beneath(self.folder, name) as file:
                return file.read(len(magic)) == magic
        except OSError:
            return False

    def _clear_abandoned(self) -> None:
        """A killed backup leaves its file unlocked. An empty one may be a twin's, not yet locked."""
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
