"""Bring a workspace's work to the host as a patch, a merge into the real folder or a branch, or drop it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Literal

from aibox.access.changes import digests, note_applied
from aibox.access.ledger import Ledger, folder_of
from aibox.access.watched_files import is_watched
from aibox.config.folders import Folders
from aibox.core import tree
from aibox.core.errors import AiboxError, Outdated, UsageError
from aibox.core.files import beneath, remove_tree
from aibox.core.git import Git, GitFailed, run
from aibox.core.names import Project, Sandbox
from aibox.core.text import one_line
from aibox.core.tree import Change
from aibox.core.ui import Ui
from aibox.host.repository import Repository, read
from aibox.merge import versions
from aibox.merge.journal import Journal
from aibox.merge.three_way import undone
from aibox.merge.versions import Changes, RealFolder, Spool
from aibox.merge.writer import Applied, Writer
from aibox.store.client import Store, Wiring
from aibox.workspaces.inside import branch, lifecycle
from aibox.workspaces.inside.branch import Packed
from aibox.workspaces.inside.changes import Exported, Work, advance, compare, export

Summary = Literal["stat", "names"]


@dataclass(frozen=True)
class WorkspaceClient:
    """The host's operations on one workspace in the store."""

    store: Store
    folders: Folders
    ui: Ui
    project: Project
    name: str
    seen: str | None = None  # what `diff` returned. With it, no other changes are applied or put on a branch

    def diff(
        self,
        into: IO[bytes],
        *,
        exact: bool,
        summary: Summary | None = None,
        paths: Sequence[str] = (),
        other: str | None = None,
    ) -> str:
        """Returns the fingerprint of the changes. With `other`, they lead from this workspace to that."""
        with self._spool() as spool:
            changes, exported = self._fetch(spool, other=other)
            fingerprint = changes.fingerprint
            if paths and "." not in paths:
                # A mistyped path must not pass for one that is unchanged.
                known = {*exported.known, *changes.paths}
                if missing := next((path for path in paths if path not in known), None):
                    raise UsageError(
                        f"{missing} is not a path in {' or '.join(filter(None, [self.name, other]))}",
                        "With no path, --stat lists what changed.",
                    )
                changes.leave_out(lambda path, is_folder: not beneath(path, paths))
            if summary == "names":
                into.writelines(f"{one.how}\t{one_line(one.path)}\n".encode() for one in _files_in(changes))
            else:
                versions.patch(spool, changes.old, changes.new, into, exact=exact, stat=summary == "stat")
            return fingerprint

    def apply(
        self,
        *,
        markers: bool = False,
        again: bool = False,
        protected: Callable[[str, bool], bool] | None = None,
        report: Callable[[Applied], object] = lambda applied: None,
    ) -> Applied:
        """Merge the work into the real folder. Without `markers`, a conflict changes nothing.

        With `again`, that includes the work that was applied before. Until `report` has returned, a kill
        leaves the journal, and the next apply ends as this one would have.
        """
        with self._journal() as journal:
            writer = Writer(Path(self.project.path), journal, protected)
            writer.recover()
            changes, exported = self._fetch(journal.spool, since_snapshot=again)
            fingerprint = changes.fingerprint
            if journal.notes.get("workspace") != exported.made_ns:
                journal.clear()
                journal.note("watched", digests(self._ledger().load()))
                journal.note("workspace", exported.made_ns)
            if advanced := journal.notes.get("advanced"):  # a killed run may have advanced the base already
                changes.start_from(journal.noted_tree("old"), journal.noted_tree("new"), keep_old=again)
                markers |= advanced["markers"]
            left_out = changes.leave_out(protected) if protected else []

            try:
                self._require_seen(fingerprint)
                merged = writer.merge(changes, set(exported.known), self.name, markers=markers)
            except AiboxError:
                _clear_if_unchanged(journal, writer)
                raise
            except KeyboardInterrupt:
                self._roll_back(journal.reopened())
                raise
            if merged.refused:
                _clear_if_unchanged(journal, writer)
                return merged

            host_runs = self._changed_watched_files(journal, merged.files)
            self._advance(journal, changes, markers=markers)
            report(applied := replace(merged, left_out=left_out, host_runs=host_runs))
            journal.clear()
            return applied

    def _roll_back(self, journal: Journal) -> None:
        """Ctrl-C can come in the middle of a step, so this begins as it would after a kill."""
        writer = Writer(Path(self.project.path), journal)
        if not journal.notes.get("advanced"):
            writer.recover()
            writer.revert()
        if writer.has_written():
            self.ui.warn(f"{self.name} is partly applied. `aibox work apply {self.name}` finishes that.")
        else:
            self.ui.say("Nothing was changed.")
        _clear_if_unchanged(journal, writer)

    def branch(
        self, repository: Repository, name: str, source: str | None, settings: dict[str, str]
    ) -> Packed:
        """Add the commits, and one for any uncommitted changes, as a new branch. No file changes."""
        with self._spool() as spool:
            new = _NewBranch(repository, name, spool.name())
            try:
                packed = self._add_branch(new, spool, source, settings, whole=False)
            except GitFailed:  # the real repository has lost some of the snapshot's commits since
                packed = self._add_branch(new, spool, source, settings, whole=True)
        self.store.call(branch.mark_taken, self.project.path, self.name, packed.committed, packed.files)
        return packed

    def with_undone(self, work: Work) -> Work:
        """Add the applied changes that the real folder no longer has. On an error, all of them count."""
        if not work.applied:
            return work
        paths = {change.path for change in work.applied}
        try:
            with self._spool() as spool:
                changes, exported = self._fetch(spool, since_snapshot=True)
                changes.leave_out(lambda path, is_folder: path not in paths)
                reverted = undone(changes, set(exported.known), RealFolder(Path(self.project.path), spool))
        except (AiboxError, OSError):
            reverted = paths
        return replace(work, undone=[change for change in work.applied if change.path in reverted])

    def drop(self, stopped: Wiring, *, unless_work: bool, still_applied: bool = False) -> lifecycle.Dropped:
        """`still_applied` says that the caller has just looked for undone work, and found none."""
        dropped = self.store.stream(
            stopped, lifecycle.drop, self.project.path, self.name, unless_work, still_applied
        )
        if dropped.kept_for is None:
            self._abandon_apply()
            return dropped
        if (work := self.with_undone(dropped.kept_for)).at_stake:
            return lifecycle.Dropped(kept_for=work)
        return self.drop(stopped, unless_work=True, still_applied=True)

    def _changed_watched_files(self, journal: Journal, files: list[Change]) -> list[str]:
        """The changed files that programs on the host run."""
        watched = [change.path for change in files if is_watched(change.path)]
        with self._ledger().open() as ledger:
            return note_applied(ledger, journal.notes["watched"], watched)

    def _ledger(self) -> Ledger:
        return Ledger(folder_of(self.folders.state, self.project.path), self.project.path)

    def _advance(self, journal: Journal, changes: Changes, *, markers: bool) -> None:
        """Make the changes the new base. The store then stops sending them, so they are journaled first."""
        journal.note_tree("old", changes.old)
        journal.note_tree("new", changes.new)
        journal.note("advanced", {"markers": markers})
        applied = (version.entry(path) for path, version in changes.new.items())
        deleted = list(changes.old.keys() - changes.new.keys())
        wiring = Wiring(feed=partial(tree.send, applied))
        self.store.stream(wiring, advance, self.project.path, self.name, deleted)

    def _abandon_apply(self) -> None:
        """Remove a killed apply's journal and part files. The changes that it made stay."""
        if self._journal_folder.exists():
            with self._journal() as journal, suppress(OSError):
                Writer(Path(self.project.path), journal).recover()
                journal.clear()

    def _add_branch(
        self, new: "_NewBranch", spool: Spool, source: str | None, settings: dict[str, str], *, whole: bool
    ) -> Packed:
        with (
            spool.name().open("w+b", buffering=0) as pack,
            self.ui.step(f"Packing {self.name}", routine=True),
        ):
            wiring = Wiring(drain=lambda pipe: shutil.copyfileobj(pipe, pack))
            packed = self.store.stream(
                wiring, branch.pack, self.project.path, self.name, source, settings, whole
            )
            if self.seen:
                self._require_seen(self._fetch(spool)[0].fingerprint)
            new.add_objects(pack)
        new.create(packed.tip)
        return packed

    def _require_seen(self, fingerprint: str) -> None:
        if self.seen not in (None, fingerprint):
            raise Outdated(f"{self.name} has changed since you read its diff", "Nothing was changed.")

    def _fetch(
        self, spool: Spool, *, since_snapshot: bool = False, other: str | None = None
    ) -> tuple[Changes, Exported]:
        changes, errors = Changes(spool), []

        def drain(pipe: IO[bytes]) -> None:
            try:
                changes.receive(pipe)
            except AiboxError as error:
                errors.append(error)  # the job's own error, if there is one, explains more

        with self.ui.step(f"Reading {self.name}", routine=True) as step:
            wiring, path = Wiring(drain=drain, step=step), self.project.path
            if other:
                exported = self.store.stream(wiring, compare, path, self.name, other)
            else:
                exported = self.store.stream(wiring, export, path, self.name, since_snapshot)
        if errors:
            raise errors[0]
        return changes, exported

    @contextmanager
    def _spool(self) -> Iterator[Spool]:
        """A folder in aibox's cache, which no sandbox can reach. The next use clears what a kill left."""
        key = Sandbox(self.project, self.name).id
        folder = self.folders.cache / "work" / key
        with self.folders.lock(f"{key}.taking"):
            remove_tree(folder)
            folder.mkdir(mode=0o700, parents=True)
            try:
                with _permission_errors():
                    yield Spool(folder)
            finally:
                remove_tree(folder)

    @contextmanager
    def _journal(self) -> Iterator[Journal]:
        lock = self.folders.lock(f"{self.project.hash6}.applying")
        with lock, closing(Journal(self._journal_folder)) as journal, _permission_errors():
            yield journal

    @property
    def _journal_folder(self) -> Path:
        """Not in the cache: halfway through a move, it can have the only copy of a file."""
        return self.folders.state / "applying" / Sandbox(self.project, self.name).id


