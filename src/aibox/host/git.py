"""The user's git settings. Reading them runs nothing that a repository names."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Identity:
    name: str | None
    email: str | None
    inputs: tuple[str, ...]  # the files that it could come from


def identity(project: str) -> Identity:
    """The name and email that the user's own config gives in this folder, `includeIf` and all."""
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    inputs = [
        os.environ.get("GIT_CONFIG_GLOBAL") or str(Path.home() / ".gitconfig"),
        str(config / "git/config"),
    ]
    asked = ["--null", "--show-scope", "--show-origin", "--get-regexp", r"^user\.(name|email)$"]
    try:
        # A sandbox can make the repository's config a pipe, which would never end.
        output = subprocess.run(["git", "config", *asked], cwd=project, capture_output=True, timeout=5).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = b""
    fields = output.decode(errors="replace").split("\0")
    values = {}
    for scope, origin, entry in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
        if scope not in ("local", "worktree"):  # git reads those inside too
            key, _, values[key] = entry.partition("\n")
            inputs.append(origin.removeprefix("file:"))
    return Identity(values.get("user.name"), values.get("user.email"), tuple(inputs))
