"""Find the files of a Claude folder that its settings run, and that its instructions import."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from aibox.agents.inside.claude import AGENT
from aibox.core.files import open_beneath
from aibox.core.walk import walk_only
from aibox.guest.migration.json_files import read_json

_LARGEST = 1 << 20
_FOLDER = r"""(?:(?:~|\$\{?HOME\}?|/root|/(?:home|Users)/[^/\s]+)"?/\.claude|\$\{?CLAUDE_CONFIG_DIR\}?)"?/"""
_IN_FOLDER = re.compile(_FOLDER)
# A name is one word, or runs up to a quote. What a command writes to, as a hook does to its log, is output.
_IN_COMMAND = re.compile(
    rf"""(?P<output>(?:>|\btee(?: -a)?)\s*["']?)?{_FOLDER}(?=(?P<quoted>[^"']*))(?P<word>[^\s"'`;|&<>()]+)"""
)
_IMPORT = re.compile(r"(?<![\w`])@((?:\\ |[^\s`)])+)")
# Every project reads the profile, so it gets no login and no record of a session, whoever names it.
_PRIVATE = (
    *(path.removeprefix(".claude/") for path in (*AGENT.history, *AGENT.transient)),
    *("tasks", "plans", "paste-cache", "backups"),
)
_PRIVATE_FILE = re.compile(r"\.claude\..*|\.credentials.*|.*\.(log|jsonl)")


def named_files(folder: Path, servers: Iterable[object]) -> list[str]:
    """Plain files, relative to `folder`. `servers` are its MCP servers, which it keeps elsewhere."""
    settings = read_json(folder / "settings.json") or {}
    settings.pop("permissions", None)  # these mostly name what is to be kept from the agent
    found = {
        name
        for text in _strings([settings, *servers])
        for match in _IN_COMMAND.finditer(text)
        for name in map(posixpath.normpath, match.group("word", "quoted"))
        if not match["output"] and _read(folder, name) is not None
    }
    pending = ["CLAUDE.md", *(rule.path for rule in walk_only(folder, "rules") if rule.name.endswith(".md"))]
    imported = set()
    while pending:
        for name in _imports(folder, pending.pop()):
            if name not in imported and _read(folder, name) is not None:
                imported.add(name)
                pending.append(name)
    return sorted(found | imported)


def _imports(folder: Path, name: str) -> Iterator[str]:
    """An import is relative to the file that has it, and may end a sentence."""
    for path in _IMPORT.findall(_read(folder, name) or ""):
        path = path.replace("\\ ", " ").partition("#")[0].rstrip(".,;:")
        start = _IN_FOLDER.match(path)
        yield posixpath.normpath(
            path[start.end() :] if start else posixpath.join(posixpath.dirname(name), path)
        )


def _read(folder: Path, name: str) -> str | None:
    """The start of a file that may be shared. None if it is private, outside the folder, or behind a link."""
    if name.partition("/")[0] in _PRIVATE or _PRIVATE_FILE.fullmatch(posixpath.basename(name)):
        return None
    try:
        with open_beneath(folder, name) as file:
            return file.read(_LARGEST).decode(errors="replace")
    except (OSError, ValueError):
        return None


def _strings(values: list[object]) -> Iterator[str]:
    while values:
        if isinstance(value := values.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
