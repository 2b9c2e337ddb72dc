"""What this machine remembers about kits. No sandbox can reach these records."""

import hashlib
import json
import os
from pathlib import Path

from aibox.context import Context
from aibox.core.files import write_whole
from aibox.core.kit import Kit
from aibox.core.names import Project, Sandbox


def recall(context: Context, sandbox: Sandbox) -> list[str]:
    """The kits that `--kit` gave a sandbox. A new workspace or worktree starts with those of its project."""
    original = context.config.lineage.original or sandbox.project.path
    for whose in (sandbox, Sandbox(sandbox.project), Sandbox(Project(original))):
        if isinstance(references := _read(_record(context, whose)), list):
            return references
    return []


def remember(context: Context, sandbox: Sandbox, references: list[str]) -> None:
    record = _record(context, sandbox)
    # These note even that they have none, or they would get those that their project is given later.
    inherits = sandbox.workspace or context.config.lineage.original
    if (references or inherits or record.exists()) and _read(record) != references:
        write_whole(record, json.dumps(references).encode())


def forget(context: Context, sandbox: Sandbox) -> None:
    _record(context, sandbox).unlink(missing_ok=True)


def follow(context: Context, old: str, new: str) -> None:
    """A project that has moved keeps its kits, and so do its workspaces."""
    before, after = Project(old).hash6, Project(new).hash6
    for record in (context.folders.state / "kits").glob(f"{before}[.-]*"):
        if not (moved := record.with_name(after + record.name.removeprefix(before))).exists():
            write_whole(moved, record.read_bytes())


def approved(context: Context, kit: Kit) -> dict[str, str] | None:
    """The digest of each of a kit's files, as the user last agreed to them."""
    digests = _read(_approval(context, kit))
    return digests if isinstance(digests, dict) else None


def approve(context: Context, kit: Kit) -> None:
    write_whole(_approval(context, kit), json.dumps(kit.digests).encode())


def _record(context: Context, sandbox: Sandbox) -> Path:
    machine = context.runtime.machine
    return context.folders.state / "kits" / f"{sandbox.id}.{_digest(machine.address if machine else '')}"


def _approval(context: Context, kit: Kit) -> Path:
    return context.folders.state / "kits/approved" / _digest(kit.reference)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _read(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
