"""Read the settings. Later layers win: old config, config, inherited, project table, variables, options."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from aibox.config import lineage
from aibox.config.closed import Closure
from aibox.config.folders import Folders
from aibox.config.layers import Layers, Values
from aibox.config.lineage import Lineage
from aibox.config.model import Settings
from aibox.config.problems import explain, line_of
from aibox.config.projects import Projects
from aibox.config.typed_files import read_text, toml
from aibox.core.arguments import Options
from aibox.core.errors import AiboxError, UsageError
from aibox.core.names import Project, Sandbox
from aibox.core.plan import NETS, Net

_LEGACY_KEYS = ("node_version", "proxy_port", "backup_dir")
_MEND = "Mend it with `aibox config edit`."


@dataclass(frozen=True)
class Config:
    settings: Settings
    origins: Mapping[str, str]  # of each setting that is not at its default
    extra: str  # the text of Dockerfile.extra
    extra_file: Path | None
    inputs: tuple[str, ...]
    tables: Mapping[str, Values]  # those of all projects, by their names as written
    lineage: Lineage
    saved: Values  # the values without this shell's variables and this run's options
    usual_net: Net  # what this sandbox has if no `--net` was ever given for it
    closed: Closure | None  # the earlier `--net` that decides this run's network
    closing: Closure | None  # what this run asks for, and later ones are to keep


def load(folders: Folders, project: str, options: Options) -> Config:
    legacy = folders.legacy / "config"
    top, tables = parse(read_text(folders.config_file), folders.config_file)
    layers, projects, traced = Layers(), Projects(folders, tables), lineage.trace(folders, project)
    sandbox, variable = Sandbox(Project(project), options.workspace), os.environ.get("AIBOX_NET")

    layers.lay(str(legacy), _legacy(legacy))
    layers.lay(str(folders.config_file), top)
    projects.lay(layers, project, traced)
    if sandbox.workspace:
        projects.close(layers, Sandbox(sandbox.project))
    usual_net = layers.get("net")
    projects.close(layers, sandbox)
    saved, saved_net = dict(layers.values), layers.get("net")

    for origin, layer in _variables():
        layers.lay(origin, layer)
    for closure in projects.closures:
        if variable and closure.variable == variable:
            layers.narrow(closure.origin, {"net": closure.net})
    for origin, layer in _options(options):
        layers.lay(origin, layer)

    extra = next((path for path in folders.extra_dockerfiles if path.exists()), None)
    inputs = (legacy, folders.config_file, *folders.extra_dockerfiles, *traced.inputs, *projects.inputs)
    settings = Settings.model_validate(layers.values)
    origins = {key: " + ".join(names) for key, names in layers.origins.items()}
    closes = NETS.index(settings.net) < NETS.index("open" if options.net else saved_net)
    return Config(
        settings,
        origins,
        extra=read_text(extra) if extra else "",
        extra_file=extra,
        inputs=(*dict.fromkeys(map(str, inputs)),),
        tables=tables,
        lineage=traced,
        saved=saved,
        usual_net=usual_net,
        closed=next((it for it in projects.closures if it.origin == origins.get("net")), None),
        closing=Closure(sandbox, settings.net, projects.net(project), variable) if closes else None,
    )


def parse(text: str, path: Path) -> tuple[Values, dict[str, Values]]:
    """Check a whole config file, and return its top-level values and its project tables."""
    top = toml(text, path, _MEND)
    projects = top.pop("projects", {})
    if not isinstance(projects, dict):
        raise AiboxError(f"{path}: projects should hold tables", f'Write [projects."~/code/shop"]. {_MEND}')
    for name, table in [(None, top), *projects.items()]:
        if name is not None and not (isinstance(table, dict) and name.startswith(("/", "~"))):
            raise AiboxError(
                f"{path}, line {line_of(text, name, []) or line_of(text, name, ['projects'])}: "
                f"projects.{name} should be a table that is named by a full path",
                f'Write [projects."~/code/shop"]. {_MEND}',
            )
        if name is not None and "proxy_port" in table:
            raise AiboxError(
                f"{path}, line {line_of(text, name, ['proxy_port'])}: all projects share one proxy_port",
                f"Move it to the top of the file. {_MEND}",
            )
        try:
            Settings.model_validate(table)
        except ValidationError as error:
            keys, problem = explain(error)
            raise AiboxError(f"{path}, line {line_of(text, name, keys)}: {problem}", _MEND) from error
    return top, projects


def typed(key: str, text: str) -> Any:
    """A value from a command line or a variable: TOML, or plain text, or a list with commas."""
    field = Settings.model_fields.get(key)
    is_list = field is not None and get_origin(field.annotation) is tuple
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if is_list and not isinstance(value, list):
        return [item.strip() for item in str(value).split(",") if item.strip()]
    return value


def checked(values: Values, origin: str, hint: str, kind: type[AiboxError] = AiboxError) -> Values:
    try:
        Settings.model_validate(values)
    except ValidationError as error:
        raise kind(f"{origin}: {explain(error)[1]}", hint) from error
    return values


def _legacy(path: Path) -> Values:
    values: Values = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        key, _, value = (part.strip() for part in line.partition("="))
        if key in _LEGACY_KEYS and (value := value.partition(" #")[0].strip(" \t\"'")):
            values |= checked({key: value}, f"{path}, line {number}", "Mend or delete that line.")
    return values


def _variables() -> Iterator[tuple[str, Values]]:
    for key in Settings.model_fields:
        if text := os.environ.get(name := f"AIBOX_{key.upper()}"):
            yield name, checked({key: typed(key, text)}, name, "Change or unset that variable.")


def _options(options: Options) -> Iterator[tuple[str, Values]]:
    for option, key, value in (
        ("--runtime", "runtime", options.runtime),
        ("--net", "net", options.net),
        ("--share", "share", list(options.share)),
    ):
        if value:
            yield option, checked({key: value}, option, "See `aibox --help`.", UsageError)
