"""Change the config file, and keep the user's comments and layout."""

from typing import Any

from aibox.config import load
from aibox.config.folders import Folders
from aibox.config.toml_reader import read_text
from aibox.core.errors import AiboxError, UsageError
from aibox.core.files import write_whole
from aibox.host.paths import resolved


def set_value(folders: Folders, key: str, value: Any, project: str | None) -> Any:
    """Set a key, such as `memory` or `env.DEBUG`, at the top or for one project.

    None removes it, even if the key is not valid. Returns the old value, or None.
    """
    *tables, name = key.split(".", 1 if key.startswith("prices.") else -1)  # models' names have dots
    if value is not None:
        nested = {name: value}
        for table in reversed(tables):
            nested = {table: nested}
        if project and (shared := load.FOR_ALL_PROJECTS.get(key.partition(".")[0])):
            raise UsageError(f"all projects share {shared}", "Leave out --project.")
        load.validate(nested, "cannot set that", "`aibox config keys` explains the settings.", UsageError)

    import tomlkit  # slow, and every cold launch imports this module

    with folders.lock("config"):
        text = read_text(folders.config_file)
        try:
            document = tomlkit.parse(text)
        except ValueError:
            load.parse(text, folders.config_file)  # says what is wrong with it
            raise
        if project:
            spellings = (name for name in document.get("projects", {}) if resolved(name) == project)
            tables = ["projects", next(spellings, project), *tables]
        place: Any = document
        for table in tables:
            if table not in place:
                if value is None:
                    return None
                place[table] = tomlkit.table(is_super_table=table == "projects")
            place = place[table]
        old = place.unwrap().get(name)
        if value is not None:
            place[name] = value
        elif old is None:
            return None
        else:
            del place[name]
        try:
            save(folders, tomlkit.dumps(document))
        except AiboxError:
            load.parse(text, folders.config_file)  # if the fault was there before, this has its real line
            raise
    return old


def follow(folders: Folders, old: str, new: str) -> bool:
    """Give the table of a project that has moved its new path. False if that has a table already."""
    import tomlkit

    with folders.lock("config"):
        document = tomlkit.parse(read_text(folders.config_file))
        tables = document.get("projects", {})
        names = {resolved(name): name for name in tables}
        if old in names and new not in names:
            tables[new] = tables.pop(names[old])
            save(folders, tomlkit.dumps(document))
        return not (old in names and new in names)


def save(folders: Folders, text: str) -> None:
    """Replace the file, if the text is a good config. A link to a dotfiles repository stays a link."""
    load.parse(text, folders.config_file)
    path = folders.config_file.resolve()
    write_whole(path, text.encode(), path.stat().st_mode & 0o777 if path.exists() else 0o600)
