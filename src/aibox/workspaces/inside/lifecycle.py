"""The jobs that create a workspace from the host's snapshot, and that drop it."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path, PurePosixPath

from aibox.agents.inside import vault
from aibox.core import tree
from aibox.core.agent import builtin_agents
from aibox.core.disposable import is_disposable
from aibox.core.errors import AiboxError
from aibox.core.files import create_beneath, remove_tree, write_whole
from aibox.core.git import is_git_name
from aibox.core.names import Project, Sandbox
from aibox.core.tree import body_or_digest
from aibox.core.walk import is_too_deep
from aibox.detached.inside.records import rescue
from aibox.dotfiles.inside.home import RECORD
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened
from aibox.store.inside.projects import claim
from aibox.workspaces.inside import history, others, spare
from aibox.workspaces.inside.changes import Work, examine
from aibox.workspaces.inside.checkouts import Checkout
from aibox.workspaces.inside.history import InitialState
from aibox.workspaces.inside.scan import Scan, scan
from aibox.workspaces.inside.spare import RESERVE_BYTES, Spare, Stamps
from aibox.workspaces.inside.workspace import PARTS_FILE, TREE, Base, Workspace, locked

MAX_FOLDER_BYTES = 100 * 10**6  # a larger folder of the home is not seeded
# Caches, and the data of programs that may be running.
_NOT_SEEDED = (".cache", ".npm", ".local/share", ".local/state", ".vscode-server", ".cursor-server")
_NOT_STOPPED = "the workspace could not be stopped"


@dataclass(frozen=True)
class Created:
    parts: dict[str, str]  # where the sandbox sees each
    scratch: dict[str, str]  # the same for the other folders that it can write in
    unseeded: list[str]  # folders of the project's home that were too large to copy
    base_ref: str = ""  # what `--base` it was made with


@dataclass(frozen=True)
class Dropped:
    kept_for: Work | None = None  # then nothing was dropped
    in_trash: bool = False


def find(job: Job, path: str, name: str) -> Created | None:
    with locked(job.root, path, name, new=True) as workspace:
        if not _is_created(workspace):
            return None
        return Created(workspace.parts, workspace.scratch_places, [], InitialState.load(workspace).base_ref)


def snapshot_files(job: Job, path: str, name: str) -> list[str]:
    """The files of the snapshot that are still there."""
    with locked(job.root, path, name) as workspace:
        known = Base.load(workspace.state).entries.items()
        return [one for one, was in known if was.kind == tree.FILE and os.path.lexists(workspace.tree / one)]


def create(
    job: Job,
    path: str,
    name: str,
    parts: dict[str, str],
    private: dict[str, str],
    excludes: str,
    ids: list[int],
    mounted: list[str] | None = None,
    base_ref: str = "",
) -> Created:
    """The workspace appears whole or not at all.

    The job prints the spare's offer. The host answers with the snapshot's size and the folders that it
    leaves out for that, then sends the entries, and last its own stamps, if this may become a spare.
    `private` maps folders of the project to the slices of the store that they are taken from instead.
    `mounted` are the paths that the sandbox's other mounts will cover.
    """
    owner = ids[0], ids[1]
    with locked(job.root, path, name, new=True) as workspace:
        claim(job.root, path)
        if _is_created(workspace):
            raise AiboxError(f"this project already has a workspace {name}")
        old = None if base_ref else Spare.take(workspace, owner)
        job.output.write(json.dumps(old.offer if old else {}).encode() + b"\n")
        job.output.flush()
        *needs, reused = json.loads(_read_line(job, "the snapshot never came"))
        _require_space(job.root, *needs)
        staged = Workspace(workspace.scratch(), path, name)
        staged.folder.mkdir(parents=True)
        places = {part: os.path.relpath(place, path) for part, place in parts.items()}
        write_whole(staged.state / PARTS_FILE, json.dumps(places).encode())
        _make_scratch(staged, owner)
        base = Base(staged.state, excludes=excludes, private=list(private))
        planted = Stamps()
        with tree.Planter(staged.folder, owner) as planter:
            _plant(job, planter, base, planted)
            if old:
                old.move(reused, staged.folder, planted)
            for folder, stored in private.items():
                _plant_private(planter, staged, f"{TREE}/{folder}", job.root / stored)
        if stamps := json.loads(_read_line(job, "the files stopped coming halfway")):
            spare.record(staged, owner, needs, stamps, planted)
        found = _complete_base(staged, base, old.base if old else None)
        unseeded = _seed_home(workspace, staged.folder, owner)
        _record_initial_state(staged, base, found, mounted or [], base_ref)
        for new, place in ((staged.state, workspace.state), (staged.folder, workspace.folder)):
            remove_tree(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            new.rename(place)
        return Created(workspace.parts, workspace.scratch_places, unseeded)


def drop(job: Job, path: str, name: str, unless_work: bool, still_applied: bool) -> Dropped:
    """Delete a workspace, but keep its transcripts. It waits for a line of input: the sandbox has stopped.

    With `unless_work`, a second line lists its system files, which the host looks for meanwhile.
    Applied changes count as work, unless the host has checked that they are `still_applied`.
    """
    _read_line(job, _NOT_STOPPED)
    with locked(job.root, path, name, new=True) as workspace:
        if not workspace.exists:
            return Dropped()
        work = None
        if unless_work:
            work = examine(workspace).with_system_files(json.loads(_read_line(job, _NOT_STOPPED)))
        if work and (work.at_stake or (work.applied and not still_applied)):
            return Dropped(kept_for=work)
        _save_transcripts(workspace)
        rescue(job.root, path, name)
        vault.forget(job, sandbox := Sandbox(Project(path), name).id)
        remove_tree(job.root / layout.gateway_records(sandbox))  # its secrets, and its log
        return Dropped(in_trash=spare.discard(workspace))


def empty_trash(job: Job) -> None:
    with opened(job.root):
        spare.clear_trash(job.root)


def _is_created(workspace: Workspace) -> bool:
    # Whatever starts a sandbox makes the folders that it mounts, so empty ones prove nothing.
    return workspace.exists and ((workspace.state / PARTS_FILE).exists() or any(workspace.tree.iterdir()))


def _require_space(root: Path, files: int, size: int) -> None:
    if not spare.has_room_for_two(root, files, size):
        spare.clear_trash(root, spares_too=True)
    disk = os.statvfs(root)
    hint = "Nothing was copied. Free some space, or leave large folders out with `hide`."
    if size + RESERVE_BYTES > (free := disk.f_bavail * disk.f_frsize):
        needed = (size + RESERVE_BYTES) // 10**6
        raise AiboxError(f"the copy needs {needed:,} MB, and the store has {free // 10**6:,} MB free", hint)
    if disk.f_files and files > disk.f_favail:
        raise AiboxError(f"the copy has {files:,} files, and the store has room for {disk.f_favail:,}", hint)


def _plant(job: Job, planter: tree.Planter, base: Base, planted: Stamps) -> None:
    """Write the files, and most of the base in the same pass."""
    counted = {TREE}  # folders whose entries count, whatever git says
    with base.appending() as pack:
        for entry in tree.receive(job.input):
            info = planter.plant(entry)
            if entry.kind == tree.FOLDER:
                planted.folders[entry.path] = 0
            else:
                planted.add(entry.path, info)
            parent, _, name = entry.path.rpartition("/")
            if parent not in counted or is_git_name(name) or entry.size > tree.CHUNK:
                continue
            if entry.kind == tree.FOLDER:
                if is_disposable(name):
                    continue
                counted.add(entry.path)
            base.add(pack, entry.path[len(TREE) + 1 :], entry, info)


def _complete_base(staged: Workspace, base: Base, spares: Base | None) -> Scan:
    found = scan(staged, base)
    for path in base.entries.keys() - found.entries.keys():
        del base.entries[path]
    with base.appending() as pack:
        if spares:
            base.take_unchanged(pack, spares, found.entries)
        for path in found.entries.keys() - base.entries.keys():
            if late := tree.read_one(staged.tree, path):
                base.add(pack, path, late, found.entries[path])
    return found


def _make_scratch(staged: Workspace, owner: tuple[int, int]) -> None:
    with tree.Planter(staged.folder, owner) as planter:
        for name in layout.SCRATCH:
            mode = 0o755 if name == layout.AROUND else 0o1777
            planter.plant(tree.Entry(name, tree.FOLDER, mode, time.time_ns()))


def _record_initial_state(
    staged: Workspace, base: Base, found: Scan, mounted: list[str], base_ref: str
) -> None:
    """Record what is there now, so that it never counts as work."""
    tips = {checkout.common: history.tips(checkout) for checkout in found.checkouts}
    base.tips = {common: sorted(set(refs.values())) for common, refs in tips.items()}
    outside = others.find(staged, base, found)
    refs = [*tips.values(), *map(history.tips, outside.checkouts.values())]
    covered = set(filter(None, map(staged.locate, mounted)))
    initial = InitialState.of(refs, [*found.checkouts, *outside.checkouts.values()], outside, covered)
    own = Checkout.of_project(staged)
    head = tips.get(own.common, {}).get(own.branch or "HEAD", "") if own else ""
    replace(initial, head=head, base_ref=base_ref).save(staged)
    base.made_ns = _disk_clock(staged.state)
    base.save()


def _plant_private(planter: tree.Planter, staged: Workspace, place: str, source: Path) -> None:
    parent = tree.read_one(staged.folder, place.rpartition("/")[0])
    if parent and parent.kind == tree.FOLDER and source.is_dir():
        planter.plant(tree.Entry(place, tree.FOLDER, 0o755, source.stat().st_mtime_ns))
        for entry in tree.read(source):
            planter.plant(entry._replace(path=f"{place}/{entry.path}"))


def _disk_clock(folder: Path) -> int:
    os.utime(folder)
    return folder.stat().st_ctime_ns


def _read_line(job: Job, or_else: str) -> bytes:
    if not (line := job.input.readline()).endswith(b"\n"):
        raise AiboxError(or_else, "Nothing was changed. Try again.")
    return line


def _seed_home(workspace: Workspace, into: Path, owner: tuple[int, int]) -> list[str]:
    """Make `into/home` from the project's dotfiles. Returns the folders that were too large."""
    source = workspace.root / layout.home(workspace.path)
    left_out = set(_NOT_SEEDED)
    for agent in builtin_agents().values():
        # A refresh token works once, so a copy of a login would sign the project out.
        left_out.update(agent.history, agent.transient, agent.login_files)

    def skip(path: str, is_folder: bool) -> bool:
        if path.startswith(".aibox/") and path != RECORD:  # of aibox's records, only those about settings
            return not path.removeprefix(".aibox/").startswith(tuple(f"{name}-" for name in builtin_agents()))
        # A database that is copied while it is open is damaged.
        return path[0] != "." or path in left_out or ".sqlite" in path

    large = []
    for name in sorted(os.listdir(source)) if source.is_dir() else []:
        if not skip(name, True) and _is_large(source, name, skip):
            inner = (f"{name}/{one}" for one in sorted(os.listdir(source / name)))
            too_large = [path for path in inner if not skip(path, True) and _is_large(source, path, skip)]
            left_out.update(too_large)
            large += [name] if _is_large(source, name, skip) else too_large
            left_out.update(large)
    with tree.Planter(into, owner) as planter:
        planter.plant(tree.Entry("home", tree.FOLDER, 0o755, into.stat().st_mtime_ns))
        for entry in tree.read(source, "", skip, _ignore) if source.is_dir() else ():
            planter.plant(entry._replace(path=f"home/{entry.path}"))
    return large


