"""One folder can have several names. On the warm path, so it imports little."""

import fcntl
import os
import sys

_MAX_LINKS = 40  # Linux treats a longer chain as a loop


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
    """Normalise case and Unicode as macOS's file systems do when they compare names."""
    import unicodedata

    return unicodedata.normalize("NFC", name).lower()


def ignores_case(path: str) -> bool:
    """Whether its disk does, as those of macOS and Windows usually do."""
    parent, name = os.path.split(path)
    if name == name.swapcase():  # it has no letter to try
        return ignores_case(parent) if name else sys.platform == "darwin"
    try:
        return os.path.samestat(os.lstat(path), os.lstat(os.path.join(parent, name.swapcase())))
    except OSError:
        return False


def spellings(path: "os.PathLike[str]") -> list[str]:
    """Every name of a path: as written, after each link on the way, and through macOS's data volume."""
    found, real = [os.fspath(path)], os.path.realpath(path)
    while len(found) <= _MAX_LINKS and (followed := _follow_first_link(found[-1])):
        found.append(followed)
    return [*found, real, *([f"/System/Volumes/Data{real}"] if sys.platform == "darwin" else [])]


def _follow_first_link(path: str) -> str | None:
    parts = path.split("/")
    for end in range(1, len(parts) + 1):
        if os.path.islink(link := "/".join(parts[:end])):
            return os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link), *parts[end:]))
    return None
