"""Jobs that make, list and delete the projects in the store, and give each sandbox its host label."""

import fcntl
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aibox.core.errors import AiboxError
from aibox.core.files import folder_beneath, remove_tree, write_whole
from aibox.core.names import hash6
from aibox.core.walk import walk
from aibox.store import layout
from aibox.store.inside import owners
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

SEEN = "/seen"

_LABEL_FILE = "host"
_MAX_LABEL = 63
_VALID_LABEL = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


@dataclass(frozen=True)
class Stored:
    """A sandbox that has a home in the store."""

    path: str
    workspace: str | None
    disk_bytes: int
    docker_bytes: int  # of those, its own Docker engine's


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
        raise AiboxError(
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
    """Make the slices that a sandbox mounts, and record its kits, so that a backup has them."""
    with opened(job.root):
        claim(job.root, path)
        for name in slices:
            if name != layout.MARKER:
                with folder_beneath(job.root, name, make=True) as folder:
                    owners.chown_slice(folder, uid, gid)
        owners.chown_logins(job.root)
        state = job.root / layout.state(path, workspace)
        packages, had = _lines(state / "apt"), _lines(state / "kits")
        if had != kits:
            write_whole(state / "kits", os.fsencode("\n".join(kits)))
        return Prepared(packages, host_label(job.root, path, workspace), had)


def prepare_if_seen(job: Job, changed: list[int], *request: Any) -> Prepared | None:
    """`prepare`, if the mounts under SEEN have these ctimes, which proves that they are the host's files."""
    if [os.stat(f"{SEEN}/{at}").st_ctime_ns for at in range(len(changed))] != changed:
        return None
    return prepare(job, *request)


def remember_packages(job: Job, path: str, workspace: str | None, packages: list[str]) -> None:
    with opened(job.root):
        claim(job.root, path)
        write_whole(job.root / layout.state(path, workspace) / "apt", "\n".join(packages).encode())


def listed(job: Job) -> list[tuple[str, str | None]]:
    with opened(job.root):
        return sandboxes(job.root)


def survey(job: Job) -> list[Stored]:
    with opened(job.root):
        return [_stored(job.root, path, workspace) for path, workspace in sandboxes(job.root)]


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
        ids = f"{hash6(path)}-{workspace}" if workspace else f"{hash6(path)}*"
        for folder in [
            *job.root.glob(layout.gateway_records(ids)),
            *job.root.glob(layout.gateway_slice(ids)),
        ]:
            remove_tree(folder)
        if workspace is None:  # the index holds its conversations' text. The next search rebuilds it
            remove_tree(job.root / layout.CACHE / "conversations")
            remove_tree(job.root / layout.spare(path))
        remove_tree(trash)


def _lines(record: Path) -> list[str]:
    return os.fsdecode(record.read_bytes()).splitlines() if record.exists() else []


def _stored(root: Path, path: str, workspace: str | None) -> Stored:
    folder = root / layout.sandbox(path, workspace)
    own = _disk_bytes(folder, "home", "private", "tree", *layout.SCRATCH, f"{layout.DOCKER}/tmp")
    docker = _disk_bytes(folder, f"{layout.DOCKER}/engine/data")
    return Stored(path, workspace, own + docker, docker)


def _disk_bytes(sandbox: Path, *names: str) -> int:
    total = 0
    for name in names:
        with suppress(OSError):  # it has none, or a live program is rearranging it
            for entry in walk(sandbox / name, unlock=False):
                total += entry.info.st_blocks * 512
    return total


def host_label(root: Path, path: str, workspace: str | None) -> str:
    """The sandbox's label in dev URLs, assigned on first use. Its project must be in the store."""
    projects = os.open(root / layout.PROJECTS, os.O_RDONLY)
    try:
        fcntl.flock(projects, fcntl.LOCK_EX)  # two new projects may want the same one
        own = _assign_label(root, layout.state(path), os.path.basename(path), hash6(path))
        if workspace is None:
            return own
        wanted = f"{own[: _MAX_LABEL - len(workspace) - 1]}-{workspace}"
        return _assign_label(root, layout.state(path, workspace), wanted, hash6(path))
    finally:
        os.close(projects)


def free_host_labels(root: Path, tree: Path, path: str) -> None:
    """A project is about to join the store from `tree`. Drop its labels that others have taken since."""
    own = layout.project(path)
    taken = {_read_label(record) for record in _label_files(root) if not record.is_relative_to(root / own)}
    for record in _label_files(tree):
        if record.is_relative_to(tree / own) and _read_label(record) in taken:
            record.unlink()


def label_candidates(name: str, hash6: str) -> Iterator[str]:
    """Valid labels for a name, best first, without end."""
    letters = (char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    # Never two dashes in a row: browsers read `xn--` as Punycode.
    stem = "-".join(re.findall("[a-z0-9]+", "".join(letters).casefold()))
    numbered = (f"-{hash6}-{number}" for number in itertools.count(2))
    for suffix in itertools.chain([""] if stem else [], [f"-{hash6}"], numbered):
        yield (stem or "project")[: _MAX_LABEL - len(suffix)].rstrip("-") + suffix


def _assign_label(root: Path, state: str, name: str, hash6: str) -> str:
    record = root / state / _LABEL_FILE
    if known := _read_label(record):
        return known
    taken = {_read_label(other) for other in _label_files(root)}
    chosen = next(candidate for candidate in label_candidates(name, hash6) if candidate not in taken)
    write_whole(record, chosen.encode())
    return chosen


def _label_files(root: Path) -> list[Path]:
    patterns = (f"*/state/{_LABEL_FILE}", f"*/state/workspaces/*/{_LABEL_FILE}")
    return [record for pattern in patterns for record in (root / layout.PROJECTS).glob(pattern)]


def _read_label(record: Path) -> str | None:
    try:
        text = record.read_text("latin-1").strip()
    except FileNotFoundError:
        return None
    return text if len(text) <= _MAX_LABEL and _VALID_LABEL.fullmatch(text) else None