class _NewBranch:
    """Adds objects and one ref to the real repository, through a stand-in that has no hooks or settings."""

    def __init__(self, repository: Repository, name: str, scratch: Path) -> None:
        self.name = name
        self._ref = f"refs/heads/{name}"
        if (
            name.startswith("-")
            or name == "HEAD"
            or run(["check-ref-format", self._ref], ok=(0, 1)).returncode
        ):
            raise UsageError(f"{name!r} cannot be a branch", "Use a name such as agent/fix-login.")

        common = repository.common
        for path in ("objects/pack", "packed-refs", "reftable", "shallow", self._ref):
            for part in (path, *tree.parents(path)):
                if (common / part).is_symlink():
                    raise AiboxError(
                        f"{common / part} is a link", "Nothing was changed: aibox writes through none."
                    )
        self._git = Git(scratch, read(common, "config"))
        for data in ("objects", "refs", "packed-refs", "reftable", "shallow"):
            if (common / data).exists():
                if (self._git.git_dir / data).exists():
                    (self._git.git_dir / data).rmdir()
                (self._git.git_dir / data).symlink_to(common / data)

        for ref in self._git.refs():
            if f"{ref}/".startswith(f"{self._ref}/") or self._ref.startswith(f"{ref}/"):
                raise AiboxError(
                    f"the branch {ref.removeprefix('refs/heads/')} already exists",
                    "Nothing was changed. Pick another name for --branch.",
                )

    def add_objects(self, pack: IO[bytes]) -> None:
        """Git checks each object, and that all those it points to are there."""
        pack.seek(0)
        if pack.read(12)[8:] != bytes(4):
            pack.seek(0)
            self._git.run("index-pack", "--stdin", "--strict", feed=pack)

    def create(self, tip: str) -> None:
        self._git.run("rev-list", "--quiet", "--objects", tip, "--not", "--branches")
        self._git.run("update-ref", "--no-deref", self._ref, tip, "")


def _files_in(changes: Changes) -> Iterator[Change]:
    for path in changes.paths:
        old, new = (
            None if versions.is_folder(side.get(path)) else side.get(path)
            for side in (changes.old, changes.new)
        )
        if old != new:
            yield Change.of(path, old is not None, new is not None)


def _clear_if_unchanged(journal: Journal, writer: Writer) -> None:
    """After a rollback, keep the journal only if the next apply needs it."""
    if not (writer.has_written() or "advanced" in journal.notes):
        journal.clear()


@contextmanager
def _permission_errors() -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise AiboxError(
            f"{error.filename} in the project: {error.strerror}", "Mend its permissions, then try again."
        ) from None
