"""Settings that are valid, and probably do not do what was meant. Most would leave a sandbox wider open."""

import os.path
from collections.abc import Iterator
from pathlib import Path

from aibox.config.layers import WHOLE_PROJECT
from aibox.config.load import Config
from aibox.config.model import DEFAULTS
from aibox.core import host_rules
from aibox.core.text import did_you_mean
from aibox.host.paths import resolved


def about_project(config: Config, project: str) -> Iterator[str]:
    folders = {name: resolved(name) for name in config.tables}
    # With a table of its own, a project is as the user wants it.
    for name, folder in () if project in folders.values() else folders.items():
        if _may_mean(folder, project):
            yield f'[projects."{name}"] does not apply here: a table names one folder, exactly.'
    for key, whole in WHOLE_PROJECT.items():
        is_written = any(whole in table.get(key, ()) for table in config.tables.values())
        if whole in config.saved.get(key, ()) and "[projects" in config.origins[key] and not is_written:
            yield (
                f"`{key}` covers this whole folder, from {config.origins[key]}. "
                f"To open it: aibox config set --project {key} '[]'"
            )
    for pattern in config.settings.hide:
        if pattern.startswith((f"{project}/", f"{Path.home()}/")):
            yield f"hide: {pattern} counts from the top of the project, so write only the part below that."
        elif ", " in pattern:
            yield f'hide: "{pattern}" is one pattern. Give each its own quotes.'
    for host in (*config.settings.allow_hosts, *config.settings.deny_hosts):
        if (
            host_rules.is_bare(host)
            and host not in host_rules.PRESETS
            and (nearest := host_rules.nearest_preset(host))
        ):
            yield f"{host} is no preset, and so counts as the name of a host. {nearest}".strip()
    for name in config.settings.env:
        if name in DEFAULTS:
            yield f"{name} is set as a variable, since it stands in `env`. For the setting, move it up."


def about_file(config: Config) -> Iterator[str]:
    for name in config.tables:
        if not os.path.isdir(resolved(name)):
            yield f'[projects."{name}"] applies to nothing: there is no such folder.'


def _may_mean(folder: str, project: str) -> bool:
    """A typo, a pattern, or the project's name before it was moved."""
    if os.path.isdir(folder):
        return False
    return Path(project).match(folder) or bool(did_you_mean(Path(project).name, [Path(folder).name.lower()]))
