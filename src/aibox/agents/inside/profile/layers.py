"""Where the profile is kept, and the jobs that read and write it.

It has three layers, and the later one wins: what follows the host for all projects, what follows it for one
project, and what the user imported or edited. In each, a file has the name that `name_of` gives it.
"""

import base64
import hashlib
import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from aibox.core.calls import Check
from aibox.core.files import create_beneath, folder_beneath
from aibox.core.redact import Span
from aibox.core.walk import Item, scan
from aibox.store import layout
from aibox.store.inside.job import Job
from aibox.store.inside.locks import opened

FOLLOWS = "AIBOX_FOLLOWS_SETUP"  # set in a sandbox that uses the first two layers
FOLLOWED = ".followed"  # in the profile's folder
FOR_PROJECT = ".aibox/followed"  # in a home, since every sandbox can read the profile's folder
REPLACED = ".replaced"  # in the profile's folder: imported files that following has superseded

MAX_FILE_BYTES = 50_000_000
HOST_ONLY = "it would not work in a sandbox"  # why a setting is left out, when nothing is to be done

_CLAUDE, _STATE, _HOME = ".claude/", ".claude.json", "home/"


@dataclass
class Setup:
    files: dict[str, bytes] = field(default_factory=dict)  # by their names in the profile
    digests: dict[str, str] = field(default_factory=dict)  # of those files
    programs: set[str] = field(default_factory=set)  # those that are executable
    kinds: dict[str, list[str]] = field(default_factory=dict)  # for people: what each agent has
    named: list[str] = field(default_factory=list)  # what comes from outside the agents' folders
    left_out: list[str] = field(default_factory=list)
    whole: bool = True  # False if some settings have a typo, and so what they name is missing too
    ports: set[int] = field(default_factory=set)  # of localhost, which its settings name
    urls: list[str] = field(default_factory=list)  # of its other servers
    base_urls: dict[str, list[str]] = field(default_factory=dict)  # those of models, by agent
    variables: dict[str, str] = field(default_factory=dict)  # those that its settings give an agent
    searched: dict[str, list[Span]] = field(default_factory=dict)  # for the next `Source`
    inputs: set[str] = field(default_factory=set)  # it holds for as long as none of these paths changes
    checks: list[Check] = field(default_factory=list)  # and these give the same results


def name_of(place: str) -> str:
    """`place` is a path in a home. Claude's files are at the top, and all others are below `home/`."""
    if place == _STATE:
        return "mcp.json"
    name = place.removeprefix(_CLAUDE)
    taken = name.partition("/")[0] in ("mcp.json", "home", FOLLOWED, REPLACED)
    return _HOME + place if name == place or taken else name


def place_of(name: str) -> str:
    if name == "mcp.json":
        return _STATE
    return name.removeprefix(_HOME) if name.startswith(_HOME) else _CLAUDE + name


def files_in(root: Path, layer: str = "") -> Iterator[Item]:
    with suppress(OSError), folder_beneath(root, layer) as folder:
        items = scan(folder, lambda path, _: path in (FOLLOWED, REPLACED))
        yield from (item for item in items if item.is_file)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def pack(files: Mapping[str, bytes], programs: set[str], stream: IO[bytes]) -> None:
    """The input of `write`."""
    with tarfile.open(fileobj=stream, mode="w|") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if name in programs or data[:2] == b"#!" else 0o644
            archive.addfile(member, io.BytesIO(data))


def write(job: Job, layer: str, removed: list[str]) -> None:
    """`layer` is a folder of the store."""
    with opened(job.root), tarfile.open(fileobj=job.input, mode="r|") as archive:
        # The user's own go last, once they have been set aside. What follows the host is compared with it
        # at the next launch, so a crash loses nothing there, and a folder can take a file's name.
        own = layer == layout.PROFILE
        _remove(job.root, layer, [] if own else removed)
        for member in archive:
            if source := archive.extractfile(member):
                with create_beneath(job.root, f"{layer}/{member.name}", member.mode, sync=own) as file:
                    file.write(source.read())
        _remove(job.root, layer, removed if own else [])


def _remove(root: Path, layer: str, names: list[str]) -> None:
    """With the folders that this leaves empty."""
    for name in map(Path, names):
        with suppress(FileNotFoundError), folder_beneath(root, f"{layer}/{name.parent}") as folder:
            os.unlink(name.name, dir_fd=folder)
        with suppress(OSError):
            for above in name.parents[:-1]:
                with folder_beneath(root, f"{layer}/{above.parent}") as folder:
                    os.rmdir(above.name, dir_fd=folder)


def digests(job: Job, layers: list[str]) -> list[dict[str, str]]:
    def of(item: Item) -> str:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            suppress(OSError),
            open(os.open(item.name, flags, dir_fd=item.parent), "rb", buffering=0) as file,
        ):
            return digest(file.read(min(item.stat().st_size, MAX_FILE_BYTES)) or b"")
        return ""

    with opened(job.root):
        return [{item.path: of(item) for item in files_in(job.root, layer)} for layer in layers]


def read(job: Job) -> dict[str, str]:
    """The user's own layer."""
    with opened(job.root):
        folder = job.root / layout.PROFILE
        return encode({item.path: (folder / item.path).read_bytes() for item in files_in(folder)})


def encode(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in sorted(files.items())}


def decode(files: Mapping[str, str]) -> dict[str, bytes]:
    return {name: base64.b64decode(data) for name, data in files.items()}
