"""Jobs on the profile: the defaults that every sandbox can read, and none can write."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path

from aibox.core.errors import Refused
from aibox.core.files import create_beneath, folder_beneath
from aibox.guest.agents import claude_profile
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened


@dataclass(frozen=True)
class Offer:
    """Files by name, in base64, and a line for each thing that was left out."""

    files: dict[str, str]
    left_out: list[str]


def encode(files: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in sorted(files.items())}


def decode(files: dict[str, str]) -> dict[str, bytes]:
    return {name: base64.b64decode(data) for name, data in files.items()}


def read(job: Job) -> dict[str, str]:
    with opened(job.root):
        folder = job.root / layout.PROFILE
        paths = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
        return encode({str(path.relative_to(folder)): path.read_bytes() for path in paths})


def write(job: Job, files: dict[str, str]) -> None:
    with opened(job.root):
        with folder_beneath(job.root, layout.PROFILE, make=True) as folder:
            os.fchmod(folder, 0o755)
        for name, data in decode(files).items():
            mode = 0o755 if data.startswith(b"#!") else 0o644
            with create_beneath(job.root / layout.PROFILE, name, mode) as file:
                file.write(data)


def offer_of_project(job: Job, path: str, workspace: str | None) -> Offer:
    with opened(job.root):
        home = job.root / layout.home(path, workspace)
        if not home.is_dir():
            raise Refused(f"{path} has no sandbox to import from", "`aibox status` lists the projects.")
        files, left_out = claude_profile.collect(home, Path(".claude"), Path(".claude.json"), trusted=False)
        return Offer(encode(files), left_out)
