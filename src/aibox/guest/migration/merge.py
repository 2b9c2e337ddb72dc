"""Move files into a draft, and overwrite nothing."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aibox.guest.migration.draft import Draft, entries, is_file, is_folder, owner_of
from aibox.guest.store import layout, swap

Json = dict[str, Any]


def put(draft: Draft, source: Path, name: str) -> bool:
    """Move `source` to `name`, or beside it if something else is there. Returns whether the draft gained."""
    parent = draft.folder(name.rpartition("/")[0])
    target = draft.edit(name)
    if not os.path.lexists(target):
        swap.move(source, target)
        draft.hand_over(target, owner_of(parent))
        draft.touch(name)
        return True
    if is_folder(source) and is_folder(target):
        source.chmod(0o700)
        with _writable(target):
            gains = [put(draft, inner, f"{name}/{inner.name}") for inner in entries(source)]
        source.rmdir()
        return any(gains)
    digest = _digest(source)
    if digest == _digest(target):
        draft.report.identical += 1
        source.unlink()
        return False
    combine = next((how for pattern, how in _COMBINED.items() if re.fullmatch(pattern, name)), None)
    if combine and is_file(source) and is_file(target) and (grew := combine(draft, source, name)) is not None:
        source.unlink()
        return grew
    # Named for its content, so that a second run finds it there.
    short = os.fsdecode(os.fsencode(target.name)[:200])
    beside = f"{name.removesuffix(target.name)}{short}.aibox-{digest[:8]}"
    if gained := put(draft, source, beside):
        draft.report.both_kept.append((name, beside))
    return gained


def read_json(file: Path) -> Json | None:
    """None for whatever is not a plain file with an object in it."""
    try:
        content = json.loads(file.read_bytes()) if is_file(file) else None
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def parse_line(line: bytes) -> Json:
    try:
        return table(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_json(content: Json) -> list[bytes]:
    return [json.dumps(content, indent=2).encode(), b"\n"]


def lines_of(file: Path) -> list[bytes]:
    return [line + b"\n" for line in file.read_bytes().split(b"\n") if line] if is_file(file) else []


# Each of these makes one file of two, and says whether that changed it. None means that it cannot.


def _newest_wins(draft: Draft, source: Path, name: str) -> bool | None:
    """For `.claude.json`, where a file's time stands for that of its entries."""
    target = draft.edit(name)
    theirs, ours = read_json(source), read_json(target)
    if theirs is None or ours is None:
        return None
    times = source.stat().st_mtime_ns, target.stat().st_mtime_ns
    older, newer = (ours, theirs) if times[0] > times[1] else (theirs, ours)
    projects = dict(table(older.get("projects")))
    for path, entry in table(newer.get("projects")).items():
        projects[path] = table(projects.get(path)) | table(entry)
    merged = older | newer | {"projects": projects}
    if merged != ours:
        draft.write(name, as_json(merged), mtime_ns=max(times))
    return merged != ours


def _all_lines(draft: Draft, source: Path, name: str) -> bool | None:
    ours = lines_of(draft.edit(name))
    known = set(ours)
    if added := [line for line in lines_of(source) if line not in known]:
        draft.write(name, sorted(added + ours, key=_time_of))
    return bool(added)


def _all_servers(draft: Draft, source: Path, name: str) -> bool | None:
    theirs, ours = read_json(source), read_json(draft.edit(name))
    if theirs is None or ours is None:
        return None
    offered, known = table(theirs.get("mcpServers")), table(ours.get("mcpServers"))
    if added := offered.keys() - known.keys():
        draft.write(name, as_json(ours | {"mcpServers": offered | known}), mode=0o644)
    return bool(added) if all(known.get(key, it) == it for key, it in offered.items()) else None


_HOME = r"projects/[^/]+/home/"
_COMBINED: dict[str, Callable[[Draft, Path, str], bool | None]] = {
    _HOME + r"\.claude\.json": _newest_wins,
    _HOME + r"(\.claude/history|\.codex/history|\.codex/session_index)\.jsonl": _all_lines,
    layout.PROFILE + r"/mcp\.json": _all_servers,
}


def _time_of(line: bytes) -> float:
    record = parse_line(line)
    time = record.get("timestamp", record.get("ts"))
    return time if isinstance(time, int | float) else 0


def _digest(path: Path) -> str:
    if is_file(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    link = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
    return hashlib.blake2s(b"%o %s" % (stat.S_IFMT(path.lstat().st_mode), link)).hexdigest()


@contextmanager
def _writable(folder: Path) -> Iterator[None]:
    mode = folder.stat().st_mode
    folder.chmod(mode | stat.S_IRWXU)
    yield
    folder.chmod(mode)
