"""The registries that the user's own npm and pip are set to."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# For each preset: its variables, its files, and a setting in them, with the lines that continue it.
_SOURCES = {
    "npm": (r"npm_config_(@.+:)?registry", ["~/.npmrc"], r"^[ \t]*(?:@\S+:)?registry[ \t]*=(.*)"),
    "pypi": (
        r"(pip|uv)_(extra_)?index_url|uv_(default_)?index",
        [
            "/etc/pip.conf",
            "~/.pip/pip.conf",
            "~/.config/pip/pip.conf",
            "~/Library/Application Support/pip/pip.conf",
        ],
        r"^(?:extra[-_])?index[-_]url[ \t]*[=:](.*(?:\n[ \t]+\S.*)*)",
    ),
}


def configured(env: Mapping[str, str]) -> dict[str, list[str]]:
    """Their URLs, by preset."""
    found = {}
    for preset, (variables, files, setting) in _SOURCES.items():
        values = [value for name, value in env.items() if re.fullmatch(variables, name, re.IGNORECASE)]
        for file in files:
            with suppress(OSError):
                text = Path(os.path.expanduser(file)).read_text("utf-8-sig", "replace")
                values += re.findall(setting, text, re.MULTILINE)
        found[preset] = re.findall(r"https?://[^\s'\"]+", " ".join(values))
    return found
