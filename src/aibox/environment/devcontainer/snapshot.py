"""The files of a project that a dev container is made from. The build gets these, and no others.

Each is read once, so what is approved is what is built. No link is followed, and nothing hidden is read.
"""

import hashlib
import io
import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from aibox.config import toml_reader
from aibox.config.patterns import Matcher
from aibox.core import inside
from aibox.core.errors import AiboxError
from aibox.core.files import beneath, folder_beneath, open_beneath
from aibox.core.text import size
from aibox.core.walk import is_too_deep

MAX_FILES = 10_000
MAX_BYTES = 100 * 10**6
HINT = "Nothing was run. Mend it, or go on without it: aibox config set --project devcontainer false"

_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Entry:
    kind: bytes  # as in a tar file
    data: bytes = b""  # of a link: where it leads
    executable: bool = False

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"%b%d%b" % (self.kind, self.executable, self.data)).hexdigest()


class Snapshot:
    """All paths are from the project's top, which is "."."""

    def __init__(self, project: str, is_hidden: Matcher) -> None:
        self.project, self._is_hidden = project, is_hidden
        self.entries: dict[str, Entry] = {}
        self.inputs: set[str] = set()  # the host paths whose change could give another snapshot
        self._room = MAX_BYTES

    @property
    def digests(self) -> dict[str, str]:
        return {path: entry.digest for path, entry in sorted(self.entries.items())}

    def anew(self) -> "Snapshot":
        return Snapshot(self.project, self._is_hidden)

    def unhidden(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """Those of an earlier snapshot that the user has not hidden since."""
        hidden: set[str] = set()
        for path, entry in sorted(entries.items()):
            if posixpath.dirname(path) in hidden or self._is_hidden(path, entry.kind == tarfile.DIRTYPE):
                hidden.add(path)
        return {path: entry for path, entry in entries.items() if path not in hidden}

    def within(self, folder: str, path: str) -> str | None:
        """A path that a file in `folder` names, or None if it leads out of the project."""
        full = posixpath.normpath(posixpath.join(self.project, folder, path))
        return posixpath.relpath(full, self.project) if beneath(full, [self.project]) else None

    def resolve(self, folder: str, path: str, what: str) -> str:
        if (found := self.within(folder, path)) is None:
            raise AiboxError(f"the dev container's {what} is outside the project: {path}", HINT)
        return found

    def exists(self, path: str) -> bool:
        return self._mode(path) is not None

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self._mode(path) or 0)

    def text(self, path: str) -> str:
        entry = self._take(path)
        if entry is None or entry.kind != tarfile.REGTYPE:
            problem = "is not a plain file" if entry else "is missing, hidden, or behind a link"
            raise AiboxError(f"the dev container needs {path}, which {problem}", HINT)
        if len(entry.data) > toml_reader.MAX_BYTES:
            raise AiboxError(f"{path} is larger than 1 MB", HINT)
        return toml_reader.settings_text(entry.data, Path(path))

    def document(self, path: str) -> dict[str, Any]:
        """A file of JSON with comments."""
        import json5

        text = self.text(path)
        try:
            document = json5.loads(text)
        except (ValueError, RecursionError) as error:
            problem = str(error).replace("<string>:", "line ")
            raise AiboxError(f"{path} is not valid JSON: {problem}", HINT) from error
        if not isinstance(document, dict):
            raise AiboxError(f"{path} should hold one object, in curly brackets", HINT)
        return document

    def matching(self, folder: str, pattern: str) -> list[str]:
        """The paths that a pattern names, as in a COPY. Like Docker, it takes `..` at the top for `.`."""
        found = [folder]
        for part in filter(None, posixpath.normpath(f"/{pattern}").split("/")):
            if part == "**":
                break
            found = [
                posixpath.normpath(f"{parent}/{name}")
                for parent in found
                for name in (self._names(parent) if _WILDCARD.search(part) else [part])
                if name == part or fnmatchcase(name, part.replace("[^", "[!"))
            ]
        return [path for path in found if self.exists(path)]

    def tree(self, top: str, wanted: Callable[[str, bool], bool] = lambda *_: True) -> Iterator[str]:
        """Read a file, or a folder with all in it. `wanted` gets each path, and whether it is a folder."""
        is_folder = self.is_folder(top)
        if wanted(top, is_folder) and self._take(top):
            yield top
            for name in self._names(top):
                yield from self.tree(posixpath.normpath(f"{top}/{name}"), wanted)

    def _names(self, folder: str) -> list[str]:
        if not self.is_folder(folder):
            return []
        if is_too_deep(folder):
            raise AiboxError("the dev container's build reads folders that are nested too deep", HINT)
        self.inputs.add(posixpath.normpath(f"{self.project}/{folder}"))
        try:
            with folder_beneath(Path(self.project), folder) as opened:
                return sorted(os.listdir(opened))
        except OSError as error:
            raise _unreadable(folder, error) from error

    def _mode(self, path: str) -> int | None:
        if path == ".":
            return stat.S_IFDIR
        parent, name = posixpath.split(path)
        try:
            with folder_beneath(Path(self.project), parent) as opened:
                info = os.lstat(name, dir_fd=opened)
                # A running container of the sandbox's own engine has it, as a database has its folder.
                is_lent = inside.is_nested_id(info.st_uid) and not os.access(name, os.R_OK, dir_fd=opened)
            mode = None if is_lent else info.st_mode
        except (OSError, ValueError):
            mode = None
        if not stat.S_ISDIR(mode or 0):  # a folder's stamp changes with every name in it
            self.inputs.add(f"{self.project}/{path}")
        # A repository's config may hold a token, and its other files change with every command.
        if mode is None or ".git" in path.lower().split("/") or self._is_hidden(path, stat.S_ISDIR(mode)):
            return None
        return mode

    def _take(self, path: str) -> Entry | None:
        if path not in self.entries and (entry := self._read(path)):
            self.entries[path] = entry
            self._room -= len(entry.data)
            if self._room < 0 or len(self.entries) > MAX_FILES:
                raise AiboxError(
                    f"the dev container's build reads more than {MAX_FILES:,} files or {size(MAX_BYTES)}",
                    "Nothing was run. Copy less, or add to .dockerignore. A sandbox has the project anyway.",
                )
        return self.entries.get(path)

    def _read(self, path: str) -> Entry | None:
        mode, root = self._mode(path) or 0, Path(self.project)
        try:
            if stat.S_ISLNK(mode):
                with folder_beneath(root, posixpath.dirname(path)) as opened:
                    target = os.readlink(posixpath.basename(path), dir_fd=opened)
                return Entry(tarfile.SYMTYPE, os.fsencode(target))
            if stat.S_ISREG(mode):
                with open_beneath(root, path) as file:
                    return Entry(tarfile.REGTYPE, file.read(self._room + 1), bool(mode & stat.S_IXUSR))
        except OSError as error:
            raise _unreadable(path, error) from error
        return Entry(tarfile.DIRTYPE) if stat.S_ISDIR(mode) else None


