"""Git's own files in a checkpoint. They are read as data, or by a stand-in repository that runs nothing."""

import os
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from aibox.checkpoints.objects import Node, Nodes, Objects, is_folder
from aibox.core.git import Git, GitFailed, is_git_name

# In a git folder. A later commit, reflog or index may need any of these, and one too many does no harm.
SHARED = re.compile(r"/objects(/|$)|/sharedindex\.")
UNREMARKABLE = re.compile(r"/logs/|/COMMIT_EDITMSG$|/(ORIG|FETCH)_HEAD$|\.ref$")
_ID = rb"[0-9a-f]{64}|[0-9a-f]{40}"


def split(objects: Objects, top: str, path: str) -> tuple[str, str] | None:
    """The git folder that a path is or is in, and the path from there."""
    if path.startswith("../"):
        root = next((root for root in objects.nodes(top) if path.startswith(f"{root}/")), None)
        return (root and (root, path[len(root) + 1 :])) or None
    names = path.split("/")
    at = next((at for at, name in enumerate(names, 1) if is_git_name(name)), None)
    return (at and ("/".join(names[:at]), "/".join(names[at:]))) or None


def folder_of(objects: Objects, top: str) -> str | None:
    """The project's own git folder."""
    outside = next((root for root in objects.nodes(top) if root != "."), None)
    return outside or (".git" if is_folder(objects.find(top, ".git")) else None)


def refs(objects: Objects, top: str, folder: str) -> dict[str, str]:
    """The commit of each ref, of each stash, and of HEAD unless that is a file which names a branch."""

    def read(name: str) -> bytes:
        return objects.read(objects.find(top, f"{folder}/{name}"))

    if tables := objects.children(objects.find(top, f"{folder}/reftable")):
        return _from_reftable(objects, read("config"), tables)
    found = {name: commit for commit, name in re.findall(rb"(?m)^(%b) (.+)$" % _ID, read("packed-refs"))}
    for name, node in objects.walk(objects.find(top, f"{folder}/refs"), "refs"):
        found[name.encode(errors="surrogateescape")] = objects.read(node).strip()
    stashes = re.findall(rb"(?m)^\w+ (%b) " % _ID, read("logs/refs/stash"))
    found |= {b"stash@{%d}" % number: commit for number, commit in enumerate(reversed(stashes))}
    found[b"HEAD"] = read("HEAD").strip()
    return {
        name.decode(errors="surrogateescape"): to.decode()
        for name, to in found.items()
        if re.fullmatch(_ID, to)
    }


def _from_reftable(objects: Objects, config: bytes, tables: Nodes) -> dict[str, str]:
    with suppress(GitFailed), TemporaryDirectory() as folder:
        git = Git(Path(folder), config)
        (git.git_dir / "reftable").mkdir()
        for name, node in tables.items():
            (git.git_dir / "reftable" / name).write_bytes(objects.read(node))
        head = git.run("rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1)).decode().strip()
        return git.refs() | ({"HEAD": head} if head else {})
    return {}


def branch(objects: Objects, top: str, checkout: str) -> str:
    """The ref that a checkout's HEAD names, or else its commit."""
    head = objects.read(objects.find(top, f"{checkout}/HEAD"))
    return head.removeprefix(b"ref: ").strip().decode(errors="surrogateescape")


def checkouts(objects: Objects, top: str, folder: str, project: str) -> tuple[str, list[str]]:
    """Of the folders that hold a HEAD and an index, the project's own, and those of checkouts elsewhere."""
    own, others = folder, []
    for name, node in objects.children(objects.find(top, f"{folder}/worktrees")).items():
        pointer = objects.read(objects.children(node).get("gitdir")).decode(errors="surrogateescape").strip()
        checkout = Path(os.path.normpath(Path(project, folder, "worktrees", name, pointer))).parent
        if folder.startswith("../") and Path(project).is_relative_to(checkout):
            own = f"{folder}/worktrees/{name}"
            others.append(folder)
        elif not checkout.is_relative_to(project):
            others.append(f"{folder}/worktrees/{name}")
    return own, others


def of_other_checkouts(objects: Objects, top: str, folder: str, project: str) -> list[str]:
    """The paths in a git folder that checkouts outside the project work on."""
    paths = []
    for other in checkouts(objects, top, folder, project)[1]:
        paths += (
            [other] if other != folder else [f"{folder}/{name}" for name in ("HEAD", "index", "logs/HEAD")]
        )
        paths += [f"{folder}/{logs}{branch(objects, top, other)}" for logs in ("", "logs/")]
    return paths


def same_staged(objects: Objects, one: Node | None, other: Node | None) -> bool:
    """Whether two versions of an index differ only in what `git status` refreshes."""
    if not (one and other) or one == other:
        return one == other
    with suppress(GitFailed), TemporaryDirectory() as folder:
        git, listings = Git(Path(folder)), []
        for node in (one, other):
            (git.git_dir / "index").write_bytes(b"".join(objects.entry("", node).body))
            listings.append(git.run("ls-files", "--stage", "-z"))
        return listings[0] == listings[1]
    return False
