"""Jobs that make, list and delete the projects in the store."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aibox.core.errors import Refused
from aibox.core.files import folder_beneath, remove_tree, write_whole
from aibox.core.names import hash6
from aibox.core.walk import walk
from aibox.guest.job import Job
from aibox.guest.store import hosts, layout
from aibox.guest.store.opening import opened

SEEN = "/seen"


@dataclass(frozen=True)
class Stored:
    """A sandbox that has a home in the store."""

    path: str
    workspace: str | None
    disk_bytes: int


@dataclass(frozen=True)
class Prepared:
    """What the store remembers of a sandbox."""

    packages: list[str]  # from apt
    host_label: str
    kits: list[str]  # those that it had until now


def claim(root: Path, path: str) -> None:
    """Make a project's folder, or check that it is this project's."""
    known = path_of(root / layout.project(path))
    if known is None:
        write_whole(root / layout.project(path) / layout.PATH_FILE, os.fsencode(path))
    elif known != path:
        raise Refused(
            f"{path} has the same short hash as the project {known}",
            "Nothing was changed. Rename one of the two folders.",
        )


def path_of(project: Path) -> str | None:
    try:
        return os.fsdecode((project / layout.PATH_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


def sandboxes(root: Path) -> list[tuple[str, str | None]]:
    """The path and the workspace name of each sandbox that has a home."""
    found: list[tuple[str, str | None]] = []
    for project in sorted((root / layout.PROJECTS).glob("*")):
        if (path := path_of(project)) is None:
            continue
        if (project / "home").is_dir():
            found.append((path, None))
        found += [(path, home.parent.name) for home in sorted(project.glob("workspaces/[!.]*/home"))]
    return found


def prepare(
    job: Job, path: str, workspace: str | None, slices: list[str], kits: list[str], uid: int, gid: int
) -> Prepared:
    """Make the slices that a sandbox mounts, and note its kits, so that a backup can tell of them."""
    with opened(job.root):
        claim(job.root, path)
        for name in slices:
            if name != layout.MARKER:
                with folder_beneath(job.root, name, make=True) as folder:
                    _hand_over(folder, uid, gid)
        state = job.root / layout.state(path, workspace)
        packages, had = _lines(state / "apt"), _lines(state / "kits")
        if had != kits:
            write_whole(state / "kits", os.fsencode("\n".join(kits)))
        return Prepared(packages, hosts.label(job.root, path, workspace), had)


def prepare_if_seen(job: Job, changed: list[int], *request: Any) -> Prepared | None:
    """Only if what is mounted under SEEN has these times of last change, which no copy would have."""
    if [os.stat(f"{SEEN}/{at}").st_ctime_ns for at in range(len(changed))] != changed:
        return None
    return prepare(job, *request)


def remember_packages(job: Job, path: str, workspace: str | None, packages: list[str]) -> None:
    with opened(job.root):
        claim(job.root, path)
        write_whole(job.root / layout.state(path, workspace) / "apt", "\n".join(packages).encode())


def survey(job: Job) -> list[Stored]:
    with opened(job.root):
        return [
            Stored(path, workspace, _disk_bytes(job.root / layout.sandbox(path, workspace)))
            for path, workspace in sandboxes(job.root)
        ]


def purge(job: Job, path: str, workspace: str | None) -> None:
    """Delete a workspace, or a project with all its workspaces."""
    with opened(job.root):
        claim(job.root, path)
        # Moved aside first, so that a kill leaves it whole or gone.
        trash = job.root / layout.CACHE / f"purged-{hash6(path)}-{workspace or ''}"
        trash.parent.mkdir(exist_ok=True)
        remove_tree(trash)
        if (folder := job.root / layout.sandbox(path, workspace)).exists():
            folder.rename(trash)
        remove_tree(job.root / layout.state(path, workspace))
        if workspace is None:  # the index has its words too, and is made again at the next search
            remove_tree(job.root / layout.CACHE / "conversations")
        remove_tree(trash)


def _lines(record: Path) -> list[str]:
    return os.fsdecode(record.read_bytes()).splitlines() if record.exists() else []


def _hand_over(folder: int, uid: int, gid: int) -> None:
    """Give a slice to this user. Its top goes last, so an interrupted pass is made again."""
    if os.geteuid() != 0 or os.fstat(folder).st_uid == uid:
        return
    for entry in walk(folder):
        os.chown(entry.name, uid, gid, dir_fd=entry.parent, follow_symlinks=False)
    os.fchown(folder, uid, gid)


def _disk_bytes(sandbox: Path) -> int:
    total = 0
    for name in ("home", "private", "tree", *layout.SCRATCH):
        with suppress(OSError):  # it has none, or a live program is rearranging it
            for entry in walk(sandbox / name, unlock=False):
                total += entry.info.st_blocks * 512
    return total
