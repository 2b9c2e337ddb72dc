"""Agents' files of JSON and of JSON lines, which may hold anything."""

import json
from pathlib import Path
from typing import Any

from aibox.guest.migration.draft import Draft, is_file

Json = dict[str, Any]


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


def combine_lines(draft: Draft, source: Path, name: str) -> bool:
    """Add the lines that a history lacks, in order of time."""
    ours = lines_of(draft.edit(name))
    known = set(ours)
    if added := [line for line in lines_of(source) if line not in known]:
        draft.write(name, sorted(added + ours, key=_time_of))
    return bool(added)


def _time_of(line: bytes) -> float:
    record = parse_line(line)
    time = record.get("timestamp", record.get("ts"))
    return time if isinstance(time, int | float) else 0
