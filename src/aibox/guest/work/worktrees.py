"""Worktrees that were made inside a workspace, as `claude -w` does. Their work is their branch."""

import os

from aibox.core import tree
from aibox.guest.work.base import Base
from aibox.guest.work.checkouts import Checkout


def leave_out_committed(entries: dict[str, os.stat_result], checkouts: list[Checkout], base: Base) -> None:
    """Take from `entries` each such worktree's files that its branch has too, and the folders left empty."""
    for checkout in checkouts:
        top = checkout.place.rstrip("/")
        if not top or top in base.entries or checkout.common != checkouts[0].common or not checkout.branch:
            continue
        if checkout.own == checkout.common:
            continue  # a repository of its own
        for path, blob in checkout.committed().items():
            if checkout.place + path in entries and checkout.has_blob(path, blob):
                del entries[checkout.place + path]
        folders = [path for path, info in entries.items() if tree.kind_of(info) == tree.FOLDER]
        near = {path for path in folders if path.startswith(checkout.place)} | {top, *tree.parents(top)}
        needed = {parent for path in entries.keys() - near for parent in tree.parents(path)}
        for path in near - needed - base.entries.keys():
            entries.pop(path, None)
