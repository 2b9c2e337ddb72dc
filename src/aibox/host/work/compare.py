"""Patches, renames and line merges, by git in a stand-in repository. The project need not use git."""

import re
from collections.abc import Mapping
from typing import IO

from aibox.core import git, tree
from aibox.guest.work.base import LARGE
from aibox.host.work.versions import Spool, Version, encoded

Tree = Mapping[str, Version]
_CONTROLS = re.compile(rb"[\x01-\x08\x0b\x0e-\x1f\x7f]|\r(?!\n)|\xc2[\x80-\x9f]")


def patch(spool: Spool, old: Tree, new: Tree, into: IO[bytes], *, exact: bool) -> None:
    """Write a patch. An `exact` one suits `git apply`, and has no control character that a terminal obeys."""
    both = _import(spool, old, new)
    if exact:
        unsafe = {
            path
            for path, version in (*old.items(), *new.items())
            if version.size <= LARGE and _CONTROLS.search(version.file.read_bytes())
        }
        patterns = (encoded("/" + re.sub(r"[*?[\\]", r"\\\g<0>", path)) for path in unsafe)
        (both.git_dir / "info/attributes").write_bytes(b"".join(one + b" -diff\n" for one in patterns))
    options = ["--binary"] if exact else []
    quoting = f"core.quotepath={exact}"
    both.run("-c", quoting, "diff-tree", "--patch", "--find-renames", *options, "old", "new", into=into)


def renames(spool: Spool, gone: Tree, come: Tree) -> dict[str, str]:
    """Where files that are gone went, judged by their contents. An empty file says nothing of that."""
    gone, come = ({path: one for path, one in side.items() if 0 < one.size <= LARGE} for side in (gone, come))
    if not (gone and come):
        return {}
    try:
        both = _import(spool, gone, come)
        found = git.split(
            both.run("diff-tree", "-r", "-z", "-M", "--diff-filter=R", "--name-status", "old", "new")
        )
    except git.GitFailed:
        return {}  # they then show as conflicts
    return dict(zip(found[1::3], found[2::3], strict=True))


def merge_lines(
    spool: Spool, base: Version | None, ours: Version, theirs: Version, label: str
) -> tuple[bytes, bool] | None:
    """The merged text and whether it is free of conflicts, or None if the files are not text."""
    if base is None:
        base = spool.keep(tree.Entry("", tree.FILE, 0))
    versions = (ours, base, theirs)
    if any(one.size > LARGE or b"\0" in one.file.read_bytes()[:8000] for one in versions):
        return None
    labels = ["-L", "yours", "-L", "snapshot", "-L", label]
    done = git.run(["merge-file", "-p", *labels, *(str(one.file) for one in versions)], ok=range(128))
    return done.stdout, done.returncode == 0


def _import(spool: Spool, old: Tree, new: Tree) -> git.Git:
    """A repository with the two trees as the branches `old` and `new`."""
    both = git.Git(spool.name())
    with spool.name().open("w+b") as script:
        for name, versions in ((b"old", old), (b"new", new)):
            script.write(b"commit refs/heads/%s\ncommitter aibox <> 0 +0000\ndata 0\n" % name)
            for path, version in versions.items():
                if version.kind != tree.FOLDER:
                    mode = 0o120000 if version.kind == tree.LINK else 0o755 if version.mode & 0o100 else 0o644
                    script.write(b"M %o inline %s\ndata %d\n" % (mode, encoded(path), version.size))
                    script.writelines(version.entry(path).body)
                    script.write(b"\n")
        script.seek(0)
        both.run("-c", "core.compression=0", "fast-import", "--quiet", feed=script)
    return both
