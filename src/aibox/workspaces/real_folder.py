"""The real folder, as a merge reads it: never through a link, and never outside."""

import os
import sys
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from aibox.core import tree
from aibox.core.files import folder_beneath
from aibox.core.git import is_git_name
from aibox.core.walk import is_too_deep
from aibox.workspaces.inside import base
from aibox.workspaces.inside.base import LARGE
from aibox.workspaces.steps import PART
from aibox.workspaces.versions import Spool, Version, is_file, is_folder

_GONE = (FileNotFoundError, NotADirectoryError)


class RealFolder:
    """Each path is read once, so the answers agree with each other."""

    def __init__(self, root: Path, spool: Spool, protected: tree.Skip | None = None) -> None:
        self.root = root
        self._protected = protected
        self._spool = spool
        self._found: dict[str, Version | None] = {}
        self._infos: dict[str, os.stat_result] = {}
        self._listings: dict[str, set[str]] = {}
        self._earlier: Mapping[str, Version | None] = {}
        self._earlier_names: dict[str, set[str]] = {}

    def rewind(self, earlier: Mapping[str, Version | None]) -> None:
        """Show these paths as they were before an unfinished merge wrote them."""
        self._earlier = earlier
        for parent, _, name in (path.rpartition("/") for path in earlier if path):
            self._earlier_names.setdefault(parent, set()).add(name)

    def version(self, path: str) -> Version | None:
        return self._earlier[path] if path in self._earlier else self.on_disk(path)

    def names(self, path: str) -> set[str]:
        rewound, prefix = self._earlier_names.get(path, set()), path and f"{path}/"
        return self.listing(path) - rewound | {name for name in rewound if self._earlier[prefix + name]}

    def on_disk(self, path: str) -> Version | None:
        """What has exactly this name. On macOS, asking for `readme` would also find `README`."""
        if path not in self._found:
            parent, _, name = path.rpartition("/")
            entry = None
            if not path or name in self.listing(parent):
                with suppress(*_GONE), folder_beneath(self.root, parent) as folder:
                    self._infos[path] = os.lstat(name or ".", dir_fd=folder)
                    entry = tree.read_one(self.root, path or ".") or tree.Entry(path, "special", 0)
            self._found[path] = self._spool.keep(entry) if entry else None
        return self._found[path]

    def info(self, path: str) -> os.stat_result:
        """Of something `on_disk`, from just before it was read."""
        return self._infos[path]

    def may_write(self, path: str) -> bool:
        """In a folder. If that has just gone, the writing itself will notice."""
        with suppress(*_GONE), folder_beneath(self.root, path) as folder:
            return os.access(".", os.W_OK, dir_fd=folder)
        return True

    def listing(self, path: str) -> set[str]:
        """The names that are in a folder on disk."""
        if path not in self._listings:
            self._listings[path] = set()
            if is_folder(self.on_disk(path)):
                with suppress(*_GONE), folder_beneath(self.root, path) as folder:
                    self._listings[path] = set(os.listdir(folder))
        return self._listings[path]

    def files_beyond(self, known: Collection[str]) -> Iterator[str]:
        """The files that the user made since the snapshot, short of large ones."""

        def skip(path: str, is_folder: bool) -> bool:
            name = path.rpartition("/")[2]
            if (
                is_git_name(name)
                or PART.fullmatch(name)
                or (self._protected and self._protected(path, is_folder))
            ):
                return True
            return is_folder and (is_too_deep(path) or (base.is_disposable(name) and path not in known))

        yield from (path for path, was in self._earlier.items() if is_file(was) and path not in known)
        for item in tree.scan(self.root, "", skip, lambda path, error: None):
            new = item.is_file and item.path not in known and item.path not in self._earlier
            with suppress(FileNotFoundError):
                if new and item.stat().st_size <= LARGE and os.access(item.name, os.R_OK, dir_fd=item.parent):
                    yield item.path

    @cached_property
    def ignores_case(self) -> bool:
        other = self.root.parent / self.root.name.swapcase()
        if other == self.root:  # its name has no letter to try
            return sys.platform == "darwin"
        return other.exists() and other.samefile(self.root)


def folded(path: str) -> str:
    """The same for any two paths that some disk takes for one."""
    return unicodedata.normalize("NFC", path).casefold()
