"""The folders whose restrictions a project inherits: those above it, and its repository's main checkout.

A sandbox can rewrite `.git`. So every main checkout that a launch has seen is recorded, and keeps restricting
the project. It may also grant something only while the worktree and the repository point to each other,
as they did at the first launch.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from glob import glob
from pathlib import Path, PurePosixPath

from aibox.config.folders import Folders, note_written, record_file
from aibox.core.files import write_whole
from aibox.host import repository
from aibox.host.paths import resolved
from aibox.host.repository import Repository

_MAX_PATH = 4096


@dataclass(frozen=True)
class Ancestor:
    folder: str
    below: PurePosixPath  # the project's place in it


@dataclass(frozen=True)
class Chain:
    """Folders that hand their restrictions down to a project."""

    ancestors: list[Ancestor]  # the nearest comes last
    trusted: bool  # no sandbox can have forged it, so it may grant as well as restrict


@dataclass(frozen=True)
class Checkout:
    """What is on record of the top folder of a checkout."""

    repository: str  # its git folder at the first launch, if it was a linked worktree then
    mains: list[str]  # every main checkout that its `.git` has named


@dataclass(frozen=True)
class Lineage:
    chains: list[Chain]  # one through the parent folders, and one through each main checkout
    original: str | None  # for a folder of a linked worktree, the same folder of the main checkout
    checkouts: dict[str, Checkout]  # what a launch puts on record
    inputs: list[str]

    def includes(self, folder: str) -> bool:
        return any(ancestor.folder == folder for chain in self.chains for ancestor in chain.ancestors)


def trace(folders: Folders, project: str) -> Lineage:
    path = Path(project)
    chains, original, checkouts, inputs = [Chain(_above(path)[:-1], trusted=True)], None, {}, []
    # Not only the nearest `.git` counts, since a sandbox can make one in its subfolder.
    for top in (*reversed(path.parents), path):
        common, known = _named_repository(top), _recall(folders, str(top))
        if not os.path.isdir(top / ".git"):
            inputs.append(str(top / ".git"))
        if not (common or known or top == path):
            continue
        confirmed = _confirmed_repository(top) if common else ""
        known = known or Checkout(repository=resolved(str(common)) if common else "", mains=[])
        if common and common.name != ".git":
            inputs.append(str(common / "worktrees"))
        mains = [*dict.fromkeys([*known.mains, *(_main_checkouts(top, common) if common else [])])]
        checkouts[str(top)] = Checkout(repository=known.repository, mains=mains)

        inside = [ancestor for ancestor in _above(path)[:-1] if Path(ancestor.folder).is_relative_to(top)]
        for main in map(Path, mains):
            trusted = bool(confirmed) and resolved(confirmed) == known.repository
            trusted &= confirmed == _confirmed_repository(main)
            same = main / path.relative_to(top)
            ancestors = sorted([*_above(same), *inside], key=lambda ancestor: -len(ancestor.below.parts))
            chains.append(Chain(ancestors, trusted))
            if trusted and Path(confirmed) == main / ".git":
                original = str(same)
    return Lineage(chains, original, checkouts, inputs)


def remember(folders: Folders, lineage: Lineage) -> None:
    for top, checkout in lineage.checkouts.items():
        if checkout != _recall(folders, top):
            write_whole(record_file(folders, "checkouts", top), json.dumps(vars(checkout)).encode())


def forget(folders: Folders, project: str) -> None:
    if (record := record_file(folders, "checkouts", project)).exists():
        note_written(folders, project)
    record.unlink(missing_ok=True)


def _recall(folders: Folders, top: str) -> Checkout | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return Checkout(**json.loads(record_file(folders, "checkouts", top).read_bytes()))
    return None


def _above(path: Path) -> list[Ancestor]:
    """From the root down to the path itself."""
    return [Ancestor(str(at), PurePosixPath(path.relative_to(at))) for at in (*reversed(path.parents), path)]


def _named_repository(top: Path) -> Path | None:
    """The git folder of which a `.git` file claims to be a worktree. No link in it is followed."""
    if os.path.islink(top / ".git"):
        own = _written_path(top, os.fsencode(os.readlink(top / ".git")))
    else:
        own = _written_path(top, repository.read(top, ".git").partition(b"gitdir: ")[2])
    return own.parent.parent if own != top and own.parent.name == "worktrees" else None


def _confirmed_repository(top: Path) -> str:
    with suppress(repository.Unconfirmed):
        if found := repository.find(top):
            return str(found.common)
    return ""


def _main_checkouts(top: Path, common: Path) -> list[str]:
    if common.name == ".git":
        mains = [common.parent]
    elif submodule := Repository(top, common, common).setting("core.worktree"):
        mains = [_written_path(common, os.fsencode(submodule))]
    else:  # a bare repository has none, so each of its worktrees counts
        others = [common / name for name in sorted(glob("worktrees/*/", root_dir=common))]
        mains = [common, *(_written_path(own, repository.read(own, "gitdir")).parent for own in others)]
    return [main for main in map(resolved, map(str, mains)) if main != str(top)]


def _written_path(start: Path, written: bytes) -> Path:
    text = os.fsdecode(written[:_MAX_PATH].rstrip(b"\r\n").replace(b"\0", b""))
    return Path(os.path.normpath(start / text))
