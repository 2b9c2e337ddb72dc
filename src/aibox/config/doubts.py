"""Settings that are valid, and probably do not do what was meant. Most would leave a sandbox wider open."""

import os.path
from collections.abc import Iterator
from pathlib import Path

from aibox.config.load import Config, Values
from aibox.config.model import Settings
from aibox.config.patterns import matcher
from aibox.core.text import did_you_mean
from aibox.host.folder_names import resolved

_NARROWING = ("net", "deny_hosts", "inject_keys", "logins")


def about_project(config: Config, project: str) -> Iterator[str]:
    folders = {name: resolved(name) for name in config.tables}
    # With a table of its own, a project is as the user wants it.
    for name, folder in () if project in folders.values() else folders.items():
        if Path(folder) in Path(project).parents:
            if missed := _missed(config, config.tables[name], Path(project).relative_to(folder)):
                yield (
                    f"this folder is a project of its own, and does not get the {' and '.join(missed)} of "
                    f"{name}. To work in that one: aibox -C {name}"
                )
        elif _may_mean(folder, project):
            yield f'[projects."{name}"] does not apply here: a table names one folder, exactly.'
    for pattern in config.settings.hide:
        if pattern.startswith((f"{project}/", f"{Path.home()}/")):
            yield f"hide: {pattern} counts from the top of the project, so write only the part below that."
        elif ", " in pattern:
            yield f'hide: "{pattern}" is one pattern. Give each its own quotes.'
    for name in config.settings.env:
        if name in Settings.model_fields:
            yield f"{name} is set as a variable, since it stands in `env`. For the setting, move it up."


def about_file(config: Config) -> Iterator[str]:
    for name in config.tables:
        if not os.path.isdir(resolved(name)):
            yield f'[projects."{name}"] applies to nothing: there is no such folder.'


def _missed(config: Config, above: Values, below: Path) -> list[str]:
    """The restrictions of a table that a project below its folder is free of."""
    missed = [key for key in _NARROWING if key in above and key not in config.origins]
    if matcher(above.get("hide", ()))(str(below), True):
        missed.append("hide")
    if any(below.is_relative_to(path) for path in above.get("read_only", ())):
        missed.append("read_only")
    return [f"`{key}`" for key in missed]


def _may_mean(folder: str, project: str) -> bool:
    """A typo, a pattern, or the project's name before it was moved."""
    if os.path.isdir(folder):
        return False
    return Path(project).match(folder) or bool(did_you_mean(Path(project).name, [Path(folder).name.lower()]))
