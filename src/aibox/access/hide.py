"""`hide`: find what the patterns match. Before a warm launch, only folders that changed are read again."""

import os
from binascii import crc32
from collections.abc import Sequence
from functools import cached_property

from aibox.config import patterns
from aibox.core import calls
from aibox.core.calls import Check
from aibox.host import launch_cache
from aibox.host.launch_cache import Stamp, lasting_stamp, stamp

# A path that the patterns match: whether they do if it leads to a folder, and if it does not.
Match = tuple[str, bool, bool]
# One folder: its stamp, the subfolders to look through, the matches, and whether it has a `.git`.
Listing = tuple[Stamp, list[str], list[Match], bool]
# An index that has no match: its stamp, the top of its checkout, and its paths joined by NULs.
Index = tuple[Stamp, str, bytes]
# What was found to hold no tracked match: the checkouts, the hidden paths, and the indexes.
Untracked = tuple[list[str], list[str], dict[str, Index]]


def scan(hide: Sequence[str], project: str, own: list[str], skip: list[str]) -> "Scan":
    """Look through the project, and through the rest of its repository if that is among `own`."""
    return Scan(patterns.rules(hide), project, own, skip, {}, None)


def rescan(_: object, file: str) -> str | None:
    """A check of the launch cache: the digest of what is hidden now."""
    if not (saved := launch_cache.read_file(file)):
        return None
    now = Scan(*saved)
    if now.state != saved:
        launch_cache.write_file(file, now.state)
    return now.digest


class Scan:
    """`hidden` has the paths to mask, and whether each is a folder."""

    def __init__(
        self,
        rules: list[patterns.Rule],
        project: str,
        own: list[str],
        skip: list[str],
        listings: dict[str, Listing],
        untracked: Untracked | None,
    ) -> None:
        """The last two are from an earlier scan, and count for as long as their stamps hold."""
        self._rules, self._project, self._own, self._skip = rules, project, own, skip
        listings = self._walk(listings) if rules else {}
        # A link cannot be masked, so what it leads to is, if the sandbox has that.
        targets = {
            os.path.realpath(path)
            for _, _, matches, _ in listings.values()
            for path, as_folder, as_file in matches
            if (as_folder if os.path.isdir(path) else as_file)
        }
        self.hidden: dict[str, bool] = {
            path: os.path.isdir(path)
            for path in sorted(targets)
            if any(_within(path, part) for part in own) and not any(_within(part, path) for part in own)
            if os.path.exists(path)
        }
        if rules:
            checkouts = [folder for folder, listing in listings.items() if listing[3]]
            untracked = self._refuse_tracked(checkouts, untracked)
        self.state = rules, project, own, skip, listings, untracked

    def checks(self) -> tuple[Check, ...]:
        """What tells a later launch that the same paths are hidden."""
        if not self._rules:
            return ()
        file = os.path.join(launch_cache.folder(), f"{crc32(ascii(self.state[:4]).encode()):08x}.hide")
        launch_cache.write_file(file, self.state)
        return ((calls.to(rescan, file), self.digest),)

    @property
    def digest(self) -> str:
        """Of what it looked for and what it found. It is short enough for a request to the watcher."""
        from hashlib import sha256

        return sha256(ascii((self.state[:4], self.hidden)).encode()).hexdigest()

    @cached_property
    def _matches(self) -> patterns.Matcher:
        return patterns.matcher_of(self._rules)

    def _walk(self, known: dict[str, Listing]) -> dict[str, Listing]:
        folders, listings = [min((part for part in self._own if _within(self._project, part)), key=len)], {}
        for folder in folders:
            listing = known.get(folder)
            if listing is None and not _within(self._project, folder):
                from aibox.core.walk import require_shallow

                require_shallow(self._prefix(folder)[:-1], self._project)
            if listing is None or listing[0] != stamp(folder):
                listing = self._list(folder)
            listings[folder] = listing
            folders += listing[1]
        return listings

    def _list(self, folder: str) -> Listing:
        before, prefix = lasting_stamp(folder), self._prefix(folder)
        if not (_within(self._project, folder) or os.access(folder, os.R_OK | os.X_OK)):
            return before, [], [(folder, True, True)], False  # it may hold a match, and its mode can change
        subfolders, matches, is_checkout = [], [], False
        for entry in _entries(folder):
            name, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            if entry.name == ".git":
                is_checkout = True
            elif entry.path in self._skip:
                continue
            elif is_folder and (_within(self._project, entry.path) or not self._matches(name, True)):
                subfolders.append(entry.path)
            elif entry.is_symlink():  # what it leads to can change while this folder does not
                if any(kinds := (self._matches(name, True), self._matches(name, False))):
                    matches.append((entry.path, *kinds))
            elif is_folder or self._matches(name, False):
                matches.append((entry.path, True, True))
        return before, subfolders, matches, is_checkout

    def _prefix(self, folder: str) -> str:
        """What goes before the names in a folder. Outside the project, only patterns with no slash match."""
        if _within(folder, self._project):
            return f"{folder}/"[len(self._project) + 1 :]
        return f"{os.path.relpath(folder, self._project)}/"

    def _refuse_tracked(self, checkouts: list[str], known: Untracked | None) -> Untracked:
        asked = checkouts, list(self.hidden)
        if known and known[:2] == asked:
            indexes = {file: now for file, was in known[2].items() if (now := self._still_clear(file, was))}
            if len(indexes) == len(known[2]):
                return *asked, indexes
        from aibox.access import tracked

        return *asked, tracked.refuse_matches(self._matches, self._project, self._own, checkouts, self.hidden)

    def _still_clear(self, file: str, known: Index) -> Index | None:
        """The index as it is now, if none of the paths that it has gained is hidden."""
        was, top, old = known
        if stamp(file) == was:
            return known
        from aibox.access import git_index

        before = lasting_stamp(file)
        if (names := git_index.paths(file)) is None:
            return None
        if (new := b"\0".join(names)) != old:
            for path in (f"{top}/{os.fsdecode(name)}" for name in {*names}.difference(old.split(b"\0"))):
                if path in self.hidden or self._matches(self._prefix(path)[:-1], False):
                    return None
        return before, top, new


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _entries(folder: str) -> "list[os.DirEntry[str]]":
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except (FileNotFoundError, NotADirectoryError):
        return []  # a live program deletes as we look
