"""The jobs that list a workspace's work, send it to the host, and record that it was applied."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from aibox.core import tree
from aibox.core.errors import AiboxError
from aibox.core.tree import NEW, OLD, Change
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened
from aibox.workspaces.inside import others
from aibox.workspaces.inside.history import Commits, GitWork, InitialState, split_uncommitted
from aibox.workspaces.inside.scan import Scan, changed, scan
from aibox.workspaces.inside.workspace import Base, Workspace, fingerprint, locked, names

# In a `.git`, these come from local work and never from a clone.
_LOCAL_GIT_FILES = ("COMMIT_EDITMSG", "refs/stash", "refs/notes/", "refs/tags/")


@dataclass(frozen=True)
class Work:
    """All that is new in a workspace."""

    name: str
    files: list[Change] = field(default_factory=list)
    commits: list[Commits] = field(default_factory=list)
    problem: str = ""  # why it could not be scanned
    applied: list[Change] = field(default_factory=list)  # went to the real folder, and to no branch
    undone: list[Change] = field(default_factory=list)  # applied and since reverted, set by the host
    refs: list[str] = field(default_factory=list)  # new tags and branches that have no commit of their own
    staged: list[str] = field(default_factory=list)  # files whose contents are in an index alone
    uncommitted: list[str] = field(default_factory=list)  # in checkouts whose files `apply` does not bring
    others: list[str] = field(default_factory=list)  # new and changed files that are not work: see others.py

    @property
    def stashes(self) -> int:
        return sum(one.is_stash for one in self.commits)

    @property
    def untaken(self) -> "Work":
        """Without the files that are on a branch of the real repository."""
        return replace(self, files=[change for change in self.files if not change.taken])

    @property
    def holds_work(self) -> bool:
        in_git = self.commits or self.refs or self.staged or self.uncommitted
        return bool(self.problem or in_git or self.untaken.files or self.undone)

    @property
    def at_stake(self) -> bool:
        """Whether dropping the workspace could lose anything."""
        return self.holds_work or bool(self.others)

    def with_system_files(self, paths: list[str]) -> "Work":
        """Add the files that its runtime holds outside the store, of which only the names are known."""
        in_git = [path.partition("/.git/") for path in paths]
        written = sorted({f"{top}/" for top, _, name in in_git if name.startswith(_LOCAL_GIT_FILES)})
        rest = sorted({top + "/" * bool(found) for top, found, _ in in_git})
        return replace(self, uncommitted=self.uncommitted + written, others=self.others + rest)


@dataclass(frozen=True)
class Exported:
    known: list[str]  # every path of the base that the changes differ from
    made_ns: int  # distinguishes it from an earlier workspace of the same name


def survey(job: Job, path: str, only: str | None = None) -> list[Work]:
    with opened(job.root):
        found = []
        for name in names(job.root, path):
            if only in (None, name):
                with locked(job.root, path, name, new=True) as workspace:
                    found += [examine(workspace)] if workspace.exists else []
        return found


def list_names(job: Job, path: str) -> list[str]:
    with opened(job.root):
        return names(job.root, path)


def export(job: Job, path: str, name: str, since_snapshot: bool) -> Exported:
    """Send both versions of each changed entry."""
    with locked(job.root, path, name) as workspace:
        base = Base.load(workspace.state)
        try:
            found = scan(workspace, base)
            base = base.snapshot() if since_snapshot else base
            paths = changed(workspace, base, found)

            def versions() -> Iterator[tree.Entry]:
                for old in base.read(path for path in paths if path in base.entries):
                    yield old._replace(path=OLD + old.path)
                done = 0
                for path in paths:
                    if path in found.entries and (new := tree.read_one(workspace.tree, path)):
                        yield new._replace(path=NEW + path)
                        job.progress(done := done + new.size)

            tree.send(versions(), job.output)
        except PermissionError as error:
            hint = f"Nothing was changed. Make it readable from `aibox --workspace {name} shell`."
            raise AiboxError(_unreadable(error), hint) from None
        return Exported(list(base.entries), base.made_ns)


def compare(job: Job, path: str, name: str, other: str) -> Exported:
    """Send the entries that either workspace has changed: the first one's as old, and the other's as new."""
    with ExitStack() as held:
        # In one order, or two such jobs could wait for each other.
        both = {one: held.enter_context(locked(job.root, path, one)) for one in sorted({name, other})}
        bases = {one: Base.load(workspace.state) for one, workspace in both.items()}
        try:
            found = {one: scan(workspace, bases[one]) for one, workspace in both.items()}
            paths = {at for one in both for at in changed(both[one], bases[one].snapshot(), found[one])}
            entries = (
                entry._replace(path=side + at)
                for side, one in ((OLD, name), (NEW, other))
                for at in sorted(paths & found[one].entries.keys())
                if (entry := tree.read_one(both[one].tree, at))
            )
            tree.send(entries, job.output)
        except PermissionError as error:
            raise AiboxError(
                _unreadable(error), "`aibox --workspace NAME shell` reaches its files."
            ) from None
        return Exported([at for base in bases.values() for at in base.entries], bases[name].made_ns)


def advance(job: Job, path: str, name: str, deleted: list[str]) -> None:
    """Make what the host applied the new base, so that the next apply brings only what is newer."""
    with locked(job.root, path, name) as workspace:
        base = Base.load(workspace.state)
        base.keep_snapshot()
        base.applied = True
        for gone in deleted:
            base.entries.pop(gone, None)
        with base.appending() as pack:
            for entry in tree.receive(job.input):
                base.add(pack, entry.path, entry)
            pack.flush()
            os.fsync(pack.fileno())
        base.save()


def examine(workspace: Workspace) -> Work:
    try:
        base = Base.load(workspace.state)
        found = scan(workspace, base)
        files = list(_changed_files(workspace, base, found, base.taken_files))
        since_snapshot = (
            _changed_files(workspace, base.snapshot(), found, base.taken_files) if base.applied else ()
        )
        newer = {change.path for change in files}
        applied = [change for change in since_snapshot if not (change.taken or change.path in newer)]
        return _with_unappliable(Work(workspace.name, files, applied=applied), workspace, base, found)
    except AiboxError as error:
        return Work(workspace.name, problem=error.message)
    except OSError as error:
        return Work(workspace.name, problem=_unreadable(error))


def _with_unappliable(work: Work, workspace: Workspace, base: Base, found: Scan) -> Work:
    """Add what `apply` does not bring: the work in git, and the other files."""
    initial, outside = InitialState.load(workspace), others.find(workspace, base, found)
    new = [
        path
        for path, stamp in sorted(outside.stamps.items())
        if initial.is_new(path, stamp, base)
        and not (others.is_from_profile(workspace, path) or others.is_dotfile(workspace, path))
    ]
    uncommitted, rest = ([*map(workspace.shown, paths)] for paths in split_uncommitted(new, outside))
    git_work = GitWork(base, initial)
    git_work.add(found.checkouts, [*outside.checkouts.values()])
    # If there is other work, these are only the drafts that an amend or a rebase leaves.
    if not (work.files or git_work.commits or base.applied or base.taken_tips):
        git_work.add_abandoned([*found.checkouts, *outside.checkouts.values()])
    in_git = replace(work, commits=git_work.commits, refs=git_work.refs, staged=git_work.staged)
    return replace(in_git, uncommitted=uncommitted, others=rest)


def _changed_files(
    workspace: Workspace, since: Base, found: Scan, taken_files: dict[str, str]
) -> Iterator[Change]:
    for path in changed(workspace, since, found):
        was = path in since.entries and since.entries[path].kind != tree.FOLDER
        now = path in found.entries and tree.kind_of(found.entries[path]) != tree.FOLDER
        if was or now:
            sent = taken_files.get(path)
            taken = sent is not None and sent == fingerprint(tree.read_one(workspace.tree, path))
            yield Change.of(path, was, now, taken)


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename} in the workspace: {error.strerror}"
