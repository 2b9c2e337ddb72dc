"""Reinstall aibox from where it came. Never by name: that of the command is a stranger's on PyPI."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path
from urllib.parse import unquote, urlsplit

from aibox.core.errors import AiboxError

DISTRIBUTION = "aibox-sandbox"


@dataclass(frozen=True)
class Origin:
    url: str
    editable: bool

    @property
    def path(self) -> Path | None:
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


def origin() -> Origin | None:
    """What the installer recorded (PEP 610)."""
    try:
        record = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return None
    if not (url := record.get("url")):
        return None
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}" + (f"@{vcs['requested_revision']}" if "requested_revision" in vcs else "")
    return Origin(url, record.get("dir_info", {}).get("editable", False))


def reinstall(source: Origin) -> None:
    if util.find_spec("pip"):
        install = [sys.executable, "-m", "pip", "install", "--quiet"]
    elif shutil.which("uv"):
        install = ["uv", "pip", "install", "--quiet", "--python", sys.executable]
    else:
        raise AiboxError("neither pip nor uv is here to update aibox", f"Install it again from {source.url}")
    # The first brings any new dependency, and the second replaces aibox even at the same version.
    for extra in ([], ["--force-reinstall", "--no-deps"]):
        argv = [*install, *extra, f"{DISTRIBUTION} @ {source.url}"]
        done = subprocess.run(argv, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise AiboxError(
                f"cannot update aibox from {source.url}",
                "Check the network. `aibox update --no-self` updates the agents and the image alone.",
                log=done.stderr[-3000:],
            )
