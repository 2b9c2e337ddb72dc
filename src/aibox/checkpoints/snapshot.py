"""Read the real folder into the objects, following no link. A file whose stamp holds is not read again."""

import errno
import marshal
import os
import stat
import time
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from aibox.checkpoints import stamps
from aibox.checkpoints.large_files import LargeFiles, is_large
from aibox.checkpoints.objects import HIDDEN, LEFT_OUT, Node, Objects, is_folder, join
from aibox.checkpoints.stamps import Listing, Stamps, Subject
from aibox.config import patterns
from aibox.core import inside, tree, walk
from aibox.core.disposable import in_disposable, is_generated
from aibox.core.git import GitFailed, is_git_name
from aibox.core.ui import Step
from aibox.host import repository
from aibox.merge.versions import is_part_file

MAX_FILE_BYTES = 100_000_000
MAX_LARGE_BYTES = 1_000_000_000  # of files over that size, which one snapshot adds to the objects
MAX_GIT_FILE_BYTES = 20_000_000_000  # one pack can hold the whole history

# Why something is left out. The user is told of all but the first.
DEPENDENCIES = "a dependency folder"
CACHE, SPECIAL, UNREADABLE, TOO_DEEP = "a cache", "not a file", "unreadable", "nested too deep"
LENT = "a running container's"  # and unreadable until that ends

_MARKERS = {"pyvenv.cfg": DEPENDENCIES, "CACHEDIR.TAG": CACHE}


