"""Tell by `stat` alone that the folder is as the last snapshot found it. On the warm path."""

import marshal
import os
from contextlib import suppress
from itertools import islice
from operator import attrgetter

from aibox.config.patterns import Rule

# What is saved: the project, the folders to save as paths from there ("." and any git folder outside it),
# the rules of `hide`, and the paths that a sandbox has its own of.
Subject = tuple[str, list[str], list[Rule], list[str]]
# One folder: its own stamp, its files' names joined by slashes, their stamps packed, and its tree.
Listing = tuple[int, str, bytes, str]

SAME, CHANGED, UNSURE = "same", "changed", "unsure"

_GLANCED_FOLDERS = 500
_FIELDS = attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino")


class Stamps:
    """A cache: without it, the next snapshot reads every file again."""

    def __init__(self, subject: Subject, tree: str, listings: dict[str, Listing], to_name: list[str]) -> None:
        self.subject, self.tree = subject, tree
        self.listings = listings  # by path from the project, git's last
        self.to_name = to_name  # what was left out, of which the user has not been told

    @classmethod
    def load(cls, folder: str) -> "Stamps | None":
        try:
            with open(f"{folder}/stamps", "rb") as file:
                return cls(**marshal.loads(file.read()))
        except (OSError, ValueError, EOFError, TypeError):
            return None

    def compare(self, *, since_ns: int = 0, objects: bool = True) -> str:
        """UNSURE if all that differs is older than `since_ns`.

        Git never rewrites a loose object, so without `objects` only their folders are looked at.
        """
        verdict = SAME
        for path, (own, names, packed, _) in self.listings.items():
            try:
                # This may follow a link, but nothing is read, and the inode would differ.
                folder = os.open(f"{self.subject[0]}/{path}", os.O_RDONLY | os.O_DIRECTORY)
            except OSError:
                if not since_ns:
                    return CHANGED
                verdict = UNSURE  # if it went lately, the folder above it says so
                continue
            try:
                same = stamp(info := os.fstat(folder)) == own
                if same and not objects and path[:-2].endswith(".git/objects/"):
                    continue
                infos = stat_all(folder, names.split("/") if names else [])
            finally:
                os.close(folder)
            if not (same and pack(stamps_of(infos)) == packed):
                if any(one.st_ctime_ns >= since_ns for one in (info, *infos)):
                    return CHANGED
                verdict = UNSURE
        return verdict

    def glance(self, since_ns: int, most: float) -> str:
        """`compare`, unless that takes more than `most` entries.

        Then it looks at some folders alone, which show all but a file that was written in place.
        """
        if sum(names.count("/") + 2 for _, names, *_ in self.listings.values()) <= most:
            return self.compare(since_ns=since_ns)
        for path in islice(self.listings, _GLANCED_FOLDERS):
            with suppress(OSError):
                if os.stat(f"{self.subject[0]}/{path}").st_ctime_ns >= since_ns:
                    return CHANGED
        return UNSURE


def stat_all(folder: int, names: list[str]) -> list[os.stat_result]:
    """Nothing, if one of them has gone."""
    lstat = os.lstat
    try:
        return [lstat(name, dir_fd=folder) for name in names]
    except OSError:
        return []


def stamp(info: os.stat_result) -> int:
    return hash(_FIELDS(info))


def stamps_of(infos: list[os.stat_result]) -> list[int]:
    return list(map(hash, map(_FIELDS, infos)))


def pack(stamps: list[int]) -> bytes:
    return marshal.dumps(stamps, 2)  # later versions write equal lists in different ways
