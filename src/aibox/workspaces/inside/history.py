"""The work in a workspace's git repositories: new commits, refs and staged contents."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

from aibox.core import presence, tree
from aibox.core.disposable import in_disposable
from aibox.core.files import write_whole
from aibox.core.git import Git, GitFailed
from aibox.store.inside.job import Job
from aibox.workspaces.inside import others
from aibox.workspaces.inside.checkouts import OBJECT_ID, Checkout
from aibox.workspaces.inside.others import OtherFiles
from aibox.workspaces.inside.scan import scan
from aibox.workspaces.inside.workspace import Base, Workspace, locked

STASH = "stash@"
_FETCHED = ("refs/remotes/", "refs/prefetch/")
_UNREADABLE = "(unreadable)"

_STATE_FILE = "origin.json"

_BRANCH, _TAG = "refs/heads/", "refs/tags/"
_EMPTY_BLOBS = [
    hashlib.new(kind, b"blob 0\0").hexdigest() for kind in ("sha1", "sha256")
]  # as `git add -N` stages


@dataclass(frozen=True)
class Commit:
    id: str
    place: str  # of a submodule or an inner repository, else empty
    ref: str
    time: float
    author: str
    subject: str


@dataclass(frozen=True)
class Commits:
    """New commits on one ref."""

    place: str  # of a submodule or an inner repository, else empty
    ref: str
    count: int

    @property
    def is_stash(self) -> bool:
        return self.ref.startswith(STASH)


@dataclass(frozen=True)
class InitialState:
    """What a new workspace had beside the base's files, so that it does not count as work."""

    stamps: dict[str, str] = field(default_factory=dict)  # of the other files
    covered: set[str] = field(default_factory=set)  # mount points, which a runtime makes as empty files
    refs: set[str] = field(default_factory=set)  # each is "OBJECT NAME", of any repository
    objects: set[str] = field(default_factory=set)  # in an index, or in the log of a HEAD
    recorded: bool = True  # an older aibox kept no such record
    head: str | None = None  # the project's commit, or empty before its first. None if that is not known
    base_ref: str = ""

    @classmethod
    def of(
        cls,
        tips: Iterable[dict[str, str]],
        checkouts: Iterable[Checkout],
        other_files: OtherFiles,
        covered: set[str],
    ) -> Self:
        refs = {f"{tip} {ref}" for some in tips for ref, tip in some.items()}
        objects = {one for at in checkouts for one in (*at.staged().values(), *_reflog_commits(at))}
        return cls(other_files.stamps, covered, refs, objects)

    @classmethod
    def load(cls, workspace: Workspace) -> Self:
        try:
            saved = json.loads((workspace.state / _STATE_FILE).read_bytes())
            known = cls(saved["stamps"], set(saved["covered"]), set(saved["refs"]), set(saved["objects"]))
            return replace(known, head=saved.get("head"), base_ref=saved.get("base_ref", ""))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return cls(recorded=False)

    def save(self, workspace: Workspace) -> None:
        write_whole(workspace.state / _STATE_FILE, json.dumps(vars(self), default=list).encode())

    def is_new(self, path: str, stamp: str, base: Base) -> bool:
        if not self.recorded:
            return int(stamp.partition(":")[2] or 0) > base.made_ns
        return self.stamps.get(path) != stamp and path not in self.covered