def _unreadable(path: str, error: OSError) -> AiboxError:
    return AiboxError(f"cannot read {path} for the dev container: {error.strerror or error}", HINT)


def packed(entries: Mapping[str, Entry]) -> bytes:
    """A tar file that depends on nothing but the entries."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, entry in sorted(entries.items()):
            member = tarfile.TarInfo(name)
            member.type = entry.kind
            member.mode = 0o755 if entry.executable or member.isdir() else 0o644
            if member.issym():
                member.linkname = os.fsdecode(entry.data)
            else:
                member.size = len(entry.data)
            archive.addfile(member, io.BytesIO(entry.data))
    return data.getvalue()


def unpacked(data: bytes) -> dict[str, Entry]:
    entries = {}
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            file = archive.extractfile(member) if member.isreg() else None
            content = file.read() if file else os.fsencode(member.linkname)
            entries[member.name] = Entry(member.type, content, bool(file and member.mode & stat.S_IXUSR))
    return entries


def unignored(dockerignore: str) -> Callable[[str, bool], bool]:
    """Whether a path from the context's top is in the context, or is a folder that may hold what is."""
    from pathspec import PathSpec  # slow, and every cold launch imports this module

    rules = []
    for line in map(str.strip, dockerignore.split("\n")):
        pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
        with suppress(ValueError):
            if line and not line.startswith("#"):
                # Unlike git's, these patterns all start at the top.
                rules.append((line[0] == "!", pattern, PathSpec.from_lines("gitignore", [f"/{pattern}"])))

    def is_wanted(path: str, is_folder: bool) -> bool:
        parts = path.split("/")
        levels = ["/".join(parts[: count + 1]) for count in range(len(parts))]
        for keeps, pattern, spec in reversed(rules):
            if any(map(spec.match_file, levels)):
                return keeps or path == "."
            if keeps and is_folder and pattern.startswith((f"{path}/", "**", "*/")):
                return True
        return True

    return is_wanted
