"""The git checkouts in a workspace. Git runs only on stand-ins for them, as core/git.py explains."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from aibox.core import tree
from aibox.core.files import folder_beneath, open_beneath
from aibox.core.git import Git, GitFailed, split
from aibox.workspaces.inside.workspace import REPO, Workspace

OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
# Without these, git expands a sparse index, and for that it needs the objects.
_SPARSE = ("-c", "core.sparseCheckout", "-c", "core.sparseCheckoutCone", "-c", "index.sparse")
LIST_INDEX = (*_SPARSE, "ls-files", "-z", "--sparse")


@dataclass(frozen=True)
class Checkout:
    workspace: Workspace
    top: str  # as the sandbox sees it
    own: str  # its HEAD and index are here. This and `common` are relative to the workspace's folder
    common: str  # its objects and refs are here

    @classmethod
    def at(cls, workspace: Workspace, top: str) -> "Checkout | None":
        seen = f"{top}/.git"
        if (pointer := _read(workspace, workspace.locate(seen))).startswith(b"gitdir: "):
            seen = os.path.join(top, os.fsdecode(pointer.removeprefix(b"gitdir: ").rstrip(b"\r\n")))
        own = workspace.locate(seen)
        if own is None or not _read(workspace, f"{own}/HEAD"):
            return None
        shared = os.fsdecode(_read(workspace, f"{own}/commondir").rstrip(b"\r\n"))
        common = workspace.locate(os.path.join(seen, shared))
        return cls(workspace, top, own, common) if common else None

    @classmethod
    def of_project(cls, workspace: Workspace) -> "Checkout | None":
        return cls.at(workspace, workspace.path) or cls.at(
            workspace, workspace.parts.get(REPO, workspace.path)
        )

    @cached_property
    def place(self) -> str:
        """Its top in the project, with a final slash. Empty for the project's own checkout."""
        inner = self.top.startswith(self.workspace.path + "/")
        return self.top[len(self.workspace.path) + 1 :] + "/" if inner else ""

    @property
    def label(self) -> str:
        """As `place`, but also for a checkout that is outside the project."""
        own = self.top in (self.workspace.path, self.workspace.parts.get(REPO))
        return "" if own else self.workspace.shown(f"{self.workspace.locate(self.top)}/")

    @property
    def branch(self) -> str:
        """The ref that is checked out, or nothing."""
        return self.head.partition("ref: ")[2]

    @property
    def head(self) -> str:
        """As the file HEAD has it: a commit, or `ref: ` and a name."""
        if self._has_reftable:
            with suppress(GitFailed):
                git = self.stand_in()
                ref = os.fsdecode(git.run("symbolic-ref", "--quiet", "HEAD", ok=(0, 1))).strip()
                return f"ref: {ref}" if ref else git.line("rev-parse", "HEAD")
        return os.fsdecode(self.read(f"{self.own}/HEAD")).strip()

    def reflog(self, ref: str) -> list[tuple[str, str]]:
        """Each commit that a ref was set to, with the reason, oldest first."""
        if not self._has_reftable:
            log = self.read(f"{self.own if ref == 'HEAD' else self.common}/logs/{ref}").decode(
                errors="replace"
            )
            return re.findall(rf"^\w+ ({OBJECT_ID.pattern}) [^\t\n]*\t?(.*)", log, re.MULTILINE)
        with suppress(GitFailed):  # as for a ref that does not exist
            log = self.stand_in(objects=True).line("log", "--walk-reflogs", "--format=%H %gs", ref, "--")
            return re.findall(rf"^({OBJECT_ID.pattern}) ?(.*)", log, re.MULTILINE)[::-1]
        return []

    @property
    def _has_reftable(self) -> bool:
        return bool(self.names_in(f"{self.own}/reftable"))

    def staged(self) -> dict[str, str]:
        """The blob of each file in the index, by git's own path."""
        try:
            rows = (line.split(maxsplit=2) for line in split(self.stand_in().run(*LIST_INDEX, "--stage")))
        except GitFailed:
            return {}
        # Not submodules, nor the sides of a conflict.
        return {rest[2:]: blob for mode, blob, rest in rows if mode[:2] in ("10", "12") and rest[0] == "0"}

    def committed(self) -> dict[str, str]:
        """The same for the commit that is checked out."""
        try:
            return blobs(self.stand_in(objects=True), "HEAD")
        except GitFailed:
            return {}

    def has_blob(self, path: str, blob: str) -> bool:
        """Whether the file at one of git's own paths has these contents."""
        located = self.workspace.locate(f"{self.top}/{path}")
        if not (entry := located and tree.read_one(self.workspace.folder, located)):
            return False
        return is_blob(blob, entry.size, entry.body)

    def from_top(self, path: str) -> str:
        """Turn a path in the project into the one that git uses."""
        return f"{self.workspace.path}/{path}"[len(self.top) + 1 :]

    def read(self, path: str) -> bytes:
        return _read(self.workspace, path)

    def stand_in(self, *, objects: bool = False) -> Git:
        git = Git(self.workspace.scratch(), self.read(f"{self.common}/config"))
        self._link(self.common, ["refs", "packed-refs", "reftable", "shallow", "info"], git.git_dir)
        if self.own != self.common and self._has_reftable:
            git.make_linked()
            self._link(self.own, ["reftable"], git.own)
        indexes = [name for name in self.names_in(self.own) if name.startswith(("index", "sharedindex."))]
        self._link(self.own, [name for name in indexes if not name.endswith(".lock")], git.own)
        head = self.read(f"{self.own}/HEAD").strip()
        if head.startswith(b"ref: refs/") or OBJECT_ID.fullmatch(head.decode(errors="replace")):
            (git.own / "HEAD").write_bytes(head + b"\n")
        if objects:
            # Not `info`, whose `alternates` could name any repository on this machine.
            folders = [name for name in self.names_in(f"{self.common}/objects") if name != "info"]
            self._link(f"{self.common}/objects", folders, git.git_dir / "objects")
        return git

    def add_rules(self, git: Git, paths: Iterable[str], excludes: str) -> None:
        """Give a stand-in the user's global ignore rules, and the rule files that bear on these paths."""
        folders = {folder for path in paths for folder in tree.parents(self.from_top(path))}
        for folder, name in product(("", *folders), (".gitignore", ".gitattributes")):
            if rules := _read(self.workspace, self.workspace.locate(f"{self.top}/{folder}/{name}")):
                (git.folder / folder).mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError), (git.folder / folder / name).open("xb") as file:
                    file.write(rules)
        own = git.git_dir / "info/exclude"
        own.unlink(missing_ok=True)  # it is a hard link
        own.write_bytes(os.fsencode(excludes) + b"\n" + self.read(f"{self.common}/info/exclude"))

    def names_in(self, path: str) -> list[str]:
        try:
            with folder_beneath(self.workspace.folder, path) as folder:
                return os.listdir(folder)
        except OSError:
            return []

    def _link(self, start: str, names: list[str], into: Path) -> None:
        wanted, cut = set(names), len(start) + 1

        def skip(path: str, is_folder: bool) -> bool:
            return path[cut:].partition("/")[0] not in wanted

        with suppress(FileNotFoundError, NotADirectoryError):
            for item in tree.scan(self.workspace.folder, start, skip):
                if item.folder_info:
                    (into / item.path[cut:]).mkdir(exist_ok=True)
                else:
                    link_file(item.parent, item.name, into / item.path[cut:])


def blobs(git: Git, commit: str) -> dict[str, str]:
    """The object of each of its files."""
    listing = (line.partition("\t") for line in split(git.run("ls-tree", "-r", "-z", commit)))
    return {name: about.split()[2] for about, _, name in listing}


def is_blob(blob: str, size: int, body: tree.Body) -> bool:
    digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % size)
    for chunk in body:
        digest.update(chunk)
    return digest.hexdigest() == blob


def link_file(folder: int, name: str, target: Path) -> None:
    """Hard-link a regular file into a private folder, where a sandbox cannot swap it for a link or a pipe."""
    try:
        os.link(name, target, src_dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return
    except OSError:  # not every file system has hard links
        entry = tree.read_at(folder, name, str(target))
        if entry and entry.kind == tree.FILE:
            with tree.Planter(target.parent) as planter:
                planter.plant(entry)
        return
    if tree.kind_of(target.lstat()) != tree.FILE:
        target.unlink()


def _read(workspace: Workspace, path: str | None) -> bytes:
    """A small file of git's, or nothing."""
    with suppress(OSError, ValueError), open_beneath(workspace.folder, path or "") as file:
        return file.read(16 << 20)
    return b""
