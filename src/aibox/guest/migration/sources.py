"""v1's volumes and backup folders. Each is only read, and reaches the store as a tar stream."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

from aibox.core.errors import Refused
from aibox.core.names import hash6
from aibox.core.walk import walk
from aibox.guest.archive import faults
from aibox.guest.archive.packing import inline, pack
from aibox.guest.archive.unpacking import unpack
from aibox.guest.migration import claude_transcripts
from aibox.guest.migration.claude_folder import CREDENTIALS, STATE, SharedFolder
from aibox.guest.migration.draft import Draft, entries
from aibox.guest.migration.maps import Maps
from aibox.guest.migration.merge import put
from aibox.store import layout
from aibox.store.inside.job import Job

UNSORTED = "unsorted"  # in the store, for the rest of each source
_BESIDE = ".claude.beside.json"  # the `.claude.json` that lay beside the folder
_LENGTH = struct.Struct(">I")


def config_folder(folder: Path) -> Path | None:
    """The Claude config folder that a backup folder is, or holds."""
    inner = folder / ".claude"
    if inner.is_dir() and ((folder / STATE).is_file() or _is_config(inner)):
        return inner
    return folder if _is_config(folder) else None


def send_volume(job: Job) -> None:
    """A job whose root is a v1 volume."""
    send(job.root, job.output)


def send(folder: Path, stream: IO[bytes]) -> None:
    """Each chunk follows its length, so that several sources can share a stream."""
    config = config_folder(folder) or folder
    first = []
    if config != folder and (beside := folder / STATE).is_file():
        first = [inline(_BESIDE, beside.read_bytes(), beside.stat().st_mtime_ns)]
    for chunk in filter(None, chain(first, pack(walk(config)))):
        stream.write(_LENGTH.pack(len(chunk)))
        stream.write(chunk)


def merge(draft: Draft, names: list[str], stream: IO[bytes], maps: Maps) -> None:
    received = {name: draft.new.parent / f"source-{number}" for number, name in enumerate(names)}
    for folder in received.values():
        unpack(_chunks(stream), folder)
    # The newest goes first, so that its files get the proper names, and its login is the one taken.
    for name, folder in sorted(received.items(), key=lambda pair: -_last_used(pair[1])):
        states = [folder / STATE, folder / _BESIDE]
        SharedFolder(draft, folder, states, _with_earlier_moves(draft, folder, maps)).take_apart()
        label = re.sub(r"[^\w.-]", "-", os.path.basename(name))[:60]
        rest = f"{UNSORTED}/{label}-{hash6(name)}"
        for entry in entries(folder):
            if put(draft, entry, f"{rest}/{entry.name}"):
                draft.report.left.append(f"{rest}/{entry.name}")


def _with_earlier_moves(draft: Draft, source: Path, maps: Maps) -> Maps:
    """Sources are read at every run, so a conversation that an earlier `--map` moved must not come back."""
    homes = (draft.peek(f"{layout.home(project)}/.claude") for project in draft.projects())
    held = {place for home in homes for place in _conversations(home)}
    now = dict(held)
    moves = {
        path: now[name]
        for name, path in _conversations(source)
        if name in now and maps.apply(path) == path and (name, path) not in held
    }
    for move in moves.items():
        with suppress(Refused):  # it collides with a map that was given
            maps = Maps.of([list(pair) for pair in (*maps.pairs, move)])
    return maps


def _conversations(config: Path) -> Iterator[tuple[str, str]]:
    """The file name of each, and the path that it was held in."""
    for folder in entries(config / "projects"):
        for entry, path in claude_transcripts.paths_in(folder, ()).items():
            if claude_transcripts.is_conversation(entry):
                yield entry.name, path


def _is_config(folder: Path) -> bool:
    signs = (STATE, CREDENTIALS, "history.jsonl", "projects/*/*.jsonl")
    return any(next(folder.glob(sign), None) for sign in signs)


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    while len(length := stream.read(_LENGTH.size)) == _LENGTH.size:
        yield stream.read(*_LENGTH.unpack(length))
    raise faults.Cut


def _last_used(folder: Path) -> int:
    return max((entry.lstat().st_mtime_ns for entry in entries(folder) if entry.suffix == ".json"), default=0)
