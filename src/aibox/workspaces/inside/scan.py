"""Which of a workspace's entries count, and which of those differ from the base."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from aibox.core import tree
from aibox.core.git import GitFailed, is_git_name
from aibox.workspaces.inside.base import (
    Base,
    DisposableRules,
    essence,
    in_disposable,
    is_disposable,
    is_generated,
)
from aibox.workspaces.inside.checkouts import Checkout
from aibox.workspaces.inside.workspace import Workspace


@dataclass
class Scan:
    entries: dict[str, os.stat_result] = field(default_factory=dict)
    checkouts: list[Checkout] = field(default_factory=list)
    tops: list[str] = field(default_factory=list)  # the folders that have a `.git`, working or not
    listed: list[str] = field(default_factory=list)  # the outermost folders with disposable names


def scan(workspace: Workspace, base: Base) -> Scan:
    """Every entry but git's own and the disposable ones. What the base knows always counts."""
    found = Scan(checkouts=list(filter(None, [Checkout.of_project(workspace)])))
    own_git = {
        checkout.common.removeprefix("tree/") for checkout in found.checkouts if "/" in checkout.common
    }

    def skip(path: str, is_folder: bool) -> bool:
        parent, _, name = path.rpartition("/")
        if is_git_name(name) or path in own_git:
            found.tops += [parent] * is_git_name(name)
            return True
        if path in base.private:
            return True
        if is_folder and is_disposable(name):
            found.listed.append(path)
            return True
        return False

    found.entries = dict(_stat_all(workspace, "", skip))
    found.checkouts += _checkouts(workspace, found.tops)
    by_checkout: dict[Checkout | None, list[str]] = {}
    for folder in found.listed:
        around = [checkout for checkout in found.checkouts if folder.startswith(checkout.place)]
        by_checkout.setdefault(max(around, key=lambda c: len(c.place), default=None), []).append(folder)
    for checkout, folders in by_checkout.items():
        _add_listed(workspace, base, checkout, folders, found)
    leave_out_committed(found.entries, found.checkouts, base)
    return found


def changed(workspace: Workspace, base: Base, found: Scan) -> list[str]:
    """The paths that were added, deleted or changed, folders included."""
    paths = [path for path in base.entries if path not in found.entries]
    doubtful = []
    for path, info in found.entries.items():
        known = base.entries.get(path)
        if known and base.untouched(known, info):
            continue
        if not known or (known.kind, known.mode) != (tree.kind_of(info), tree.mode_of(info)):
            paths.append(path)
        elif known.kind != tree.FOLDER:
            doubtful.append(path)
    for old in base.read(doubtful):
        new = tree.read_one(workspace.tree, old.path)
        if new is None or essence(new) != essence(old):
            paths.append(old.path)
    return sorted(paths)


def _add_listed(
    workspace: Workspace, base: Base, checkout: Checkout | None, folders: list[str], found: Scan
) -> None:
    """Add what counts in folders with listed names: files that git tracks, or does not ignore."""
    try:
        rules = DisposableRules(checkout, base.excludes) if checkout else None
    except GitFailed:
        rules = None
    always = {path for path in (*base.entries, *(rules.tracked if rules else ())) if in_disposable(path)}
    needed = always | {parent for path in always for parent in tree.parents(path)}
    whole = rules.ignored(folders, folders=True) if rules else set(filter(is_generated, folders))

    inner: dict[str, os.stat_result] = {}
    tops: list[str] = []
    for folder in folders:

        def skip(path: str, is_folder: bool, ignored: bool = folder in whole) -> bool:
            parent, _, name = path.rpartition("/")
            if is_git_name(name):
                tops.append(parent)
                return True
            return path in base.private or (ignored and path not in needed)

        if folder in needed or folder not in whole:
            with suppress(FileNotFoundError):
                inner |= [(folder, os.lstat(workspace.tree / folder)), *_stat_all(workspace, folder, skip)]

    if rules:
        files = [path for path, info in inner.items() if tree.kind_of(info) != tree.FOLDER]
        counted = set(files) - rules.ignored(files)
    else:
        counted = {path for path in inner if not is_generated(path)}
    counted |= always & inner.keys()
    counted |= {parent for path in counted for parent in tree.parents(path)}
    found.entries |= {path: info for path, info in inner.items() if path in counted}
    found.checkouts += _checkouts(workspace, counted.intersection(tops))


def _stat_all(workspace: Workspace, start: str, skip: tree.Skip) -> Iterator[tuple[str, os.stat_result]]:
    for item in tree.scan(workspace.tree, start, skip):
        try:
            info = item.stat()
        except FileNotFoundError:
            continue
        if tree.kind_of(info):
            yield item.path, info


def _checkouts(workspace: Workspace, tops: Collection[str]) -> list[Checkout]:
    inner = (Checkout.at(workspace, f"{workspace.path}/{top}") for top in sorted(set(tops)) if top)
    return list(filter(None, inner))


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
