"""Commits and stashes that a workspace has, and its snapshot did not."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from aibox.core import tree
from aibox.core.git import Git, GitFailed
from aibox.guest.work.checkouts import OBJECT_ID, Checkout

STASH = "stash@"
_FETCHED = ("refs/remotes/", "refs/prefetch/")
_UNREADABLE = "(unreadable)"


@dataclass(frozen=True)
class Commits:
    """New commits on one ref."""

    place: str  # of a submodule or an inner repository, else empty
    ref: str
    count: int

    @property
    def is_stash(self) -> bool:
        return self.ref.startswith(STASH)


def tips(checkout: Checkout) -> dict[str, str]:
    """Every ref, stash and detached HEAD of a repository, with its object."""
    common = checkout.common
    try:
        found = checkout.stand_in().refs()
    except GitFailed:
        return {_UNREADABLE: _digest_refs(checkout)}
    stashes = checkout.read(f"{common}/logs/refs/stash").decode(errors="replace").strip().split("\n")
    older = [ids[1] for line in reversed(stashes) if len(ids := OBJECT_ID.findall(line)) > 1]
    newest = [found.pop("refs/stash")] if "refs/stash" in found else []
    found |= {f"{STASH}{{{n}}}": commit for n, commit in enumerate(dict.fromkeys(newest + older))}
    linked = [f"worktrees/{name}/HEAD" for name in checkout.names_in(f"{common}/worktrees")]
    for head in ("HEAD", *linked):
        if OBJECT_ID.fullmatch(commit := checkout.read(f"{common}/{head}").decode(errors="replace").strip()):
            found["HEAD" if f"{common}/{head}" == f"{checkout.own}/HEAD" else head] = commit
    return found


def logged(checkout: Checkout) -> list[str]:
    """The commits that were made in a checkout, oldest first, whether or not a ref still has them."""
    log = checkout.read(f"{checkout.own}/logs/HEAD").decode(errors="replace")
    return re.findall(rf"^\w+ ({OBJECT_ID.pattern}) .*\tcommit", log, re.MULTILINE)


def new_commits(checkout: Checkout, old: Iterable[str], now: dict[str, str]) -> list[Commits]:
    """`now` are its `tips`. What was only fetched is no work. What cannot be read is, if it changed."""
    old = set(old)
    moved = {ref: tip for ref, tip in now.items() if tip not in old and not ref.startswith(_FETCHED)}
    if not moved:
        return []
    fetched = {tip for ref, tip in now.items() if ref.startswith(_FETCHED)}
    try:
        git = checkout.stand_in(objects=True)
        counts = {
            ref: count(git, tip, old | fetched if ref.startswith("refs/tags/") else old)
            for ref, tip in moved.items()
        }
    except GitFailed:
        counts = dict.fromkeys(moved, 1)
    return [Commits(checkout.label, ref.removeprefix("refs/heads/"), n) for ref, n in counts.items() if n]


def count(git: Git, tip: str, old: Iterable[str]) -> int:
    return int(git.line("rev-list", "--count", "--stdin", feed=revisions(git, tip, old)))


def revisions(git: Git, tip: str, old: Iterable[str]) -> bytes:
    """Git's way to say: from `tip`, back to any of `old` that it still has."""
    answers = git.line("cat-file", "--batch-check", feed="".join(f"{one}\n" for one in old).encode())
    present = [line.split()[0] for line in answers.splitlines() if not line.endswith("missing")]
    return "".join(f"{line}\n" for line in (tip, *(f"^{one}" for one in present))).encode()


def _digest_refs(checkout: Checkout) -> str:
    cut = len(checkout.common) + 1

    def skip(path: str, is_folder: bool) -> bool:
        return not path[cut:].startswith(("HEAD", "refs", "packed-refs", "reftable"))

    entries = tree.read(checkout.workspace.folder, checkout.common, skip)
    return hashlib.sha256(b"".join(sorted(b"".join(entry.body) for entry in entries))).hexdigest()
