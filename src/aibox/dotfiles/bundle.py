"""The files that travel into a sandbox, and the one way to read them from the host."""

import gzip
import io
import os
import stat
import tarfile
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from aibox.core import inside, redact
from aibox.core.guard import Guard
from aibox.core.text import size
from aibox.core.trusted import LinkLoop, Trusted

MAX_FILE_BYTES = 1_000_000
MAX_FILES = 500
# It travels in base64 as one variable of each run, and Linux allows a variable 128 KiB.
MAX_PACKED_BYTES = 95_000


class Unfit(Exception):
    """Why a file stays outside, in words that follow its name."""


@dataclass(frozen=True)
class File:
    data: bytes
    executable: bool = False


class Bundle:
    def __init__(self, guard: Guard, trusted: Trusted) -> None:
        self._guard, self.trusted = guard, trusted
        self.files: dict[str, File] = {}  # by their place below inside.DOTFILES
        self.inputs = [str(trusted.stamp)]
        self.notes: list[str] = []
        self.details: list[str] = []

    def read(self, path: Path) -> bytes | None:
        """A file of settings, to be filtered. None if it is missing, or with a note if it is unfit."""
        try:
            return contents(self._source(path))
        except Unfit as reason:
            self.leave_out(path, reason)
            return None

    def add(self, place: str, data: bytes) -> str:
        """Returns where the file is inside."""
        self.files[place] = File(data)
        return f"{inside.DOTFILES}/{place}"

    def copy(self, path: Path, place: str) -> str:
        """Add a file or a folder, less the secrets in it. If any of it is Unfit, nothing is added."""
        found: dict[str, File] = {}
        for name, source in self._walk(path):
            if (data := contents(source)) is None:
                continue
            if b"\0" in data:
                clean = redact.cut(data, redact.find(data, "binary"))
            else:
                clean = os.fsencode(redact.from_script(os.fsdecode(data)))
            if clean != data:
                self.notes.append(f"{short(name)} comes without the secrets in it.")
            found[str(place / name.relative_to(path))] = File(clean, os.access(source, os.X_OK))
            if len(found) > MAX_FILES or sum(len(one.data) for one in found.values()) > MAX_FILE_BYTES:
                raise Unfit(f"it has over {MAX_FILES} files or {size(MAX_FILE_BYTES)}")
        if len(_packed(self.files | found)) > MAX_PACKED_BYTES:
            raise Unfit(f"with it, your files take over {size(MAX_PACKED_BYTES)} when compressed")
        self.files |= found
        return f"{inside.DOTFILES}/{place}"

    def leave_out(self, path: Path, reason: object) -> None:
        self.notes.append(f"{short(path)} stays outside: {reason}.")

    def variables(self) -> dict[str, str]:
        """For images/bin/aibox-unpack-dotfiles."""
        packed = _packed(self.files)
        return {
            "AIBOX_BUNDLE": b64encode(packed).decode(),
            "AIBOX_BUNDLE_ID": sha256(packed).hexdigest()[:16],
        }

    def _real(self, path: Path) -> Path:
        self.inputs.append(str(path))
        try:
            return self.trusted.real(path)
        except LinkLoop as error:
            raise Unfit(error) from None

    def _source(self, path: Path) -> Path:
        return self.trusted.source(self._real(path))

    def _walk(self, path: Path, above: tuple[str, ...] = ()) -> Iterator[tuple[Path, Path]]:
        """Each file, and where to read it. Links are followed, since dotfile managers work with them."""
        real = str(self._real(path))
        if objection := self._guard.objection(os.path.normpath(path), real):
            raise Unfit(objection)
        if not os.path.isdir(source := self.trusted.source(path)):
            yield path, source
        elif real not in above:
            try:
                names = sorted(set(self.trusted.names(path)) - {".git", ".DS_Store"})
            except OSError as error:
                raise Unfit(f"it cannot be read ({error.strerror})") from None
            for name in names:
                yield from self._walk(path / name, (*above, real))


def contents(path: Path) -> bytes | None:
    """None for what is missing, or no regular file: people name /dev/null to turn a file off."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unfit(f"it cannot be read ({error.strerror})") from None
    if len(data) > MAX_FILE_BYTES:
        raise Unfit(f"it is over {size(MAX_FILE_BYTES)}")
    return data


def config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def short(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _packed(files: dict[str, File]) -> bytes:
    """The same files give the same bytes."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for place, file in sorted(files.items()):
            member = tarfile.TarInfo(place)
            member.size, member.mode = len(file.data), 0o755 if file.executable else 0o644
            tar.addfile(member, io.BytesIO(file.data))
    return gzip.compress(archive.getvalue(), mtime=0)
