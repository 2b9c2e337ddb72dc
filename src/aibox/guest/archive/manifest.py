"""The two members that make a tar an aibox backup: the manifest comes first, and the checksums last."""

import json
from dataclasses import asdict, dataclass

from aibox.guest.archive import faults
from aibox.store import layout

FORMAT = 1
MANIFEST = ".aibox-manifest.json"
CHECKSUMS = ".aibox-checksums.json"
LARGEST = 16 << 20


@dataclass(frozen=True)
class Listed:
    """A project in a backup."""

    path: str
    folder: str
    disk_bytes: int


@dataclass(frozen=True)
class Manifest:
    layout: int | None  # None for a store whose marker was damaged
    version: str  # of aibox
    created: str
    files: int
    disk_bytes: int  # on disk, when the backup began
    projects: list[Listed]

    def encode(self) -> bytes:
        return _encode({"format": FORMAT, **asdict(self)})

    @classmethod
    def decode(cls, data: bytes) -> "Manifest":
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                raise faults.too_new(f"archive format {fields['format']}")
            if (fields["layout"] or 0) > layout.VERSION:
                raise faults.too_new(f"layout {fields['layout']}")
            projects = [
                Listed(str(it["path"]), str(it["folder"]), int(it["disk_bytes"])) for it in fields["projects"]
            ]
            texts = str(fields["version"]), str(fields["created"])
            return cls(fields["layout"], *texts, int(fields["files"]), int(fields["disk_bytes"]), projects)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise faults.damaged("its manifest cannot be read") from None


def encode_checksums(checksums: dict[str, str]) -> bytes:
    return _encode({"sha256": checksums})


def verify(found: dict[str, str], data: bytes | None, manifest: Manifest | None) -> None:
    """Compare the checksums of what was read with those that the archive gives."""
    try:
        promised = dict(json.loads(data or b"")["sha256"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise faults.damaged("its checksums are missing") from None
    names = {project.folder: project.path for project in manifest.projects} if manifest else {}
    for part in sorted({*found, *promised} - {CHECKSUMS}, key=str):
        if found.get(part) != promised.get(part):
            raise faults.damaged(f"the checksum of {names.get(part, part)} does not match")


def _encode(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"
