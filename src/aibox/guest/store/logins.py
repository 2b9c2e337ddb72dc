"""Whether a store is logged in. A refresh token works once, so an older copy must not replace a login."""

import json
import re
from pathlib import Path

from aibox.core.files import open_beneath

ACCOUNT = "account.json"  # says who is logged in. It is a login only if it holds a key
_PART = re.compile(r"shared/(.+)-login")


def agent_of(part: str) -> str | None:
    """The agent whose login a part of the store is."""
    return match[1] if (match := _PART.fullmatch(part)) else None


def logged_in(folder: Path) -> bool:
    if folder.is_symlink() or not folder.is_dir():
        return False
    return any(_is_login(folder, file.name) for file in folder.glob("*.json"))


def _is_login(folder: Path, name: str) -> bool:
    try:
        with open_beneath(folder, name) as file:
            content = json.loads(file.read(1 << 20))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and bool(content.get("primaryApiKey") if name == ACCOUNT else content)
