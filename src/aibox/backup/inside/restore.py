"""The jobs of a restore: `stage` unpacks and checks an archive beside the store, and `swap_in` uses it."""

import errno
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from aibox.agents.inside import vault
from aibox.backup.inside import compression, tar
from aibox.backup.inside.archive import Unpacker
from aibox.backup.inside.draft import Draft, Maps, Report
from aibox.backup.inside.manifest import (
    CHECKSUMS,
    MANIFEST,
    MAX_MEMBER_BYTES,
    Manifest,
    PartSummary,
    agent_of,
    logged_in,
    project_at,
    projects_in,
    summarize,
    verify,
)
from aibox.backup.inside.merge import move_projects
from aibox.backup.inside.migrate import require_flat_store, upgrade
from aibox.backup.inside.tar import Reader
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.store import layout
from aibox.store.inside import projects, swap
from aibox.store.inside.job import Job
from aibox.store.inside.locks import FLAT, layout_of, locked, require_migrated

_PROJECT = re.compile(layout.PROJECTS + "/[0-9a-f]{6}")


@dataclass(frozen=True)
class Change:
    """One part of the store, as it is and as it would be."""

    part: str
    path: str | None  # if it is a project
    old: PartSummary | None
    new: PartSummary | None


@dataclass(frozen=True)
class Staged:
    name: str
    manifest: Manifest | None  # the bash aibox wrote none
    layout: int  # the archive's
    migrated: Report
    changes: list[Change]
    kept_logins: list[str]
    store_layout: int | None


def stage(
    job: Job, project: str | None, pairs: list[list[str]], *, logins: bool = False, dry_run: bool = False
) -> Staged:
    """Unpack the archive on the job's input, bring it up to date, and work out what it would replace."""
    maps = Maps.of(pairs)
    project = project and maps.apply(project)
    with locked(job.root), swap.staged(job.root) as folder:
        current = layout_of(job.root)
        if current and not dry_run:
            require_migrated(current)
        tree = folder / swap.NEW
        try:
            manifest = _unpack(job, tree, lambda path: project in (None, maps.apply(path)))
            version = _archive_layout(tree, manifest)
            migrated = _bring_up_to_date(tree, version, maps)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise tar.no_room(None, 0) from None
            raise
        if project:
            _require_project(job.root, tree, project, manifest)
            projects.free_host_labels(job.root, tree, project)
        changes, kept = _compare(job.root, tree, project, take_logins=logins)
        if not dry_run:
            saved_as = (
                [it.path for it in manifest.projects if maps.apply(it.path) == project] if manifest else []
            )
            note = {"parts": [change.part for change in changes], "logins": logins, "saved_as": saved_as}
            write_whole(folder / swap.NOTE, json.dumps(note).encode())
        return Staged(folder.name, manifest, version, migrated, changes, kept, current)


def require_ready(job: Job) -> None:
    with locked(job.root):
        require_migrated(layout_of(job.root) or layout.VERSION)


def swap_in(job: Job, name: str) -> None:
    with locked(job.root, exclusive=True):
        swap.await_host(job)
        folder = job.root / name
        try:
            note = json.loads((folder / swap.NOTE).read_bytes())
        except FileNotFoundError:
            raise AiboxError(
                "the unpacked backup waited too long for an answer, and was cleared away",
                "Nothing was changed. Run the command again.",
            ) from None
        # The user may have logged in while the question was open.
        kept = [] if note["logins"] else [p for p in note["parts"] if agent_of(p) and logged_in(job.root / p)]
        for path in note["saved_as"]:  # no home names those until the commit
            vault.bring_back(folder / swap.NEW, job.root, path)
        swap.commit(job.root, folder, {layout.MARKER, *note["parts"]}.difference(kept))


def abandon(job: Job, name: str) -> None:
    with locked(job.root):
        swap.discard_staged(job.root / name)


def _unpack(job: Job, tree: Path, wanted: Callable[[str], bool]) -> Manifest | None:
    """Check all of the archive, and write out all but the projects that are not `wanted`."""
    reader = Reader(compression.decompress(job.input))
    manifest, checksums, unwanted = None, None, set[str]()
    try:
        with Unpacker(tree) as unpacker:
            for member in reader.members():
                if member.name == MANIFEST:
                    manifest = Manifest.decode(_read_small(member, reader))
                    others = [each for each in manifest.projects if not wanted(each.path)]
                    if manifest.layout == layout.VERSION:
                        unwanted = {each.folder for each in others}
                    skipped = sum(each.disk_bytes for each in others if each.folder in unwanted)
                    unpacker.require_space(manifest.disk_bytes - skipped)
                elif member.name == CHECKSUMS:
                    checksums = _read_small(member, reader)
                elif not unwanted or swap.part_of(member.name) not in unwanted:
                    unpacker.add(member, reader)
            reader.expect_end()
    except tar.Truncated:
        whole = f" of about {tar.megabytes(manifest.disk_bytes)}" if manifest else ""
        raise tar.Truncated(f" (after {tar.megabytes(reader.position)}{whole}, unpacked)") from None
    if manifest or checksums:
        verify(reader.checksums(), checksums, manifest)
    return manifest