@dataclass
class GitWork:
    base: Base
    initial: InitialState
    commits: list[Commits] = field(default_factory=list)
    refs: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)

    def add(self, inner: list[Checkout], outer: list[Checkout]) -> None:
        """`inner` are the checkouts whose files `apply` brings, and `outer` are the rest."""
        # An agent makes a branch before it begins, so one that is checked out and empty is not work yet.
        at_work = [*inner, *(checkout for checkout in outer if checkout.own == checkout.common)]
        checked_out = {(at.common, at.branch) for at in at_work}
        for checkout in {at.common: at for at in reversed([*inner, *outer])}.values():
            self._add_refs(
                checkout, {ref for at, ref in checked_out if at == checkout.common}, checkout in outer
            )
        for checkout in (*inner, *outer):
            self.staged += [checkout.label + path for path in self.only_staged(checkout)]
        self.commits.sort(key=lambda one: (one.place, one.ref))

    def add_abandoned(self, checkouts: list[Checkout]) -> None:
        """Add the commits that no ref names any more, such as those made on a detached HEAD."""
        for checkout in checkouts if self.initial.recorded else ():
            made = [one for one in _reflog_commits(checkout) if one not in self.initial.objects]
            self.commits += new_commits(checkout, self._old, {one[:12]: one for one in made[-3:]})

    def only_staged(self, checkout: Checkout) -> dict[str, str]:
        """The new blobs of an index that neither the file nor the last commit has."""
        taken = {*self.base.taken_files.values(), *_EMPTY_BLOBS}
        new = {
            path: blob
            for path, blob in checkout.staged().items()
            if not (blob in self.initial.objects or blob in taken or checkout.has_blob(path, blob))
        }
        committed = set(checkout.committed().values()) if new else set()
        return {path: blob for path, blob in new.items() if blob not in committed}

    @property
    def _old(self) -> set[str]:
        """The old tips of all repositories, so that one which was only moved has no new commits."""
        tips = {tip for tips in self.base.tips.values() for tip in tips}
        return {*tips, *self.base.taken_tips, *(line.partition(" ")[0] for line in self.initial.refs)}

    def _add_refs(self, checkout: Checkout, checked_out: set[str], is_outer: bool) -> None:
        now, old = tips(checkout), self._old
        fetched = _fetched_refs(checkout, now, is_new=checkout.common not in self.base.tips)
        own = {ref: tip for ref, tip in now.items() if fetched.get(ref) != tip}
        # A package manager's clones and pulls change no file that counts, and are not work.
        upstream = set(fetched.values()) if is_outer else set()
        new = new_commits(checkout, old | upstream, own if is_outer else now)
        self.commits += new

        reported = checked_out | {prefix + one.ref for one in new for prefix in ("", _BRANCH)}
        for ref, tip in own.items():
            was_there = f"{tip} {ref}" in self.initial.refs if self.initial.recorded else tip in old
            taken = ref.startswith(_BRANCH) and tip in self.base.taken_tips
            if ref.startswith((_BRANCH, _TAG)) and not (was_there or taken or ref in reported):
                name = f"{'branch' if ref.startswith(_BRANCH) else 'tag'} {ref.split('/', 2)[2]}"
                self.refs.append(f"{name} in {checkout.label}" if checkout.label else name)


def tips(checkout: Checkout) -> dict[str, str]:
    """Every ref, stash and detached HEAD of a repository, with its object."""
    common = checkout.common
    try:
        found = checkout.stand_in().refs()
    except GitFailed:
        return {_UNREADABLE: _digest_refs(checkout)}
    older = [commit for commit, _ in reversed(checkout.reflog("refs/stash"))]
    newest = [found.pop("refs/stash")] if "refs/stash" in found else []
    found |= {f"{STASH}{{{n}}}": commit for n, commit in enumerate(dict.fromkeys(newest + older))}
    for place in ("", *(f"worktrees/{name}/" for name in checkout.names_in(f"{common}/worktrees"))):
        own = f"{common}/{place}".removesuffix("/")
        if OBJECT_ID.fullmatch(commit := replace(checkout, own=own).head):
            found["HEAD" if own == checkout.own else f"{place}HEAD"] = commit
    return found


def _reflog_commits(checkout: Checkout) -> list[str]:
    """The commits that were made in a checkout, oldest first, whether or not a ref still has them."""
    return [commit for commit, reason in checkout.reflog("HEAD") if reason.startswith("commit")]


def new_commits(checkout: Checkout, old: Iterable[str], now: dict[str, str]) -> list[Commits]:
    """`now` are its `tips`. Fetched commits are not work. A ref that git cannot read is, if it changed."""
    old = set(old)
    moved = {ref: tip for ref, tip in now.items() if tip not in old and not ref.startswith(_FETCHED)}
    if not moved:
        return []
    fetched = {tip for ref, tip in now.items() if ref.startswith(_FETCHED)}
    try:
        git = checkout.stand_in(objects=True)
        counts = {
            ref: count_commits(git, tip, old | fetched if ref.startswith("refs/tags/") else old)
            for ref, tip in moved.items()
        }
    except GitFailed:
        counts = dict.fromkeys(moved, 1)
    return [Commits(checkout.label, ref.removeprefix("refs/heads/"), n) for ref, n in counts.items() if n]


def count_commits(git: Git, tip: str, old: Iterable[str]) -> int:
    return int(git.line("rev-list", "--count", "--stdin", feed=revisions(git, tip, old)))


