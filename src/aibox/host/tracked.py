"""The files that git tracks, read without running anything that a sandbox configured."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from aibox.core import git
from aibox.core.files import open_beneath
from aibox.host.repository import Repository, read


def files(repository: Repository) -> list[str]:
    """Relative to the top of the checkout."""
    with tempfile.TemporaryDirectory() as folder:
        stand_in = git.Git(Path(folder), read(repository.common, "config"))
        for name in ("index", *(path.name for path in repository.own.glob("sharedindex.*"))):
            with (
                suppress(OSError),  # a new repository has no index
                open_beneath(repository.own, name) as index,
                open(stand_in.git_dir / name, "wb") as copy,
            ):
                shutil.copyfileobj(index, copy)
        # A sparse index stays as it is, since opening its folders would take the objects.
        sparse = ("core.sparseCheckout", "core.sparseCheckoutCone", "index.sparse")
        settings = [word for name in sparse for word in ("-c", f"{name}=true")]
        return list(dict.fromkeys(git.split(stand_in.run(*settings, "ls-files", "-z", "--sparse"))))
