"""All that a workspace's repositories hold and its origin did not: commits, names and staged contents."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cache

from aibox.core import tree
from aibox.guest.work import commits, disposable, others
from aibox.guest.work.base import Base
from aibox.guest.work.checkouts import OBJECT_ID, Checkout
from aibox.guest.work.commits import Commits
from aibox.guest.work.origin import Origin
from aibox.guest.work.others import Others

_BRANCH, _TAG = "refs/heads/", "refs/tags/"
_EMPTY = [hashlib.new(kind, b"blob 0\0").hexdigest() for kind in ("sha1", "sha256")]  # as `git add -N` stages


@dataclass
class History:
    base: Base
    origin: Origin
    commits: list[Commits] = field(default_factory=list)
    refs: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)

    def add(self, inner: list[Checkout], outer: list[Checkout]) -> None:
        """`inner` are the checkouts whose files `apply` brings, and `outer` are the rest."""
        # An agent makes a branch before it begins, so one that is checked out and empty is no work yet.
        at_work = [*inner, *(checkout for checkout in outer if checkout.own == checkout.common)]
        begun = {(at.common, at.branch) for at in at_work}
        for checkout in {at.common: at for at in reversed([*inner, *outer])}.values():
            self._add_refs(checkout, {ref for at, ref in begun if at == checkout.common}, checkout in outer)
        for checkout in (*inner, *outer):
            self.staged += [checkout.label + path for path in self.only_staged(checkout)]
        self.commits.sort(key=lambda one: (one.place, one.ref))

    def add_abandoned(self, checkouts: list[Checkout]) -> None:
        """Commits that no ref names any more, such as those of a detached HEAD that was left."""
        for checkout in checkouts if self.origin.recorded else ():
            made = [one for one in commits.logged(checkout) if one not in self.origin.objects]
            self.commits += commits.new_commits(checkout, self._old, {one[:12]: one for one in made[-3:]})

    def only_staged(self, checkout: Checkout) -> dict[str, str]:
        """The new blobs of an index that neither the file nor the last commit has."""
        taken = {*self.base.taken_files.values(), *_EMPTY}
        new = {
            path: blob
            for path, blob in checkout.staged().items()
            if not (blob in self.origin.objects or blob in taken or checkout.has_blob(path, blob))
        }
        committed = set(checkout.committed().values()) if new else set()
        return {path: blob for path, blob in new.items() if blob not in committed}

    @property
    def _old(self) -> set[str]:
        """Any repository's old tips will do, so that one which was only moved holds nothing new."""
        tips = {tip for tips in self.base.tips.values() for tip in tips}
        return {*tips, *self.base.taken_tips, *(line.partition(" ")[0] for line in self.origin.refs)}

    def _add_refs(self, checkout: Checkout, begun: set[str], is_outer: bool) -> None:
        now, old = commits.tips(checkout), self._old
        fetched = _fetched(checkout, now, is_new=checkout.common not in self.base.tips)
        own = {ref: tip for ref, tip in now.items() if fetched.get(ref) != tip}
        # A package manager's clones and pulls change no file that counts, and are no work.
        upstream = set(fetched.values()) if is_outer else set()
        new = commits.new_commits(checkout, old | upstream, own if is_outer else now)
        self.commits += new

        told = begun | {prefix + one.ref for one in new for prefix in ("", _BRANCH)}
        for ref, tip in own.items():
            was_there = f"{tip} {ref}" in self.origin.refs if self.origin.recorded else tip in old
            taken = ref.startswith(_BRANCH) and tip in self.base.taken_tips
            if ref.startswith((_BRANCH, _TAG)) and not (was_there or taken or ref in told):
                name = f"{'branch' if ref.startswith(_BRANCH) else 'tag'} {ref.split('/', 2)[2]}"
                self.refs.append(f"{name} in {checkout.label}" if checkout.label else name)


def sort_out(changed: list[str], found: Others) -> tuple[list[str], list[str]]:
    """Split new and changed other files into their checkouts' uncommitted work, and the rest."""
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
        elif blob or (is_worktree and not disposable.in_listed(name)):
            uncommitted.append(path)
        else:
            rest.append(path)
    return uncommitted, list(dict.fromkeys(rest))


def _fetched(checkout: Checkout, now: dict[str, str], *, is_new: bool) -> dict[str, str]:
    """Where a clone or a fetch would have put each ref. Git keeps no record of a tag's source but these."""

    def text(path: str) -> str:
        return checkout.read(path).decode(errors="replace")

    found = {ref: tip for ref, tip in now.items() if ref.startswith("refs/remotes/")}
    found |= {_BRANCH + ref.split("/", 3)[-1]: tip for ref, tip in found.items()}
    if is_new and (cloned := re.match(r"0+ (\w+) .*\tclone: ", text(f"{checkout.common}/logs/HEAD"))):
        packed = re.findall(r"^(\w+) (refs/tags/.+)$", text(f"{checkout.common}/packed-refs"), re.MULTILINE)
        found |= {"CLONE_HEAD": cloned[1]} | {ref: tip for tip, ref in packed}
    for line in text(f"{checkout.own}/FETCH_HEAD").splitlines():
        if tip := OBJECT_ID.match(line):
            tag = re.search(r"\ttag '(.+)' of ", line)
            found[_TAG + tag[1] if tag else f"FETCH_HEAD {tip[0]}"] = tip[0]
    return found
