"""Worktrees that were made inside a workspace, as `claude -w` does. Their work is their branch."""

import hashlib
import os

from aibox.guest.work import tree
from aibox.guest.work.base import Base
from aibox.guest.work.checkouts import Checkout
from aibox.guest.work.git import GitFailed, split


def leave_out_committed(entries: dict[str, os.stat_result], checkouts: list[Checkout], base: Base) -> None:
    """Take from `entries` each such worktree's files that its branch has too, and the folders left empty."""
    for checkout in checkouts:
        top = checkout.place.rstrip("/")
        on_a_branch = checkout.read(f"{checkout.own}/HEAD").startswith(b"ref: ")
        if not top or top in base.entries or checkout.common != checkouts[0].common or not on_a_branch:
            continue
        if checkout.own == checkout.common:
            continue  # a repository of its own
        for path, blob in _committed(checkout):
            if path in entries and _blob_id(checkout, path, blob) == blob:
                del entries[path]
        folders = [path for path, info in entries.items() if tree.kind_of(info) == tree.FOLDER]
        near = {path for path in folders if path.startswith(checkout.place)} | {top, *tree.parents(top)}
        needed = {parent for path in entries.keys() - near for parent in tree.parents(path)}
        for path in near - needed - base.entries.keys():
            entries.pop(path, None)


def _committed(checkout: Checkout) -> list[tuple[str, str]]:
    try:
        listing = split(checkout.stand_in(objects=True).run("ls-tree", "-r", "-z", "HEAD"))
    except GitFailed:
        return []
    rows = (line.partition("\t") for line in listing)
    return [(checkout.place + name, about.split()[2]) for about, _, name in rows]


def _blob_id(checkout: Checkout, path: str, like: str) -> str | None:
    if not (entry := tree.read_one(checkout.workspace.tree, path)):
        return None
    digest = hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0" % entry.size)
    for chunk in entry.body:
        digest.update(chunk)
    return digest.hexdigest()
