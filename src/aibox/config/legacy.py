"""Import the settings of the bash aibox from `~/.aibox`, once. The old files are only read."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from aibox.config import load
from aibox.config.folders import Folders
from aibox.config.model import Settings
from aibox.config.toml_reader import read_text
from aibox.core.errors import AiboxError
from aibox.core.files import write_whole
from aibox.core.ui import Ui

_KEYS = ("node_version", "proxy_port", "backup_dir")

Copy = Callable[[Folders, Path, Path], list[str]]  # from a source to a target; returns what it copied


def import_once(folders: Folders, ui: Ui) -> None:
    """A copy never overrides, so it can be repeated if a kill comes before its marker is written."""
    files: list[tuple[str, Path, Copy]] = [
        ("config", folders.config_file, _copy_settings),
        ("Dockerfile.extra", folders.guarded / "Dockerfile.extra", _copy_file),
    ]
    imported = []
    for name, target, copy in files:
        source = folders.legacy / name
        # All namespaces share the config, and so the marker.
        marker = folders.state.parent / ".imported" / hashlib.sha256(bytes(target)).hexdigest()[:32]
        if not os.path.isfile(source) or os.path.exists(marker):
            continue
        try:
            with folders.lock("config"):
                if names := copy(folders, source, target):
                    imported.append(f"{', '.join(names)} to {target}")
                write_whole(marker, b"")
        except (AiboxError, OSError) as error:
            reason = error.message if isinstance(error, AiboxError) else error.strerror
            ui.warn(
                f"{source} no longer applies, and cannot be imported: {reason}. "
                "Add what you need of it to today's config, then move it away."
            )
    if imported:
        ui.say(f"Copied {', and '.join(imported)}. The files in {folders.legacy} no longer apply.")


def _copy_settings(folders: Folders, source: Path, target: Path) -> list[str]:
    import tomli_w

    from aibox.config import change  # slow to import, and most commands never get here

    if target.exists() and not target.is_file():  # such as /dev/null, or a pipe that reading would empty
        raise AiboxError(f"{target} is not a regular file")
    text = read_text(target)
    current, _ = load.parse(text, target)
    values = {key: value for key, value in _shell_variables(source).items() if key not in current}
    if not values:
        return []
    settings = Settings.model_validate(load.validate(values, "a value is wrong", ""))
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o200):
        raise AiboxError(f"the config file is read-only, and lacks {', '.join(values)}")
    # At the top, a key is in no table, and comes between no comment and its subject.
    change.save(folders, tomli_w.dumps({key: getattr(settings, key) for key in values}) + text)
    return list(values)


def _copy_file(folders: Folders, source: Path, target: Path) -> list[str]:
    if os.path.lexists(target):
        return []
    write_whole(target, source.read_bytes(), source.stat().st_mode & 0o666 | 0o600)
    return [source.name]


def _shell_variables(path: Path) -> dict[str, str]:
    values = {}
    for line in read_text(path).split("\n"):
        key, _, value = (part.strip() for part in line.partition("="))
        if key in _KEYS and (value := value.partition(" #")[0].strip(" \t\"'")):
            values[key] = value
    return values