def _read_small(member: tar.Member, reader: Reader) -> bytes:
    if member.stored > MAX_MEMBER_BYTES:
        raise tar.damaged(f"its {member.name} is far too large")
    return b"".join(reader.data(member.stored))


def _bring_up_to_date(tree: Path, version: int, maps: Maps) -> Report:
    draft = Draft(tree, tree)
    if version < layout.VERSION:
        upgrade(draft, maps)
    else:
        _check_structure(tree)
        move_projects(draft, maps)
    for moved in draft.report.moved:
        if moved.merged:
            raise AiboxError(
                f"--map would put {moved.old} on {moved.new}, and the backup has both",
                "Nothing was changed. Restore without this map. `aibox migrate --map` can then merge them.",
            )
    _check_structure(tree)
    return draft.report


def _require_project(root: Path, tree: Path, project: str, manifest: Manifest | None) -> None:
    present = projects_in(tree).values()
    if project not in present:
        paths = sorted({*present, *(each.path for each in manifest.projects)} if manifest else present)
        raise AiboxError(
            f"the backup has no project {project}",
            "Nothing was changed. If its folder has moved, add --map OLD=NEW. The backup has:\n  "
            + ("\n  ".join(paths) or "no projects"),
        )
    if (other := project_at(root, layout.project(project))) not in (None, project):
        raise AiboxError(
            f"{project} has the same short hash as the project {other}",
            "Nothing was changed. Give it another path with --map.",
        )


def _compare(
    root: Path, tree: Path, project: str | None, take_logins: bool
) -> tuple[list[Change], list[str]]:
    """The parts that would change, and the agents whose login would stay."""
    only = project and layout.project(project)
    old, new = summarize(root, layout_of(root), only), summarize(tree, layout.VERSION, only)
    if project and take_logins:
        for part in filter(agent_of, swap.parts(tree)):
            old |= summarize(root, layout_of(root), part)
            new |= summarize(tree, layout.VERSION, part)
    paths = projects_in(root) | projects_in(tree)
    changes, kept = [], []
    for part in sorted({*old, *new} - {layout.MARKER}):
        agent = agent_of(part)
        if agent and logged_in(root / part) and not (take_logins and logged_in(tree / part)):
            kept.append(agent)
        else:
            changes.append(Change(part, paths.get(part), old.get(part), new.get(part)))
    return changes, kept


def _archive_layout(tree: Path, manifest: Manifest | None) -> int:
    """The layout of an unpacked archive."""
    version = layout_of(tree)
    if version is None:
        raise tar.damaged(f"its {layout.MARKER} holds no layout number")
    if version > layout.VERSION:
        raise tar.too_new(f"layout {version}")
    if version == FLAT and not manifest:
        require_flat_store(tree)
    return version


def _check_structure(tree: Path) -> None:
    """Refuse a link where aibox, or Docker when it mounts a slice, would follow it."""
    for path in _structural_paths(tree):
        if path.is_symlink():
            raise tar.unsafe(str(path.relative_to(tree)), "leads out of the store: it must not be a link")
    for part in swap.parts(tree):
        if part in swap.GROUPS:
            raise tar.damaged(f"its {part} is no folder")
        claim = tree / part / layout.PATH_FILE
        if _PROJECT.fullmatch(part) and os.path.lexists(claim) and not project_at(tree, part):
            raise tar.damaged(f"{part} is not the folder of the project that it names")


def _structural_paths(tree: Path) -> Iterator[Path]:
    """The paths that no sandbox can write, each before those inside it."""
    yield from (tree / name for name in (*swap.GROUPS, layout.PROFILE))
    for part in swap.parts(tree):
        folder = tree / part
        if agent_of(part):
            yield folder
        elif _PROJECT.fullmatch(part):
            yield folder
            for pattern in ("*", "workspaces/*", "workspaces/*/*", "state/*", "state/*/*", "state/*/*/*"):
                yield from folder.glob(pattern)
