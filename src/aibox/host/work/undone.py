"""Tell which applied work the real folder has lost since, as it does in a `git checkout .`."""

from collections.abc import Collection

from aibox.guest.work.base import LARGE
from aibox.host.work.folder import RealFolder
from aibox.host.work.merge import Merge
from aibox.host.work.versions import Changes, Version, is_file


def undone(applied: Changes, known: Collection[str], folder: RealFolder) -> set[str]:
    """The paths that applying it again would change. Work that the user has built on is not undone."""
    merge = Merge(applied, known, folder, "workspace")
    lost = {
        path
        for path, result in merge.results.items()
        if _as_git_sees(result) != _as_git_sees(folder.version(path))
    }
    for path in merge.conflicts.keys() & applied.new.keys():
        if _mostly_kept(applied.old.get(path), applied.new[path], folder.version(path)):
            lost.discard(path)
        else:
            lost.add(path)
    # The merge follows a file that was renamed, and changes it under its new name.
    if lost - set(applied.paths):
        lost |= {path for path in applied.new if not folder.version(path)}
    return lost


def _as_git_sees(version: Version | None) -> object:
    """A checkout resets the other bits of a mode."""
    return version and (version.kind, version.digest, version.mode & 0o100)


def _mostly_kept(base: Version | None, theirs: Version, ours: Version | None) -> bool:
    """Whether the user's file has most of the lines that the workspace wrote."""
    if base and not is_file(base):
        return False  # which lines it wrote cannot be told
    written = _lines(theirs) - _lines(base)
    return 2 * len(written & _lines(ours)) > len(written)


def _lines(version: Version | None) -> set[bytes]:
    data = version.file.read_bytes() if version and is_file(version) and version.size <= LARGE else b""
    return set() if b"\0" in data else set(data.splitlines())