class Snapshot:
    def __init__(
        self,
        objects: Objects,
        large: LargeFiles,
        subject: Subject,
        last: Stamps | None,
        step: Step,
        idle: bool,
    ) -> None:
        """It is `idle` if no run has been open since the last one."""
        self.large: dict[int, str] = {}  # the paths of its large files, by their ids
        self._objects, self._subject, self._step = objects, subject, step
        self._large, self._idle = large, idle
        self._project, self._roots, rules, private = subject
        self._hidden, self._private = patterns.matcher_of(rules), {*private}
        self._last = last or Stamps(subject, "", {}, [])
        self._listings: dict[str, Listing] = {}
        self._left_out = list(self._last.to_name)
        self._large_bytes = 0

    def take(self) -> Stamps:
        roots = {}
        for root in self._roots:
            try:
                with closing(self._open(root)) as cursor:
                    digest = self._folder(cursor, root, in_git=root != ".")
            except (FileNotFoundError, NotADirectoryError):
                digest = self._objects.add_tree({})
                self._listings[root] = 0, "", b"", digest
            roots[root] = Node(tree.FOLDER, 0, digest)
        # A quick look gets only so far, so the project's own upper folders come first.
        order = sorted(self._listings, key=lambda path: (".git/" in path, path != ".", path.count("/")))
        listings = {path: self._listings[path] for path in order}
        return Stamps(self._subject, self._objects.add_tree(roots), listings, self._left_out)

    def _open(self, root: str) -> walk.Cursor:
        if os.path.realpath(path := os.path.normpath(f"{self._project}/{root}")) != path:
            raise FileNotFoundError(path)  # a link has taken its place
        return walk.Cursor(Path(path))

    def _folder(self, cursor: walk.Cursor, path: str, *, in_git: bool) -> str:
        own = _lasting(os.fstat(cursor.folder))
        _, names, packed, digest = self._last.listings.get(path, (0, "", b"", ""))
        before = self._objects.nodes(digest) if digest else {}
        known = dict(zip(names.split("/"), marshal.loads(packed), strict=True)) if names else {}
        nodes, found = {}, {}
        for name, is_subfolder, _ in walk.listing(cursor.folder)[::-1]:
            inner, old = join(path, name), before.get(name)
            try:
                if inner in self._private or (not in_git and self._hidden(inner, is_subfolder)):
                    nodes[name] = Node(LEFT_OUT, 0, HIDDEN)
                elif is_subfolder:
                    nodes[name] = self._subfolder(cursor, inner, name, old, in_git or is_git_name(name))
                elif not (name.startswith(".aibox-") and is_part_file(name)):
                    info = os.lstat(name, dir_fd=cursor.folder)
                    if old and known.get(name) == (stamp := stamps.stamp(info)) and self._holds(old):
                        nodes[name], found[name] = old, stamp
                    else:
                        found[name] = _lasting(info)
                        nodes[name] = self._file(walk.Entry(inner, name, cursor.folder, info), in_git)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EPERM):
                    nodes[name] = Node(LEFT_OUT, 0, LENT if is_lent(name, cursor.folder) else UNREADABLE)
                elif error.errno in walk.VANISHED:
                    own = 0
                    found.pop(name, None)
                else:
                    raise OSError(error.errno, error.strerror, inner) from None
            if (new := nodes.get(name)) and is_large(new):
                self.large[new.mode] = inner
            elif new and new.kind == LEFT_OUT and not (old and old.digest == new.digest):
                self._left_out += [f"{inner} ({new.digest})"] * (new.digest not in (HIDDEN, DEPENDENCIES))
        if not digest or nodes != before:
            digest = self._objects.add_tree(nodes)
            self._step.progress(self._objects.added_bytes)
        self._listings[path] = own, "/".join(found), stamps.pack(list(found.values())), digest
        return digest

    def _holds(self, old: Node) -> bool:
        return not is_large(old) or old.mode in self._large.kept

    def _subfolder(self, cursor: walk.Cursor, path: str, name: str, old: Node | None, in_git: bool) -> Node:
        if walk.is_too_deep(path):
            return Node(LEFT_OUT, 0, TOO_DEEP)
        info = cursor.enter(name, unlock=stat.S_IRUSR | stat.S_IXUSR)
        try:
            # A folder that was saved stays so, or a sandbox could have it left out by adding a marker.
            why = None if in_git or is_folder(old) else _why_disposable(cursor.folder, name)
            if why and ((old and old.digest == why) or path not in self._tracked_folders):
                return Node(LEFT_OUT, 0, why)
            return Node(tree.FOLDER, tree.mode_of(info), self._folder(cursor, path, in_git=in_git))
        finally:
            cursor.leave()

    def _file(self, file: walk.Entry, in_git: bool) -> Node:
        limit, kind = MAX_GIT_FILE_BYTES if in_git else self._limit(file), tree.kind_of(file.info)
        if kind == tree.FILE and file.info.st_size <= limit:
            entry = tree.read_open(walk.open_entry(file), file.path)
        else:
            entry = tree.read_at(file.parent, file.name, file.path) if kind == tree.LINK else None
        if (entry.size if entry else file.info.st_size) > limit:
            self._step.note(file.path)
            return self._large.note(file, is_users=self._idle)
        if entry is None or entry.kind == tree.FOLDER:
            return Node(LEFT_OUT, 0, SPECIAL)
        return Node(entry.kind, entry.mode, self._objects.add_file(entry))

    def _limit(self, file: walk.Entry) -> int:
        """A large file takes seconds to copy, and must not use up the room that the others need."""
        size = file.info.st_size
        if size <= MAX_FILE_BYTES or self._large_bytes + size > MAX_LARGE_BYTES:
            return MAX_FILE_BYTES
        if in_disposable(file.path) or self._large.knows(file.info) or not self._objects.has_ample_room(size):
            return MAX_FILE_BYTES
        self._large_bytes += size
        return MAX_LARGE_BYTES

    @cached_property
    def _tracked_folders(self) -> set[str]:
        with suppress(repository.Unconfirmed, GitFailed):
            if found := repository.find(Path(self._project)):
                above = "".join(f"{name}/" for name in Path(self._project).relative_to(found.top).parts)
                files = (path for path in repository.tracked_files(found) if path.startswith(above))
                folders = {path[len(above) :].rpartition("/")[0] for path in files}
                return folders.union(*map(tree.parents, folders))
        return set()


def _why_disposable(folder: int, name: str) -> str | None:
    if is_generated(name):
        return DEPENDENCIES
    found = (why for marker, why in _MARKERS.items() if os.access(marker, os.F_OK, dir_fd=folder))
    return next(found, None)


def _lasting(info: os.stat_result) -> int:
    """A stamp that never holds, if a second change within the same tick of the clock would share it."""
    tick_ns = 20_000_000 if info.st_ctime_ns % 10**9 else 2 * 10**9  # some file systems count whole seconds
    return stamps.stamp(info) if abs(time.time_ns() - info.st_ctime_ns) > tick_ns else 0


def is_lent(path: str, folder: int | None = None) -> bool:
    """Whether a container of the sandbox's own engine owns it, so that the user cannot change it for now."""
    with suppress(OSError):
        return os.geteuid() != 0 and inside.is_nested_id(os.lstat(path, dir_fd=folder).st_uid)
    return False
