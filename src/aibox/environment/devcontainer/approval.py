"""What the user last agreed to of a project's dev container.

A change to one of its files takes a new approval. A folder that its build copies whole, as with `COPY . .`,
changes with every edit. So that is kept as it was approved, and later builds get the kept one.
"""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from tarfile import TarError
from typing import TYPE_CHECKING

from aibox.config.folders import Folders, record_file
from aibox.core.files import write_whole
from aibox.environment.devcontainer.snapshot import Entry, packed, unpacked

if TYPE_CHECKING:
    from aibox.environment.devcontainer.definition import Definition


def restore(folders: Folders, found: Definition) -> bool:
    """Whether it is approved as it is. If so, it gets its folders as they were then."""
    if _digests(folders, found) != found.snapshot.digests or (kept := _kept(folders, found)) is None:
        return False
    found.in_folders = kept
    return True


def changes(folders: Folders, found: Definition) -> list[str]:
    """The paths that differ from what was approved, if anything was."""
    if not (before := _digests(folders, found)):
        return []
    before = {path: entry.digest for path, entry in (_kept(folders, found) or {}).items()} | before
    now = {path: entry.digest for path, entry in found.in_folders.items()} | found.snapshot.digests
    changed = sorted({path for path, _ in before.items() ^ now.items()})
    return sorted(changed, key=lambda path: path not in found.snapshot.entries)  # its own files first


def save(folders: Folders, found: Definition) -> None:
    if found.folders:
        write_whole(archive(folders, found), packed(found.in_folders), 0o600)
    else:
        archive(folders, found).unlink(missing_ok=True)
    write_whole(_file(folders, found), json.dumps(found.snapshot.digests).encode())


def archive(folders: Folders, found: Definition) -> Path:
    return folders.cache / "devcontainers" / f"{_file(folders, found).name}.tar"


def _file(folders: Folders, found: Definition) -> Path:
    return record_file(folders, "devcontainers", found.snapshot.project)


def _digests(folders: Folders, found: Definition) -> dict[str, str] | None:
    with suppress(OSError, ValueError):
        return dict(json.loads(_file(folders, found).read_bytes()))
    return None


def _kept(folders: Folders, found: Definition) -> dict[str, Entry] | None:
    with suppress(OSError, TarError):
        return (
            found.snapshot.unhidden(unpacked(archive(folders, found).read_bytes())) if found.folders else {}
        )
    return None
