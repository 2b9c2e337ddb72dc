"""Print where this image's package managers download from, as JSON: URLs by the name of their preset."""

import json
import re
import subprocess
import sys
from importlib import import_module

_URL = re.compile(r"https?://[^\s'\"]+")


def main(_: list[str]) -> int:
    npm = _said("npm", "config", "list", "--long")
    pip = _said(sys.executable, "-m", "pip", "config", "list")
    found = {
        "npm": _urls(npm, r"(@\S+:)?registry ="),
        "pypi": _urls(pip, r"\S+index-url=") + ([] if re.search(r"\.index-url=", pip) else _pips_own()),
        "apt": _urls(_said("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)"), ""),
    }
    print(json.dumps(found))
    return 0


def _urls(text: str, start: str) -> list[str]:
    lines = (line.replace("\\n", " ") for line in text.splitlines() if re.match(start, line))
    return sorted({url for line in lines for url in _URL.findall(line)})


def _pips_own() -> list[str]:
    """The index that pip uses unless told otherwise, and the second host that holds its files."""
    sys.path.append("/usr/lib/python3/dist-packages")
    try:
        index = import_module("pip._internal.models.index").PyPI
    except (ImportError, AttributeError):
        return []
    return [index.simple_url, f"https://{index.file_storage_domain}"]


def _said(*argv: str) -> str:
    try:
        return subprocess.run(argv, capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return ""
