"""Jobs that say what work a workspace holds, send it to the host, and note that it was taken."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from aibox.guest.errors import Refused
from aibox.guest.job import Job
from aibox.guest.store.opening import opened
from aibox.guest.work import stream, tree
from aibox.guest.work.base import Base, fingerprint
from aibox.guest.work.commits import Commits, new_commits
from aibox.guest.work.scan import Scan, changed, scan
from aibox.guest.work.workspace import Workspace, held, names

OLD, NEW = "old/", "new/"


@dataclass(frozen=True)
class Change:
    path: str
    how: str  # A, M or D, as in git
    taken: bool = False  # it is on a branch of the real repository

    @classmethod
    def of(cls, path: str, was: bool, now: bool, taken: bool = False) -> "Change":
        return cls(path, "M" if was and now else "A" if now else "D", taken)


@dataclass(frozen=True)
class Work:
    name: str
    files: list[Change] = field(default_factory=list)
    commits: list[Commits] = field(default_factory=list)
    problem: str = ""  # why it could not be looked through
    applied: list[Change] = field(
        default_factory=list
    )  # changes that went into the real folder, and to no branch
    undone: list[Change] = field(default_factory=list)  # those that it has lost. Only the host can tell

    @property
    def stashes(self) -> int:
        return sum(one.is_stash for one in self.commits)

    @property
    def untaken(self) -> "Work":
        """Without the files that are on a branch of the real repository."""
        return replace(self, files=[change for change in self.files if not change.taken])

    @property
    def at_stake(self) -> bool:
        """Whether dropping the workspace could lose anything."""
        return bool(self.problem or self.commits or self.untaken.files or self.undone)


@dataclass(frozen=True)
class Exported:
    known: list[str]  # every path of the base that the changes differ from
    made_ns: int  # tells the workspace from an earlier one of its name


def examine(workspace: Workspace) -> Work:
    try:
        base = Base.load(workspace.state)
        found = scan(workspace, base)
        files = list(_files(workspace, base, found, base.taken_files))
        ever = _files(workspace, base.snapshot(), found, base.taken_files) if base.applied else ()
        newer = {change.path for change in files}
        applied = [change for change in ever if not (change.taken or change.path in newer)]
        # Any repository's old tips will do, so that one which was only moved holds nothing new.
        old = [tip for tips in base.tips.values() for tip in tips] + base.taken_tips
        repositories = {checkout.common: checkout for checkout in reversed(found.checkouts)}
        commits = [one for checkout in repositories.values() for one in new_commits(checkout, old)]
        return Work(
            workspace.name, files, sorted(commits, key=lambda one: (one.place, one.ref)), applied=applied
        )
    except Refused as error:
        return Work(workspace.name, problem=error.message)
    except OSError as error:
        return Work(workspace.name, problem=_unreadable(error))


def survey(job: Job, path: str, only: str | None = None) -> list[Work]:
    with opened(job.root):
        found = []
        for name in names(job.root, path):
            if only in (None, name):
                with held(job.root, path, name, new=True) as workspace:
                    found += [examine(workspace)] if workspace.exists else []
        return found


def list_names(job: Job, path: str) -> list[str]:
    with opened(job.root):
        return names(job.root, path)


def export(job: Job, path: str, name: str, since_snapshot: bool) -> Exported:
    """Send both versions of each changed entry."""
    with held(job.root, path, name) as workspace:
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

            stream.send(versions(), job.output)
        except PermissionError as error:
            hint = f"Nothing was changed. Make it readable from `aibox --workspace {name} shell`."
            raise Refused(_unreadable(error), hint) from None
        return Exported(list(base.entries), base.made_ns)


def advance(job: Job, path: str, name: str, deleted: list[str]) -> None:
    """Make what the host applied the new base, so that the next apply brings only what is newer."""
    with held(job.root, path, name) as workspace:
        base = Base.load(workspace.state)
        base.keep_snapshot()
        base.applied = True
        for gone in deleted:
            base.entries.pop(gone, None)
        with base.growing() as pack:
            for entry in stream.receive(job.input):
                base.add(pack, entry.path, entry)
            pack.flush()
            os.fsync(pack.fileno())
        base.save()


def _files(workspace: Workspace, since: Base, found: Scan, taken_files: dict[str, str]) -> Iterator[Change]:
    for path in changed(workspace, since, found):
        was = path in since.entries and since.entries[path].kind != tree.FOLDER
        now = path in found.entries and tree.kind_of(found.entries[path]) != tree.FOLDER
        if was or now:
            sent = taken_files.get(path)
            taken = sent is not None and sent == fingerprint(tree.read_one(workspace.tree, path))
            yield Change.of(path, was, now, taken)


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename} in the workspace: {error.strerror}"
