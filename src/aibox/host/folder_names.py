"""One folder can have several names. On the warm path, so it imports little."""

import fcntl
import os
import sys


def resolved(path: str) -> str:
    """The one name that a project is known by: with no link, and in the case that the disk has."""
    path = os.path.realpath(os.path.expanduser(path))
    if sys.platform == "darwin":
        try:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return path
        try:
            stored = os.fsdecode(fcntl.fcntl(folder, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
        finally:
            os.close(folder)
        if stored != path and folded(stored) == folded(path):
            return stored
    return path


def folded(name: str) -> str:
    """Alike for the names that a Mac's disk takes for one."""
    import unicodedata

    return unicodedata.normalize("NFC", name).lower()


def spellings(path: "os.PathLike[str]") -> list[str]:
    """As written, as resolved, and by the second way that macOS has to every user's files."""
    real = os.path.realpath(path)
    return [os.fspath(path), real, *([f"/System/Volumes/Data{real}"] if sys.platform == "darwin" else [])]
