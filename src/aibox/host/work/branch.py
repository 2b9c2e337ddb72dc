"""Add a pack and one ref to the real repository, whose settings and hooks a sandbox may have written."""

from pathlib import Path
from typing import IO

from aibox.core import tree
from aibox.core.errors import AiboxError, UsageError
from aibox.core.git import Git, run
from aibox.host.repository import Repository, read


class NewBranch:
    def __init__(self, repository: Repository, name: str, scratch: Path) -> None:
        self.name = name
        self._ref = f"refs/heads/{name}"
        if (
            name.startswith("-")
            or name == "HEAD"
            or run(["check-ref-format", self._ref], ok=(0, 1)).returncode
        ):
            raise UsageError(f"{name!r} cannot be a branch", "Use a name such as agent/fix-login.")

        common = repository.common
        for path in ("objects/pack", "packed-refs", "reftable", "shallow", self._ref):
            for part in (path, *tree.parents(path)):
                if (common / part).is_symlink():
                    raise AiboxError(
                        f"{common / part} is a link", "Nothing was changed: aibox writes through none."
                    )
        self._git = Git(scratch, read(common, "config"))
        for data in ("objects", "refs", "packed-refs", "reftable", "shallow"):
            if (common / data).exists():
                if (self._git.git_dir / data).exists():
                    (self._git.git_dir / data).rmdir()
                (self._git.git_dir / data).symlink_to(common / data)

        for ref in self._git.refs():
            if f"{ref}/".startswith(f"{self._ref}/") or self._ref.startswith(f"{ref}/"):
                raise AiboxError(
                    f"the branch {ref.removeprefix('refs/heads/')} already exists",
                    "Nothing was changed. Pick another name for --branch.",
                )

    def add_objects(self, pack: IO[bytes]) -> None:
        """Git checks each object, and that all those it points to are there."""
        pack.seek(0)
        if pack.read(12)[8:] != bytes(4):
            pack.seek(0)
            self._git.run("index-pack", "--stdin", "--strict", feed=pack)

    def create(self, tip: str) -> None:
        self._git.run("rev-list", "--quiet", "--objects", tip, "--not", "--branches")
        self._git.run("update-ref", "--no-deref", self._ref, tip, "")
