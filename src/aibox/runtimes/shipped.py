"""The files of the toolbox, which each runtime mounts in its sandboxes beside an interpreter."""

import os
import re
import shlex
from pathlib import Path

import aibox
from aibox.core.arguments import AGENT_NAMES

PACKAGE = Path(aibox.__file__).parent
# In the package when it comes from a wheel, and at the top of a checkout.
IMAGES = next(path for path in (PACKAGE / "images", PACKAGE.parents[1] / "images") if path.is_dir())
INTERPRETER = IMAGES / "toolbox/Dockerfile"
REQUIREMENTS = IMAGES / "toolbox/requirements.txt"
SYSTEM = IMAGES / "system"
_ON_DEMAND = ("pnpm", "uv", "uvx", "yarn")


def files() -> dict[str, Path]:
    """Each file's source, by its place: `etc/` goes over /etc, and `bin/` and `lib/` go in /.aibox."""
    found = {f"bin/{name}": IMAGES / "bin/aibox-agent" for name in AGENT_NAMES}
    found |= {f"bin/on-demand/{name}": IMAGES / "bin/aibox-tool" for name in _ON_DEMAND}
    tops = {name: IMAGES / name for name in ("bin", "etc", "lib")} | {"lib/aibox": PACKAGE}
    for place, top in tops.items():
        for folder, inner, names in os.walk(top):
            inner[:] = [name for name in inner if name not in ("__pycache__", "images")]
            here, source = place + folder.removeprefix(str(top)), Path(folder)
            found |= {f"{here}/{name}": source / name for name in names if name != ".DS_Store"}
    return dict(sorted(found.items()))


def libraries() -> list[str]:
    """The names of the distributions that the toolbox has."""
    return re.findall(r"^([\w.-]+)==", REQUIREMENTS.read_text(), re.MULTILINE)


def launcher(*argv: str) -> bytes:
    """A script that runs `argv` with its own arguments added."""
    return os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')


def editable() -> list[str]:
    """The files that can change without aibox being installed again: in a checkout, all of them."""
    if IMAGES.parent == PACKAGE:
        return []
    return [
        str(path)
        for path in (IMAGES / "Dockerfile", INTERPRETER, REQUIREMENTS, *SYSTEM.iterdir(), *files().values())
    ]
