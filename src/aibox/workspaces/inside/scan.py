"""Scan a workspace for the entries that count as its files, and find those that differ from the base.

In disposable folders (dependencies, caches and build output), only what git does not ignore counts.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from aibox.core import tree
from aibox.core.disposable import in_disposable, is_disposable, is_generated
from aibox.core.git import GitFailed, is_git_name, joined, split
from aibox.core.tree import body_or_digest
from aibox.workspaces.inside.checkouts import LIST_INDEX, Checkout
from aibox.workspaces.inside.workspace import Base, Workspace


@dataclass
class Scan:
    entries: dict[str, os.stat_result] = field(default_factory=dict)
    checkouts: list[Checkout] = field(default_factory=list)
    tops: list[str] = field(default_factory=list)  # the folders that have a `.git`, working or not
    disposable: list[str] = field(default_factory=list)  # the outermost folders with such names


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
            found.disposable.append(path)
            return True
        return False

    found.entries = dict(_stat_all(workspace, "", skip))
    found.checkouts += _checkouts(workspace, found.tops)
    by_checkout: dict[Checkout | None, list[str]] = {}
    for folder in found.disposable:
        around = [checkout for checkout in found.checkouts if folder.startswith(checkout.place)]
        by_checkout.setdefault(max(around, key=lambda c: len(c.place), default=None), []).append(folder)
    for checkout, folders in by_checkout.items():
        _add_from_disposable(workspace, base, checkout, folders, found)
    _leave_out_committed(found.entries, found.checkouts, base)
    return found


def changed(workspace: Workspace, base: Base, found: Scan) -> list[str]:
    """The paths that were added, deleted or changed, folders included."""
    paths = [path for path in base.entries if path not in found.entries]
    to_compare = []
    for path, info in found.entries.items():
        known = base.entries.get(path)
        if known and base.is_unchanged(known, info):
            continue
        if not known or (known.kind, known.mode) != (tree.kind_of(info), tree.mode_of(info)):
            paths.append(path)
        elif known.kind != tree.FOLDER:
            to_compare.append(path)
    for old in base.read(to_compare):
        new = tree.read_one(workspace.tree, old.path)
        if new is None or body_or_digest(new) != body_or_digest(old):
            paths.append(old.path)
    return sorted(paths)


class _GitRules:
    """What one checkout tracks and ignores. Paths are relative to the project."""

    def __init__(self, checkout: Checkout, excludes: str) -> None:
        self._checkout = checkout
        self._excludes = excludes
        self._git = checkout.stand_in()
        above = checkout.from_top(checkout.place)
        listing = split(self._git.run(*LIST_INDEX))
        self.tracked = {checkout.place + path[len(above) :] for path in listing if path.startswith(above)}

    def ignored(self, paths: list[str], *, folders: bool = False) -> set[str]:
        if not paths:
            return set()
        self._checkout.add_rules(self._git, paths, self._excludes)
        asked = {f"./{self._checkout.from_top(path)}": path for path in paths}
        for name in asked if folders else ():
            (self._git.folder / name).mkdir(parents=True, exist_ok=True)
        answer = self._git.run("check-ignore", "--no-index", "-z", "--stdin", feed=joined(asked), ok=(0, 1))
        return {asked[name] for name in split(answer)}


def _add_from_disposable(
    workspace: Workspace, base: Base, checkout: Checkout | None, folders: list[str], found: Scan
) -> None:
    """Add what counts in disposable folders: files that git tracks, or does not ignore."""
    try:
        rules = _GitRules(checkout, base.excludes) if checkout else None
    except GitFailed:
        rules = None
    always = {path for path in base.entries.keys() | (rules.tracked if rules else ()) if in_disposable(path)}
    needed = always | {parent for path in always for parent in tree.parents(path)}
    ignored_folders = rules.ignored(folders, folders=True) if rules else set(filter(is_generated, folders))

    inner: dict[str, os.stat_result] = {}
    tops: list[str] = []
    for folder in folders:

        def skip(path: str, is_folder: bool, ignored: bool = folder in ignored_folders) -> bool:
            parent, _, name = path.rpartition("/")
            if is_git_name(name):
                tops.append(parent)
                return True
            return path in base.private or (ignored and path not in needed)

        if folder in needed or folder not in ignored_folders:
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


def _leave_out_committed(entries: dict[str, os.stat_result], checkouts: list[Checkout], base: Base) -> None:
    """For each new worktree in the project, drop the files that its branch has, and emptied folders."""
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
