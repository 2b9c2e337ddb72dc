"""Change the volume that holds Docker's toolboxes. usage: VOLUME, with a JSON request on stdin

    pythons/ID           an interpreter with the libraries
    versions/ID          bin/, etc/ and lib/ of one aibox, and a link to its interpreter
    current/NAMESPACE    a link to the version that new programs start with

A folder gets its name once it is whole, and never changes. The interpreter's image has no aibox, and is given
this file's text: import nothing of aibox.
"""

import compileall
import fcntl
import json
import os
import shutil
import sys
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# An aibox that has just looked up a version may be about to start a container with it.
GRACE_S = 3600


def install(volume: Path, namespace: str, python: str, version: str, files: dict[str, str]) -> None:
    """Add a version, whose `files` are in base64, and make it the namespace's."""
    if not (volume / "pythons" / python).exists():
        with _staged(volume / "pythons" / python) as part:
            shutil.copytree(sys.prefix, part, symlinks=True)
    folder = volume / "versions" / version
    if not folder.exists():
        with _staged(folder) as part:
            for place, encoded in files.items():
                (part / place).parent.mkdir(parents=True, exist_ok=True)
                (part / place).write_bytes(data := b64decode(encoded))
                (part / place).chmod(0o755 if data.startswith(b"#!") else 0o644)
            (part / "python").symlink_to(f"../../pythons/{python}")
            compileall.compile_dir(part / "lib", ddir=folder / "lib", quiet=2)  # it is mounted read-only
    link = volume / "current" / namespace
    _note_use(link)
    with _staged(link) as part:
        part.symlink_to(f"../versions/{version}")


def clear(volume: Path, namespaces: list[str], running_since: float | None) -> None:
    """Delete what no program can be using. `running_since` is when the oldest running container started."""
    recently = time.time() - GRACE_S
    for link in volume.glob("current/*"):
        if link.name not in namespaces and link.lstat().st_mtime < recently:
            link.unlink()
    current = {link.resolve() for link in volume.glob("current/*")}
    for folder in set(volume.glob("versions/*")) - current:
        if folder.stat().st_mtime < min(recently, running_since or recently):
            _discard(folder)
    used = {link.resolve() for link in volume.glob("versions/*/python")}
    for folder in set(volume.glob("pythons/*")) - used:
        _discard(folder)


def _note_use(link: Path) -> None:
    """A version's modification time is the last moment at which a program could start with it."""
    if link.exists():
        os.utime(link)


@contextmanager
def _staged(place: Path) -> Iterator[Path]:
    part = _empty_stage(place.parents[1]) / place.name
    yield part
    if not part.is_symlink():
        os.sync()  # after a power cut, a folder of empty files would pass for whole
    place.parent.mkdir(exist_ok=True)
    part.replace(place)


def _discard(folder: Path) -> None:
    stage = _empty_stage(folder.parents[1])
    folder.rename(stage / folder.name)
    shutil.rmtree(stage)


def _empty_stage(volume: Path) -> Path:
    shutil.rmtree(volume / "stage", ignore_errors=True)
    (volume / "stage").mkdir()
    return volume / "stage"


if __name__ == "__main__":
    request = json.load(sys.stdin)  # fails on one that was cut short
    fcntl.flock(os.open(sys.argv[1], os.O_RDONLY), fcntl.LOCK_EX)
    action = install if request.pop("action") == "install" else clear
    action(Path(sys.argv[1]), **request)
