"""Read and write an agent's own files, from inside its sandbox. One that cannot be read is left as it is."""

import json
import sys
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from aibox.core.files import write_whole

Json = dict[str, Any]
Parser = Callable[[str], Any]

_REWRITE_TIMEOUT_S = 1
_MEND = "Mend it in `aibox shell`."


class Unreadable(ValueError):
    """Says what is wrong with a file, and where."""


def parse(data: bytes, parser: Parser = json.loads) -> Json:
    try:
        text = data.decode("utf-8-sig")
        value = parser(text) if text.strip() else {}
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"it is not saved as UTF-8 (at line {line})") from error
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")
        raise Unreadable(f"{cause} (at line {error.lineno}, column {error.colno})") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(error) from error
    if not isinstance(value, dict):
        raise Unreadable("it should hold one object, in { } (at line 1)")
    return value


def load(path: Path, parser: Parser = json.loads) -> Json:
    """The table in a file, which is empty if there is no file."""
    try:
        return parse(path.read_bytes(), parser)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Unreadable(error.strerror) from error


def read(path: Path, parser: Parser = json.loads) -> Json | None:
    """Likewise, or None if it cannot be read."""
    with suppress(Unreadable):
        return load(path, parser)
    return None


def read_or_warn(path: Path, parser: Parser = json.loads, hint: str = _MEND) -> Json | None:
    try:
        return load(path, parser)
    except Unreadable as error:
        warn(path, error, hint)
        return None


def warn(path: Path, error: Exception, hint: str = _MEND) -> None:
    print(f"warning: cannot read {path}: {error}\nIt is left as it is. {hint}", file=sys.stderr)


def has_login(path: Path) -> bool:
    """An agent in any sandbox may be rewriting the file, so this waits for it to be whole."""
    deadline = time.monotonic() + _REWRITE_TIMEOUT_S
    while True:
        try:
            return bool(parse_login(path.read_bytes()))
        except FileNotFoundError:
            return False
        except (OSError, Unreadable) as error:
            if time.monotonic() > deadline:
                warn(path, error, "If the agent cannot read it either, log in again.")
                return True
        time.sleep(0.02)


def parse_login(data: bytes) -> Json:
    """As strictly as the agents do."""
    if not data or data.startswith(BOM_UTF8):
        raise Unreadable("it starts with a byte order mark (at line 1)" if data else "it is empty")
    return parse(data)


def write(path: Path, value: Json) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_text(path: Path) -> str:
    """With its own line ends, and no byte order mark."""
    return path.read_bytes().decode("utf-8-sig") if path.exists() else ""


def write_text(path: Path, text: str) -> None:
    # Through a link, not over it: people keep their settings in dotfile repositories.
    write_whole(path.resolve(), text.encode(errors="backslashreplace"), 0o600)


def line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def table(parent: Json, key: str) -> Json:
    """The table under a key, made if need be."""
    if parent.get(key) is None:
        parent[key] = {}
    if not isinstance(child := parent[key], dict):
        raise Unreadable(f'"{key}" should be an object, in {{ }}')
    return child