def _save_transcripts(workspace: Workspace) -> None:
    """Add them to the project's history. Not settings or memories, which its agents would obey."""
    home = workspace.root / layout.home(workspace.path)
    for entry, name in chain(_transcripts(workspace, home), _databases(workspace)):
        if not home.is_dir():
            home.mkdir()
            owner = (workspace.folder / "home").stat()
            with suppress(PermissionError):
                os.chown(home, owner.st_uid, owner.st_gid)
        with create_beneath(home, name, 0o600) as file:
            file.writelines(entry.body)
            file.flush()
            os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))


def _transcripts(workspace: Workspace, home: Path) -> Iterator[tuple[tree.Entry, str]]:
    """Each with the name that it gets in the project's home."""

    def skip(path: str, is_folder: bool) -> bool:
        return is_too_deep(path) if is_folder else not path.endswith(".jsonl")

    for folder in _histories():
        found = tree.read_one(workspace.folder, f"home/{folder}")
        if found and found.kind == tree.FOLDER:
            for entry in tree.read(workspace.folder / "home", folder, skip):
                if entry.kind == tree.FILE and (name := _free_name(home, workspace, entry.path)):
                    yield entry, name


def _databases(workspace: Workspace) -> Iterator[tuple[tree.Entry, str]]:
    """One cannot be added to the project's own, so it goes beside that, to be read and resumed from."""
    for path in (path for path in _histories() if path.endswith(".db")):
        files = [tree.read_one(workspace.folder, f"home/{path}{suffix}") for suffix in ("", "-wal")]
        if database := files[0]:
            name = f"{os.path.dirname(path)}/workspaces/{workspace.name}-{database.mtime_ns}.db"
            for entry, suffix in zip(files, ("", "-wal"), strict=True):
                yield from [(entry, name + suffix)] if entry and entry.kind == tree.FILE else ()


def _histories() -> Iterator[str]:
    return chain.from_iterable(agent.history for agent in builtin_agents().values())


def _free_name(home: Path, workspace: Workspace, path: str) -> str | None:
    """A name that overwrites nothing, or None if an earlier try already brought this file."""
    for attempt in count():
        name = str(PurePosixPath(path).with_suffix(f".{attempt}.jsonl")) if attempt else path
        there, ours = tree.read_one(home, name), tree.read_one(workspace.folder / "home", path)
        if there is None:
            return name
        if ours is None or body_or_digest(there) == body_or_digest(ours):
            break
    return None


def _is_large(home: Path, name: str, skip: tree.Skip) -> bool:
    total = 0
    with suppress(OSError):
        for item in tree.scan(home, name, skip, _ignore):
            total += max(item.stat().st_size, 4096)
            if total > MAX_FOLDER_BYTES:
                return True
    return False


def _ignore(path: str, error: OSError) -> None:
    pass
