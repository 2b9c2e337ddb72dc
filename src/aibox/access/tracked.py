"""What git tracks among the paths that a sandbox must not see or write."""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from aibox.access.watched_files import find_repository
from aibox.config.patterns import Matcher
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.git import GitFailed
from aibox.core.text import listed
from aibox.host import repository
from aibox.host.launch_cache import Stamp, lasting_stamp

_SHOWN = 5


def refuse_matches(
    matches: Matcher,
    project: str,
    own: list[str],
    checkouts: Sequence[str] = (),
    masked: Collection[str] = (),
) -> dict[str, tuple[Stamp, str, bytes]]:
    """Git would show a tracked match anyway, and commit it as emptied. Returns the indexes that were read."""
    indexes, exposed = {}, []
    for found in _repositories([project, *checkouts], own):
        index = str(found.own / "index")
        before, names = lasting_stamp(index), repository.tracked_files(found)
        indexes[index] = before, str(found.top), os.fsencode("\0".join(names))
        for name in names:
            path = f"{found.top}/{name}"
            relative = (
                path[len(project) + 1 :] if beneath(path, [project]) else os.path.relpath(path, project)
            )
            if matches(relative, False) or path in masked:
                exposed.append(relative)
    if exposed:
        lines = dict.fromkeys(line for path in exposed[:_SHOWN] for line in _exceptions(path, matches))
        raise AiboxError(
            f"hide: git tracks {listed(exposed, _SHOWN)}, and what is in git cannot be hidden",
            f"Nothing was run. Add to the end of `hide`: {json.dumps([*lines], ensure_ascii=False)[1:-1]}\n"
            "If it is a secret, untrack it with `git rm --cached` and change it, since old commits keep it.",
        )
    return indexes


def folders_with_files(folders: list[str], project: str, own: list[str]) -> list[str]:
    """Those of the folders that hold files which git tracks."""
    found = _repositories([project] if folders else [], own)
    paths = [f"{one.top}/{name}" for one in found for name in repository.tracked_files(one)]
    return [folder for folder in folders if any(path.startswith(f"{folder}/") for path in paths)]


def _repositories(folders: list[str], own: list[str]) -> Iterator[repository.Repository]:
    """Those whose objects a sandbox can read."""
    seen = set()
    for folder in folders:
        with suppress(repository.Unconfirmed):
            found = repository.find(Path(folder))
            if found and found not in seen and beneath(str(found.common), own):
                seen.add(found)
                yield found


def _exceptions(path: str, matches: Matcher) -> Iterator[str]:
    """The patterns that uncover one file. As in git, a hidden folder has to be opened first."""
    if path.startswith("../"):
        yield f"!{literal(os.path.basename(path))}"
        return
    for folder in reversed(PurePosixPath(path).parents[:-1]):
        if matches(str(folder), True):
            yield from (f"!/{literal(str(folder))}/", f"/{literal(str(folder))}/*")
    yield f"!{literal(path)}"


def literal(path: str) -> str:
    return re.sub(r"[][*?\\]| $", r"\\\g<0>", path)


class Tracked:
    """Reads each checkout's index once."""

    def __init__(self) -> None:
        self.git_folders: set[Path] = set()  # whose indexes were read
        self.locked: set[Path] = set()  # the checkouts whose index git was about to replace
        self._paths: dict[Path, list[str]] = {}

    def any_in(self, path: Path, checkout: Path | None) -> bool:
        if checkout and checkout not in self._paths:
            self._paths[checkout] = []
            if found := find_repository(checkout):
                self.git_folders.add(found.own)
                if os.path.lexists(found.own / "index.lock"):
                    self.locked.add(checkout)
                with suppress(GitFailed):
                    self._paths[checkout] = [
                        f"{found.top}/{name}/" for name in repository.tracked_files(found)
                    ]
        prefix = f"{path}/"
        return checkout is not None and any(name.startswith(prefix) for name in self._paths[checkout])
