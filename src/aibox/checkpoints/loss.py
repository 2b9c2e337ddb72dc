"""Tell whether a run has deleted or overwritten work that exists nowhere else."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from aibox.checkpoints import git_state
from aibox.checkpoints.large_files import is_large
from aibox.checkpoints.objects import HIDDEN, Difference, Node, Objects, is_saved
from aibox.core.disposable import in_disposable
from aibox.core.git import Git, GitFailed, split
from aibox.merge.three_way import mostly_kept

_LITTER = (".pyc", ".DS_Store", ".tsbuildinfo", ".eslintcache", ".coverage", ".swp", ".pid")


def count(objects: Objects, project: str, before: str, after: str) -> int:
    """How many files, refs and repositories were lost between two top trees."""
    changes = objects.diff(before, after)
    in_git = {path: place for path in changes if (place := git_state.split(objects, before, path))}
    still_there = {new.digest for _, new in changes.values() if new}
    files = {
        path: (old, new)
        for path, (old, new) in changes.items()
        if old and is_saved(old) and old.digest not in still_there
        if not (new and (new.digest == HIDDEN or is_large(new)))
        if path not in in_git and not (in_disposable(path) or path.endswith(_LITTER))
        if objects.size(old.digest)
    }
    # Git deletes objects only as it packs them, and never a whole repository.
    gone = {folder for path, (folder, inner) in in_git.items() if inner == "HEAD" and not changes[path][1]}
    folder = git_state.folder_of(objects, before)
    if folder and folder not in gone and (files or any(one == folder for one, _ in in_git.values())):
        with TemporaryDirectory() as scratch:
            try:
                return len(gone) + _Repository(objects, project, folder, before, after, scratch).lost(files)
            except GitFailed:
                if any(old and not new and path in in_git for path, (old, new) in changes.items()):
                    gone.add(folder)  # it is broken
    return len(gone) + sum(not _is_kept(objects, b"", versions) for versions in files.values())


def _is_kept(objects: Objects, committed: bytes, versions: Difference) -> bool:
    old, new = versions
    return is_saved(new) and mostly_kept(committed, objects.read(old), objects.read(new))


class _Repository:
    """The project's repository, in a stand-in that has its objects and its index."""

    def __init__(self, objects: Objects, project: str, folder: str, before: str, after: str, scratch: str):
        self._objects = objects
        self._old, self._new = (git_state.refs(objects, top, folder) for top in (before, after))
        own, _ = git_state.checkouts(objects, before, folder, project)
        head = git_state.branch(objects, before, own)
        self._head = self._old.get(head) or self._old.get("HEAD")
        self._above = _path_in_checkout(project)

        stored = objects.find(after, f"{folder}/objects")
        if not stored or any(node.kind not in "fd" for _, node in [("", stored), *objects.walk(stored, "")]):
            raise GitFailed("git could follow a link there, or wait on a pipe")
        self._git = Git(Path(scratch), objects.read(objects.find(before, f"{folder}/config")))
        (self._git.git_dir / "objects").rmdir()
        (self._git.git_dir / "objects").symlink_to(os.path.normpath(f"{project}/{folder}/objects"))
        for name in (f"{own}/index", f"{folder}/shallow"):
            if node := objects.find(after, name):
                (self._git.git_dir / Path(name).name).write_bytes(b"".join(objects.entry("", node).body))

    def lost(self, files: dict[str, tuple[Node, Node | None]]) -> int:
        return self._lost_refs() + (self._lost_files(files) if files else 0)

    def _lost_refs(self) -> int:
        """Those with commits that no ref has now, and that no remote had."""
        pushed = {commit for name, commit in self._old.items() if name.startswith("refs/remotes/")}
        safe = pushed | set(self._new.values())
        tips = set(self._old.values()) - safe
        answers = self._git.line("cat-file", "--batch-check", feed=_lines({*tips, *self._new.values()}))
        missing = {line.split()[0] for line in answers.split("\n") if line.endswith(" missing")} - pushed
        unreachable = self._git.line("rev-list", "--ignore-missing", "--stdin", feed=_lines(tips, safe))
        return len(missing) + len(tips.intersection(unreachable.split()))

    def _lost_files(self, files: dict[str, tuple[Node, Node | None]]) -> int:
        rows = split(self._git.run("ls-tree", "-rz", self._head)) if self._head else []
        committed = {path: fields.split()[2] for fields, _, path in (row.partition("\t") for row in rows)}
        options = ("--objects", "--indexed-objects", "--no-object-names", "--ignore-missing", "--stdin")
        added = self._git.line("rev-list", *options, feed=_lines(self._new.values(), self._old.values()))
        stored = {*committed.values(), *added.split()}
        algorithm = "sha256" if len(next(iter(stored), "")) == 64 else "sha1"

        lost = 0
        for path, (old, new) in files.items():
            blob = hashlib.new(algorithm, b"blob %d\0" % self._objects.size(old.digest))
            for chunk in self._objects.body(old.digest):
                blob.update(chunk)
            if blob.hexdigest() not in stored:
                base = committed.get(self._above + path) if new else None
                text = self._git.run("cat-file", "blob", base) if base else b""
                lost += not _is_kept(self._objects, text, (old, new))
        return lost


def _path_in_checkout(project: str) -> str:
    """What git puts before the project's paths, if it is a subfolder."""
    above = (folder for folder in (Path(project), *Path(project).parents) if os.path.lexists(folder / ".git"))
    return "".join(f"{name}/" for name in Path(project).relative_to(next(above, project)).parts)


def _lines(commits: Iterable[str], without: Iterable[str] = ()) -> bytes:
    return "".join([*(f"{one}\n" for one in commits), *(f"^{one}\n" for one in without)]).encode()
