"""Import the settings of the bash aibox from `~/.aibox`, once. The old files are only read."""

import os
import re
from collections.abc import Callable, Container
from pathlib import Path

from aibox.config import change, load
from aibox.config.folders import Folders
from aibox.config.toml_reader import read_text
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.ui import Ui

_KEYS = ("node_version", "proxy_port", "backup_dir")
_VALUE = re.compile(r"""(["'])(?P<quoted>.*?)\1|(?P<bare>.*?)((^|\s+)#|$)""")

Copy = Callable[[Folders, Path, Path], list[str] | None]  # returns what it copied, or None to try again later


class _Unwritable(Exception):
    """Says why the settings cannot go into the config file."""


def import_once(folders: Folders, ui: Ui) -> None:
    """A copy never overrides, so it can be repeated if a kill comes before its marker is written."""
    files: list[tuple[str, Path, Copy]] = [
        ("config", folders.config_file, _copy_settings),
        ("Dockerfile.extra", folders.guarded / "Dockerfile.extra", _copy_file),
    ]
    imported = []
    for name, target, copy in files:
        source = folders.legacy / name
        marker = folders.state.parent / ".imported" / name  # all namespaces share the config
        if not os.path.isfile(source) or os.path.exists(marker):
            continue
        try:
            with folders.lock("config"):
                if (names := copy(folders, source, target)) is not None:
                    write_whole(marker, b"")
        except (_Unwritable, OSError) as error:
            ui.warn(
                f"{source} no longer applies, and cannot be imported: {error}. "
                "Add what you need of it to today's config, then move it away."
            )
            continue
        if names:
            imported.append(f"{', '.join(names)} to {target}")
    if imported:
        ui.say(f"Copied {', and '.join(imported)}. The files in {folders.legacy} no longer apply.")


def _copy_settings(folders: Folders, source: Path, target: Path) -> list[str] | None:
    import tomli_w

    if target.exists() and not target.is_file():  # such as /dev/null, or a pipe that reading would empty
        raise _Unwritable(f"{target} is not a regular file")
    try:
        text = read_text(target)
        current, _ = load.parse(text, target)
    except AiboxError:
        return None  # the command reports it, unless it is one that mends it
    values = _old_settings(source, but=current)
    # Another file may be a project's, or be meant for one run.
    if target != folders.guarded / "config.toml":
        if values:
            raise _Unwritable(f"AIBOX_CONFIG names {target}, which lacks {', '.join(values)}")
        return None
    if values:
        if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o200):
            raise _Unwritable(f"the config file is read-only, and lacks {', '.join(values)}")
        # At the top, a key is in no table, and comes between no comment and its subject.
        top = schema[0] if (schema := re.match("#:schema .*\n", text)) else ""
        change.save(folders, top + tomli_w.dumps(values) + text.removeprefix(top))
    return list(values)


def _copy_file(folders: Folders, source: Path, target: Path) -> list[str]:
    if os.path.lexists(target):
        return []
    write_whole(target, source.read_bytes(), source.stat().st_mode & 0o666 | 0o600)
    return [source.name]


def _old_settings(path: Path, *, but: Container[str]) -> dict[str, object]:
    """Its lines are shell variables. A wrong value stops the command, since a default could misplace data."""
    values: dict[str, object] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        key, _, rest = (part.strip() for part in line.partition("="))
        found = _VALUE.match(rest)
        if key in _KEYS and key not in but and found and (value := found["quoted"] or found["bare"]):
            values |= load.validate({key: value}, f"{path}, line {number}", "Mend or delete that line.")
    return values
