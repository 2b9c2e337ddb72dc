"""Where package managers download from: URLs by the name of their preset.

`configured` reads settings, on the host or in an image. `main` prints all that an image knows, as JSON.
"""

import json
import os
import re
import site
import subprocess
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

from aibox.core import inside

_URL = re.compile(r"https?://(?:\[[\w:]+\]|[^\s'\",|\]])+")


@dataclass(frozen=True)
class Sources:
    variables: str  # a pattern for their names
    files: tuple[str, ...] = ()
    read: Callable[[str], list[str]] = str.split  # from a file's text to the values that hold URLs

    def paths(self) -> list[Path]:
        return [Path(os.path.expanduser(os.path.expandvars(name))) for name in self.files]


def _lines(setting: str) -> Callable[[str], list[str]]:
    return lambda text: re.findall(setting, text, re.MULTILINE)


def _cargo(text: str) -> list[str]:
    config = tomllib.loads(text)
    places = (("registries", "index"), ("source", "registry"))
    return [str(table.get(key)) for kind, key in places for table in config.get(kind, {}).values()]


def _maven(text: str) -> list[str]:
    root = ElementTree.fromstring(text)
    return [
        element.findtext("{*}url", "")
        for kind in ("mirror", "repository", "pluginRepository")
        for element in root.iterfind(f".//{{*}}{kind}")
        if element.findtext("{*}blocked", "").strip() != "true"
    ]


_SOURCES = {
    # dotfiles/packages.py reads the user's own files of these two.
    "npm": Sources(r"npm_config_(@.+:)?registry"),
    "pypi": Sources(
        r"(pip|uv)_(extra_)?index_url|uv_(default_)?index",
        ("/etc/pip.conf",),
        _lines(r"^(?:extra[-_])?index[-_]url[ \t]*[=:](.*(?:\n[ \t]+\S.*)*)"),
    ),
    "go": Sources(
        r"GOPROXY|GOSUMDB",
        ("$GOENV", "~/.config/go/env", "~/Library/Application Support/go/env"),
        _lines(r"^(?:GOPROXY|GOSUMDB)=(.*)"),
    ),
    "cargo": Sources(
        r"CARGO_REGISTRIES_.+_INDEX",
        ("$CARGO_HOME/config.toml", "~/.cargo/config.toml", "~/.cargo/config"),
        _cargo,
    ),
    "rubygems": Sources(
        r"BUNDLE_MIRROR__.+",
        ("/etc/gemrc", "~/.gemrc", "~/.config/gem/gemrc", "~/.bundle/config"),
        _lines(r"^(?::?sources:|BUNDLE_MIRROR__\S+: |[^#\n]*--source[ =])(.*(?:\n[ \t]*- .*)*)"),
    ),
    "maven": Sources(r"MVNW_REPOURL", ("/etc/maven/settings.xml", "~/.m2/settings.xml"), _maven),
}


VARIABLES = "|".join(["GOENV", "CARGO_HOME", *(sources.variables for sources in _SOURCES.values())])


def settings_files() -> list[str]:
    """With VARIABLES, all that `configured` depends on."""
    return [str(file) for sources in _SOURCES.values() for file in sources.paths() if file.is_absolute()]


def configured(
    env: Mapping[str, str], skip: Callable[[Path], object] = lambda _: False
) -> dict[str, list[str]]:
    """What variables and settings files name. A file that `skip` holds for is not read."""
    found = {}
    for preset, sources in _SOURCES.items():
        values = [
            value for name, value in env.items() if re.fullmatch(sources.variables, name, re.IGNORECASE)
        ]
        for file in sources.paths():
            if file.is_absolute() and os.path.exists(file) and not skip(file):
                # A file that its own tool cannot read names no registry.
                with suppress(OSError, ValueError, AttributeError, ElementTree.ParseError):
                    values += sources.read(file.read_text("utf-8-sig", "replace"))
        found[preset] = _URL.findall(" ".join(values))
    return found


def main(_: list[str]) -> int:
    npm = _said("npm", "config", "list", "--long")
    pip = _said("python3", "-m", "pip", "config", "list")
    found = configured(os.environ) | {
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
    for folder in ("/usr/lib/python3/dist-packages", f"{inside.SYSTEM}/share"):
        site.addsitedir(folder)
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