def revisions(git: Git, tip: str, old: Iterable[str]) -> bytes:
    """The input for `rev-list --stdin`: from `tip`, back to those of `old` that the repository has."""
    answers = git.line("cat-file", "--batch-check", feed="".join(f"{one}\n" for one in old).encode())
    present = [line.split()[0] for line in answers.splitlines() if not line.endswith("missing")]
    return "".join(f"{line}\n" for line in (tip, *(f"^{one}" for one in present))).encode()


def _digest_refs(checkout: Checkout) -> str:
    cut = len(checkout.common) + 1

    def skip(path: str, is_folder: bool) -> bool:
        return not path[cut:].startswith(("HEAD", "refs", "packed-refs", "reftable"))

    entries = tree.read(checkout.workspace.folder, checkout.common, skip)
    return hashlib.sha256(b"".join(sorted(b"".join(entry.body) for entry in entries))).hexdigest()


def split_uncommitted(changed: list[str], found: OtherFiles) -> tuple[list[str], list[str]]:
    """Split new and changed other files into uncommitted work in a checkout, and the rest."""
    uncommitted, rest = [], []
    index_of = cache(Checkout.staged)
    for path in changed:
        if (
            top := next((parent for parent in tree.parents(path) if parent in found.checkouts), None)
        ) is None:
            rest.append(path)
            continue
        checkout, name = found.checkouts[top], path[len(top) + 1 :]
        blob, is_worktree = index_of(checkout).get(name), checkout.own != checkout.common
        if blob and checkout.has_blob(name, blob):
            rest += [] if is_worktree or others.in_dependencies(path) else [f"{top}/"]
        elif blob or (is_worktree and not in_disposable(name)):
            uncommitted.append(path)
        else:
            rest.append(path)
    return uncommitted, list(dict.fromkeys(rest))


def _fetched_refs(checkout: Checkout, now: dict[str, str], *, is_new: bool) -> dict[str, str]:
    """The refs that a clone or a fetch would have made. Only these files show where a tag came from."""

    def text(path: str) -> str:
        return checkout.read(path).decode(errors="replace")

    found = {ref: tip for ref, tip in now.items() if ref.startswith("refs/remotes/")}
    found |= {_BRANCH + ref.split("/", 3)[-1]: tip for ref, tip in found.items()}
    log = replace(checkout, own=checkout.common).reflog("HEAD") if is_new else []
    if log and log[0][1].startswith("clone: "):
        packed = re.findall(r"^(\w+) (refs/tags/.+)$", text(f"{checkout.common}/packed-refs"), re.MULTILINE)
        found |= {"CLONE_HEAD": log[0][0]} | {ref: tip for tip, ref in packed}
    for line in text(f"{checkout.own}/FETCH_HEAD").splitlines():
        if tip := OBJECT_ID.match(line):
            tag = re.search(r"\ttag '(.+)' of ", line)
            found[_TAG + tag[1] if tag else f"FETCH_HEAD {tip[0]}"] = tip[0]
    return found


def log(job: Job, path: str, name: str) -> list[Commit]:
    """The job that lists the commits since the snapshot, each once, ref by ref and the newest first."""
    with locked(job.root, path, name) as workspace:
        base = Base.load(workspace.state)
        repositories = {one.common: one for one in reversed(scan(workspace, base).checkouts)}
        # In an inner repository that is new, all of a clone's history would count.
        known = (one for one in repositories.values() if one.common in base.tips or not one.place)
        ordered = sorted(known, key=lambda one: one.place)
        return [commit for one in ordered for commit in _new_in(one, base.tips.get(one.common, []))]


def _new_in(checkout: Checkout, old: list[str]) -> Iterator[Commit]:
    now = tips(checkout)
    named = {ref.removeprefix("refs/heads/"): tip for ref, tip in now.items()}
    current = checkout.branch.removeprefix("refs/heads/") or "HEAD"
    git, listed = checkout.stand_in(objects=True), [*old]
    new = new_commits(checkout, old, now)
    for one in sorted(new, key=lambda one: (one.ref != current, one.is_stash, one.ref.startswith("refs/"))):
        # A stash's other parents are git's own records of the index and the untracked files.
        options = ["--first-parent"] * one.is_stash
        wanted = revisions(git, named[one.ref], listed)
        output = git.run("log", "--stdin", "-z", "--format=%H%n%at%n%an%n%s", *options, feed=wanted)
        for record in output.decode(errors="replace").split("\0")[:-1]:
            id, seconds, author, subject = record.split("\n", 3)
            time = presence.number(int(seconds[:20]) if seconds.isdigit() else 0)
            yield Commit(id, one.place, one.ref, time, author, subject)
        listed.append(named[one.ref])
