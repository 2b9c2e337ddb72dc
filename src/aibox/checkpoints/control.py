"""Keep `undo` from putting back what a sandbox planted for the host's tools to run.

A checkpoint that was taken during or after a run can hold such a file. So a version of one comes back only
if it first appeared while no run was open, or if all that is new in it is harmless.
"""

import os
import re
from contextlib import suppress
from functools import cache, cached_property

from aibox.access import harmless, watched_files
from aibox.checkpoints import git_state
from aibox.checkpoints.large_files import is_large
from aibox.checkpoints.objects import Node, Objects, is_saved
from aibox.checkpoints.timeline import Checkpoint, spans
from aibox.core import git, tree
from aibox.core.files import beneath

# As paths in a git folder.
_INNER = r"(?is)((modules|worktrees)/.*/)?"
_CONFIG = re.compile(_INNER + r"config(\.worktree)?")
_RUN = re.compile(_INNER + r"(hooks/.*(?<!\.sample)|commondir|rebase-merge/git-rebase-todo)")
# A `.git` file as git writes it for a worktree or a submodule. It leads to files that are checked too.
_USUAL_POINTER = re.compile(rb"gitdir: ([^\n]*/)?\.git/(worktrees|modules)(/[^./\n][^/\n]*)+\n?")

Settings = set[tuple[str, str]]


class ControlFiles:
    def __init__(self, objects: Objects, project: str, logged: list[Checkpoint], top: str) -> None:
        """`top` is the tree that is to come back."""
        self._objects, self._project, self._top = objects, project, top
        during = {at for first, end in spans(logged).values() for at in range(first + 1, end + 1)}
        trees = ["", *(one.tree for one in logged)]
        self._users_changes = [(trees[at], trees[at + 1]) for at in range(len(logged)) if at not in during]
        self._has_head = cache(self._looks_like_git)

    def is_planted(self, path: str, node: Node) -> bool:
        if is_large(node):
            return self._is_control(path, node)
        if not (is_saved(node) and self._is_control(path, node)):
            return False
        if node in (own := self.users_versions(path)):
            return False
        if node.kind == tree.LINK:
            return True
        data, inner = self._objects.read(node), self._in_git(path)
        if inner is None:
            return not (watched_files.is_watched(path) and harmless.are_agent_settings(data))
        if _CONFIG.fullmatch(inner) and data:
            with suppress(git.GitFailed):
                new = set(git.settings(data)) - self._settings(own)
                return not all(harmless.is_git_setting(key, [value]) for key, value in new)
        if re.fullmatch(r"worktrees/[^/]+/commondir", inner):
            return data.strip() != b"../.."
        return bool(inner) or not _USUAL_POINTER.fullmatch(data)

    def users_versions(self, path: str) -> list[Node]:
        """Oldest first."""
        find = self._objects.find
        pairs = ((before and find(before, path), find(after, path)) for before, after in self._users_changes)
        return [new for old, new in pairs if new and is_saved(new) and new != old]

    def _is_control(self, path: str, node: Node) -> bool:
        if watched_files.is_watched(path) or beneath(path.lower(), self._named):
            return True
        if (inner := self._in_git(path)) is not None:
            return (
                node.kind == tree.LINK or not inner or bool(_CONFIG.fullmatch(inner) or _RUN.fullmatch(inner))
            )
        if node.kind != tree.LINK:
            return False
        above = (folder for file in (*watched_files.FILES, *self._named) for folder in tree.parents(file))
        return any(f"/{path.lower()}".endswith(f"/{folder}") for folder in above)

    def _in_git(self, path: str) -> str | None:
        """Its path in a git folder. Git takes a folder of any name for one, if it has a HEAD."""
        if place := git_state.split(self._objects, self._top, path):
            return place[1]
        folder = next(filter(self._has_head, (*tree.parents(path), ".")), None)
        return folder and path.removeprefix(f"{folder}/")

    def _looks_like_git(self, folder: str) -> bool:
        node = self._objects.nodes(self._top)["."] if folder == "." else self._objects.find(self._top, folder)
        names = {name.lower() for name in self._objects.children(node)}
        return "head" in names and not names.isdisjoint(("objects", "commondir"))

    @cached_property
    def _named(self) -> list[str]:
        """The folders of hooks and the files that the user's git configs name, in lower case."""
        roots = self._objects.nodes(self._top).items()
        paths = (path for root, node in roots for path, _ in self._objects.walk(node, root))
        places = (git_state.split(self._objects, self._top, path) for path in paths if "config" in path[-15:])
        configs = [
            (f"{one[0]}/{one[1]}", os.path.dirname(one[0]))
            for one in places
            if one and _CONFIG.fullmatch(one[1])
        ]
        named = []
        for path, checkout in configs:
            for key, value in self._settings(self.users_versions(path)):
                start = checkout if key == "core.hookspath" else os.path.dirname(path)
                place = os.path.relpath(
                    os.path.join(self._project, start, os.path.expanduser(value)), self._project
                )
                if (key == "core.hookspath" or key.startswith("include")) and place.lower() not in named:
                    named.append(place.lower())
                    configs.append((place, checkout))
        return named

    def _settings(self, versions: list[Node]) -> Settings:
        found: Settings = set()
        for node in versions:
            with suppress(git.GitFailed):
                found.update(git.settings(self._objects.read(node)))
        return found
