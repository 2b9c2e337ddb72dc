"""Bring the profile's defaults into a home. What the project has changed for itself wins."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aibox.core.files import write_whole
from aibox.guest.agents.state import Json


def merge(own: Json, before: Json, now: Json) -> Json:
    """Follow the change of the defaults from `before` to `now`, wherever `own` still has the old default."""
    merged = dict(own)
    for key in [*now, *(before.keys() - now.keys())]:
        mine, old, new = own.get(key), before.get(key), now.get(key)
        if mine == old or (mine is None and new != old):
            merged[key] = new
        elif isinstance(mine, dict) and isinstance(new or {}, dict):
            merged[key] = merge(mine, old if isinstance(old, dict) else {}, new or {})
        elif mine is None:
            merged[key] = new
        if merged.get(key) is None:
            merged.pop(key, None)
    return merged


def copy_files(profile: Path, names: Iterable[str], target: Path, before: Json) -> Json:
    """The same for files and folders. `before` and the result map each file of the profile to its digest."""
    found = (path for name in names for path in [profile / name, *(profile / name).rglob("*")])
    now = {str(path.relative_to(profile)): _digest(path) for path in found if path.is_file()}
    for name in before.keys() | now.keys():
        mine = _digest(target / name)
        if mine == now.get(name) or mine not in (None, before.get(name)):
            continue
        if name in now:
            source = profile / name
            write_whole(target / name, source.read_bytes(), source.stat().st_mode & 0o777 | 0o600)
        else:
            (target / name).unlink()
    return now


def _digest(path: Path) -> Any:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
