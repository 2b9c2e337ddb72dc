"""Hidden and read-only paths that a sandbox's own containers may have renamed or replaced.

A mount point is fixed only in the mount namespace that has the mount, and a container can make another.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from aibox.access import versions
from aibox.access.ledger import Ledger, state_of
from aibox.access.masks import Masks
from aibox.config import renamed
from aibox.core.plan import Mount
from aibox.host.file_identity import folder_identity

CouldReplace = Callable[[Sequence[Mount]], list[Mount]]  # see `Live`


class Displaced:
    """It notes in the ledger which file each cover is over, since that outlasts a killed watcher."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._in_reach: set[str] = set()  # of containers, at the last look
        self._uncovered: set[str] = set()  # put back, and writable until they are covered again

    def look(self, could_replace: CouldReplace) -> None:
        """An engine can end between a change and the step that sees it."""
        self._in_reach = _targets(could_replace, (path for _, path in self._noted()))

    def doubt_all(self) -> None:
        """After a time with no watcher. To containers, `.git` is read-only as a whole."""
        self._in_reach = {path for _, path in self._noted() if "/.git/" not in path}

    def mend(
        self, changed: set[str], fixed: Sequence[str] | None, masks: Masks, could_replace: CouldReplace
    ) -> list[str]:
        """Follow hidden files, and put back those in `fixed`. Returns any that it cannot put back."""
        if fixed is None and not self._noted():
            return []
        record = self._ledger.record
        moved = {path for identity, path in self._noted() if not _is_at(path, identity)}
        doubtful = moved & self._in_reach | _targets(could_replace, moved)
        self._follow(changed, doubtful, masks)
        hidden = {mount.target for mount in masks.mounts()} if fixed is not None else set()
        record.hidden = {
            identity: path
            for identity, path in record.hidden.items()
            if path in doubtful or (path not in moved and (path in hidden or not _is_at(path, identity)))
        } | {identity: path for path in hidden if (identity := folder_identity(path))}

        lost = self._put_back(doubtful & record.read_only.keys())
        # Under its mount, only the user can write to a file.
        for path in changed & record.read_only.keys() - self._uncovered:
            if (now := self._read(path)) and now[0] == record.read_only[path][0]:
                record.read_only[path] = now
        kept = {path: known for path, known in record.read_only.items() if path not in moved - doubtful}
        record.read_only = {
            path: known for path in fixed or () if (known := kept.get(path) or self._read(path))
        }
        return lost

    def confirm(self) -> None:
        """Once they are covered again, undo what was written to them meanwhile."""
        for path in self._uncovered & self._ledger.record.read_only.keys():
            identity, version = self._ledger.record.read_only[path]
            if version and (now := self._read(path)) and now[0] == identity and now[1] != version:
                self._restore(path, version, in_place=True)
        self._uncovered.clear()

    def _noted(self) -> list[tuple[str, str]]:
        """Pairs of an identity and a path."""
        record = self._ledger.record
        return [
            *record.hidden.items(),
            *((identity, path) for path, (identity, _) in record.read_only.items()),
        ]

    def _follow(self, changed: Iterable[str], doubtful: Collection[str], masks: Masks) -> None:
        record = self._ledger.record
        lost = {identity: path for identity, path in record.hidden.items() if path in doubtful}
        inodes = {identity.partition("/")[0] for identity in lost}  # quicker to get than an identity
        for path in changed if lost else ():
            with suppress(OSError):
                identity = str(os.lstat(path).st_ino) in inodes and folder_identity(path)
                if identity and identity in lost and lost[identity] != path:
                    renamed.remember(state_of(self._ledger.folder), {path: identity})
                    record.hidden[identity] = path
                    if not masks.covers(path):
                        masks.add([path])
                        record.messages.append(
                            f"{self._name(lost[identity])} is now {self._name(path)}, and stays hidden, "
                            "since a container could have renamed it. A copy of it is not hidden."
                        )

    def _put_back(self, paths: Collection[str]) -> list[str]:
        """What took a file's place is set aside, since it may be the user's."""
        noted, lost = self._ledger.record.read_only, []
        time.sleep(versions.SAVE_S * bool(paths))
        for path in sorted(paths):
            version = noted.pop(path)[1]
            with suppress(OSError):
                if version and versions.is_file(version):
                    self._restore(path, version, in_place=False)
                    noted[path] = folder_identity(path) or "", version
                    self._uncovered.add(path)
                    continue
            lost.append(path)
        return lost

    def _restore(self, path: str, version: versions.Version, *, in_place: bool) -> None:
        ledger, root = self._ledger, self._root(path)
        if (now := versions.read(root, Path(path))) and not versions.is_whole(now):
            raise FileExistsError(path)  # it could not be given back
        if now and now != version:
            ledger.keep(root, Path(path), now)
            ledger.save()
        elif not now:
            ledger.record.messages.append(
                f"{self._name(path)} is read_only, and was put back, since a container could have removed it."
            )
        versions.write(root, Path(path), version, in_place=in_place)

    def _read(self, path: str) -> tuple[str, versions.Version | None] | None:
        """None if it is gone, or is replaced meanwhile. A folder has no version."""
        identity, version = folder_identity(path), versions.read(self._root(path), Path(path))
        return (identity, version) if identity and identity == folder_identity(path) else None

    def _root(self, path: str) -> Path:
        return self._ledger.scope.root_of(Path(path)) or Path(path).parent

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._ledger.project)


def _targets(could_replace: CouldReplace, paths: Iterable[str]) -> set[str]:
    return {mount.target for mount in could_replace([Mount(path, path, "ro") for path in paths])}


def _is_at(path: str, identity: str) -> bool:
    """Not through a link, which may stand where a folder above it was."""
    return folder_identity(path) == identity and os.path.realpath(path) == path
