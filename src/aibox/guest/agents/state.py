"""Read and write an agent's own files, from inside its sandbox."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aibox.guest.files import write_whole

Json = dict[str, Any]


def read(path: Path, parse: Callable[[str], Any] = json.loads) -> Json | None:
    """The table in a file: empty if there is no file, and None if it is damaged."""
    try:
        value = parse(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (ValueError, IsADirectoryError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def read_or_set_aside(path: Path, parse: Callable[[str], Any] = json.loads) -> Json:
    """A file that a crash damaged would keep the agent from starting, so it is moved out of the way."""
    if (value := read(path, parse)) is not None:
        return value
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}")
    path.rename(aside)
    print(f"aibox: {path} was damaged, and is set aside as {aside.name}", file=sys.stderr)
    return {}


def write(path: Path, value: Json) -> None:
    # Through a link, not over it: people keep their settings in dotfile repositories.
    write_whole(path.resolve(), json.dumps(value, indent=2).encode() + b"\n", 0o600)


def table(parent: Json, key: str) -> Json:
    """The table under a key, made if need be."""
    if not isinstance(parent.get(key), dict):
        parent[key] = {}
    child: Json = parent[key]
    return child
