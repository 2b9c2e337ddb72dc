"""Jobs that make a workspace from the host's snapshot."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.files import remove_tree, write_whole
from aibox.core.git import is_git_name
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.projects import claim
from aibox.workspaces.inside import history, lifecycle, others
from aibox.workspaces.inside.base import Base, is_disposable
from aibox.workspaces.inside.history import Origin
from aibox.workspaces.inside.scan import Scan, scan
from aibox.workspaces.inside.workspace import PARTS_FILE, TREE, Workspace, held

SPARE_BYTES = 64 << 20  # a full store would also stop every other sandbox


@dataclass(frozen=True)
class Made:
    parts: dict[str, str]  # where the sandbox sees each
    scratch: dict[str, str]  # the same for the other folders that it can write in
    unseeded: list[str]  # folders of the project's home that were too large to copy


def look(job: Job, path: str, name: str) -> Made | None:
    with held(job.root, path, name, new=True) as workspace:
        return Made(workspace.parts, workspace.scratch_places, []) if _is_made(workspace) else None


def files(job: Job, path: str, name: str) -> list[str]:
    """The files of the snapshot that are still there."""
    with held(job.root, path, name) as workspace:
        known = Base.load(workspace.state).entries.items()
        return [one for one, was in known if was.kind == tree.FILE and os.path.lexists(workspace.tree / one)]


def make(
    job: Job,
    path: str,
    name: str,
    parts: dict[str, str],
    private: dict[str, str],
    excludes: str,
    ids: list[int],
    mounted: list[str] | None = None,
) -> Made:
    """Read how much room the snapshot needs, then its entries. It appears whole or not at all.

    `private` maps folders of the project to the slices of the store that they are taken from instead.
    `mounted` are the places where the sandbox will have something else.
    """
    owner = ids[0], ids[1]
    with held(job.root, path, name, new=True) as workspace:
        claim(job.root, path)
        if _is_made(workspace):
            raise AiboxError(f"this project already has a workspace {name}")
        _require_room(job)
        staged = Workspace(workspace.scratch(), path, name)
        staged.folder.mkdir(parents=True)
        places = {part: os.path.relpath(place, path) for part, place in parts.items()}
        write_whole(staged.state / PARTS_FILE, json.dumps(places).encode())
        _make_scratch(staged, owner)
        base = Base(staged.state, excludes=excludes, private=list(private))
        found = _plant(job, staged, base, private, owner)
        unseeded = lifecycle.seed_home(workspace, staged.folder, owner)
        _record(staged, base, found, mounted or [])
        for new, place in ((staged.state, workspace.state), (staged.folder, workspace.folder)):
            remove_tree(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            new.rename(place)
        return Made(workspace.parts, workspace.scratch_places, unseeded)


def _is_made(workspace: Workspace) -> bool:
    # Whatever starts a sandbox makes the folders that it mounts, so empty ones prove nothing.
    return workspace.exists and ((workspace.state / PARTS_FILE).exists() or any(workspace.tree.iterdir()))


def _require_room(job: Job) -> None:
    line = job.input.readline()
    if not line.endswith(b"\n"):
        raise AiboxError("the snapshot never came", "Nothing was changed. Try again.")
    files, size = json.loads(line)
    disk = os.statvfs(job.root)
    if 2 * size + SPARE_BYTES > disk.f_bavail * disk.f_frsize or (disk.f_files and 2 * files > disk.f_favail):
        lifecycle.clear_trash(job.root)
        disk = os.statvfs(job.root)
    hint = "Nothing was copied. Free some space, or leave large folders out with `hide`."
    if size + SPARE_BYTES > (free := disk.f_bavail * disk.f_frsize):
        needed = (size + SPARE_BYTES) // 10**6
        raise AiboxError(f"the copy needs {needed:,} MB, and the store has {free // 10**6:,} MB free", hint)
    if disk.f_files and files > disk.f_favail:
        raise AiboxError(f"the copy has {files:,} files, and the store has room for {disk.f_favail:,}", hint)


def _plant(job: Job, staged: Workspace, base: Base, private: dict[str, str], owner: tuple[int, int]) -> Scan:
    """Write the files, and the base in the same pass."""
    with base.growing() as pack:
        with tree.Planter(staged.folder, owner) as planter:
            plain = {TREE}  # folders whose entries count, whatever git says
            for entry in tree.receive(job.input):
                info = planter.plant(entry)
                parent, _, name = entry.path.rpartition("/")
                if parent not in plain or is_git_name(name) or entry.size > tree.CHUNK:
                    continue
                if entry.kind == tree.FOLDER:
                    if is_disposable(name):
                        continue
                    plain.add(entry.path)
                base.add(pack, entry.path[len(TREE) + 1 :], entry, info)
            for place, stored in private.items():
                _plant_private(planter, staged, f"{TREE}/{place}", job.root / stored)

        found = scan(staged, base)
        for path in base.entries.keys() - found.entries.keys():
            del base.entries[path]
        for path in found.entries.keys() - base.entries.keys():
            if late := tree.read_one(staged.tree, path):
                base.add(pack, path, late, found.entries[path])
    return found


def _make_scratch(staged: Workspace, owner: tuple[int, int]) -> None:
    with tree.Planter(staged.folder, owner) as planter:
        for name in layout.SCRATCH:
            mode = 0o755 if name == layout.AROUND else 0o1777
            planter.plant(tree.Entry(name, tree.FOLDER, mode, time.time_ns()))


def _record(staged: Workspace, base: Base, found: Scan, mounted: list[str]) -> None:
    """Note what is there now, so that it is never taken for work."""
    tips = {checkout.common: history.tips(checkout) for checkout in found.checkouts}
    base.tips = {common: sorted(set(refs.values())) for common, refs in tips.items()}
    outside = others.find(staged, base, found)
    refs = [*tips.values(), *map(history.tips, outside.checkouts.values())]
    covered = set(filter(None, map(staged.locate, mounted)))
    Origin.of(refs, [*found.checkouts, *outside.checkouts.values()], outside, covered).save(staged)
    base.made_ns = _now(staged.state)
    base.save()


def _plant_private(planter: tree.Planter, staged: Workspace, place: str, source: Path) -> None:
    parent = tree.read_one(staged.folder, place.rpartition("/")[0])
    if parent and parent.kind == tree.FOLDER and source.is_dir():
        planter.plant(tree.Entry(place, tree.FOLDER, 0o755, source.stat().st_mtime_ns))
        for entry in tree.read(source):
            planter.plant(entry._replace(path=f"{place}/{entry.path}"))


def _now(folder: Path) -> int:
    os.utime(folder)
    return folder.stat().st_ctime_ns
