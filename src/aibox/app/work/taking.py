"""Bring a workspace's work to the host: as a patch, into the real folder, or as a branch. Then drop it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

from aibox.access import watched_files
from aibox.access.watched_files import is_watched
from aibox.config.folders import Folders
from aibox.core import tree
from aibox.core.errors import AiboxError, Refused
from aibox.core.files import remove_tree
from aibox.core.git import GitFailed
from aibox.core.names import Project, Sandbox
from aibox.core.ui import Ui
from aibox.guest.work import branch as branch_jobs
from aibox.guest.work import changes as jobs
from aibox.guest.work import dropping
from aibox.guest.work.branch import Packed
from aibox.host.repository import Repository
from aibox.host.work import compare
from aibox.host.work.branch import NewBranch
from aibox.host.work.folder import RealFolder
from aibox.host.work.journal import Journal
from aibox.host.work.undone import undone
from aibox.host.work.versions import Changes, Spool
from aibox.host.work.writer import Writer
from aibox.store.client import Store, Wiring


@dataclass(frozen=True)
class Applied:
    files: list[jobs.Change] = field(default_factory=list)  # as they changed in the real folder
    conflicts: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    host_runs: list[str] = field(default_factory=list)
    refused: bool = False  # for the conflicts, so nothing changed


@dataclass(frozen=True)
class Taking:
    store: Store
    folders: Folders
    ui: Ui
    project: Project
    name: str

    def diff(self, into: IO[bytes], *, exact: bool) -> None:
        with self._spool() as spool:
            changes, _ = self._fetch(spool)
            compare.patch(spool, changes.old, changes.new, into, exact=exact)

    def apply(
        self,
        *,
        markers: bool = False,
        again: bool = False,
        protected: Callable[[str, bool], bool] | None = None,
        tell: Callable[[Applied], object] = lambda applied: None,
    ) -> Applied:
        """Merge the work into the real folder. Without `markers`, a conflict changes nothing.

        With `again`, that includes the work that was applied before. Until `tell` has returned, a kill leaves
        the journal, and the next apply ends as this one would have.
        """
        with self._journal() as journal:
            writer = Writer(Path(self.project.path), journal, protected)
            writer.recover()
            changes, exported = self._fetch(journal.spool, since_snapshot=again)
            if journal.notes.get("workspace") != exported.made_ns:
                journal.clear()
                journal.note("watched", watched_files.items(self.project.path))
                journal.note("workspace", exported.made_ns)
            if advanced := journal.notes.get("advanced"):  # the store may have the killed run's work as base
                changes.start_from(journal.noted_tree("old"), journal.noted_tree("new"), keep_old=again)
                markers |= advanced["markers"]
            left_out = changes.leave_out(protected) if protected else []

            try:
                merged = writer.merge(changes, set(exported.known), self.name, markers=markers)
            except AiboxError:
                _give_up(journal, writer)
                raise
            if merged.refused:
                _give_up(journal, writer)
                return Applied(conflicts=merged.conflicts, refused=True)

            host_runs = self._notice(journal, merged.files)
            self._advance(journal, changes, markers=markers)
            tell(applied := Applied(merged.files, merged.conflicts, left_out, host_runs))
            journal.clear()
            return applied

    def branch(self, repository: Repository, name: str, source: str | None, author: list[str]) -> Packed:
        """Add the commits, and one for the uncommitted rest, as a new branch. No file changes."""
        with self._spool() as spool:
            new = NewBranch(repository, name, spool.name())
            try:
                packed = self._add(new, spool, source, author, whole=False)
            except GitFailed:  # the real repository has lost some of the snapshot's commits since
                packed = self._add(new, spool, source, author, whole=True)
        self.store.call(branch_jobs.mark_taken, self.project.path, self.name, packed.committed, packed.files)
        return packed

    def with_undone(self, work: jobs.Work) -> jobs.Work:
        """Add what was applied, and is no longer in the real folder. If that cannot be told, all counts."""
        if not work.applied:
            return work
        paths = {change.path for change in work.applied}
        try:
            with self._spool() as spool:
                changes, exported = self._fetch(spool, since_snapshot=True)
                changes.leave_out(lambda path, is_folder: path not in paths)
                lost = undone(changes, set(exported.known), RealFolder(Path(self.project.path), spool))
        except (AiboxError, Refused, OSError):
            lost = paths
        return replace(work, undone=[change for change in work.applied if change.path in lost])

    def drop(self, stopped: Wiring, *, unless_work: bool, still_applied: bool = False) -> dropping.Dropped:
        """`still_applied` says that the caller has just looked for undone work, and found none."""
        dropped = self.store.stream(
            stopped, dropping.drop, self.project.path, self.name, unless_work, still_applied
        )
        if dropped.kept_for is None:
            self._abandon_apply()
            return dropped
        if (work := self.with_undone(dropped.kept_for)).at_stake:
            return dropping.Dropped(kept_for=work)
        return self.drop(stopped, unless_work=True, still_applied=True)

    def _notice(self, journal: Journal, files: list[jobs.Change]) -> list[str]:
        """Which of the files that the host runs have changed."""
        record = watched_files.folder_of(self.folders.state, self.project)
        deeper = [change.path for change in files if is_watched(change.path)]
        return watched_files.notice(record, self.project.path, journal.notes["watched"], deeper)

    def _advance(self, journal: Journal, changes: Changes, *, markers: bool) -> None:
        """Make the changes the workspace's base. The store then stops sending them, so note them first."""
        journal.note_tree("old", changes.old)
        journal.note_tree("new", changes.new)
        journal.note("advanced", {"markers": markers})
        applied = (version.entry(path) for path, version in changes.new.items())
        deleted = list(changes.old.keys() - changes.new.keys())
        wiring = Wiring(feed=partial(tree.send, applied))
        self.store.stream(wiring, jobs.advance, self.project.path, self.name, deleted)

    def _abandon_apply(self) -> None:
        """What a killed apply wrote stays in the folder, but for its parts."""
        if self._journal_folder.exists():
            with self._journal() as journal, suppress(OSError):
                Writer(Path(self.project.path), journal).recover()
                journal.clear()

    def _add(
        self, new: NewBranch, spool: Spool, source: str | None, author: list[str], *, whole: bool
    ) -> Packed:
        with spool.name().open("w+b", buffering=0) as pack, self.ui.step(f"Packing {self.name}"):
            wiring = Wiring(drain=lambda pipe: shutil.copyfileobj(pipe, pack))
            packed = self.store.stream(
                wiring, branch_jobs.pack, self.project.path, self.name, source, author, whole
            )
            new.add_objects(pack)
        new.create(packed.tip)
        return packed

    def _fetch(self, spool: Spool, *, since_snapshot: bool = False) -> tuple[Changes, jobs.Exported]:
        changes, cut = Changes(spool), []

        def drain(pipe: IO[bytes]) -> None:
            try:
                changes.receive(pipe)
            except Refused as error:
                cut.append(error)  # the job's own error, which comes next, says why

        with self.ui.step(f"Reading {self.name}") as step:
            exported = self.store.stream(
                Wiring(drain=drain, step=step), jobs.export, self.project.path, self.name, since_snapshot
            )
        if cut:
            raise cut[0]
        return changes, exported

    @contextmanager
    def _spool(self) -> Iterator[Spool]:
        """In aibox's own cache, where no sandbox can reach. The next use clears what a kill left."""
        key = Sandbox(self.project, self.name).id
        folder = self.folders.cache / "work" / key
        with self.folders.lock(f"{key}.taking"):
            remove_tree(folder)
            folder.mkdir(mode=0o700, parents=True)
            try:
                with _explained():
                    yield Spool(folder)
            finally:
                remove_tree(folder)

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        lock = self.folders.lock(f"{self.project.hash6}.applying")
        with lock, closing(Journal(self._journal_folder)) as journal, _explained():
            yield journal

    @property
    def _journal_folder(self) -> Path:
        """Not in the cache: halfway through a move, it can have the only copy of a file."""
        return self.folders.state / "applying" / Sandbox(self.project, self.name).id


def _give_up(journal: Journal, writer: Writer) -> None:
    """End an apply that was taken back, unless the next one needs to know of it."""
    if not (writer.has_written() or "advanced" in journal.notes):
        journal.clear()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise AiboxError(
            f"{error.filename} in the project: {error.strerror}", "Mend its permissions, then try again."
        ) from None
