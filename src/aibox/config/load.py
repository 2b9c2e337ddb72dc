"""Read the settings. Later layers win: config, inherited, project table, variables, options."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from aibox.config import closed, lineage, renamed
from aibox.config.closed import ClosedNet
from aibox.config.folders import Folders
from aibox.config.layers import Layers, ProjectTable, inherited_restrictions
from aibox.config.lineage import Ancestor, Chain, Lineage
from aibox.config.model import DEFAULTS, INHERITED, InvalidValue, Settings, Values, checked
from aibox.config.toml_reader import read_text, toml
from aibox.core.agent import Agent
from aibox.core.arguments import AGENT_NAMES, Options
from aibox.core.errors import AiboxError, UsageError
from aibox.core.names import Project, Sandbox
from aibox.core.plan import NETS, Net
from aibox.core.text import did_you_mean
from aibox.host.paths import resolved

_EDIT_HINT = "Mend it with `aibox config edit`."
FOR_ALL_PROJECTS = {"proxy_port": "one proxy_port", "agents": "the same agents", "prices": "the same prices"}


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
    top_net: Net  # what a project has that nothing else applies to
    usual_net: Net  # what this sandbox has if no `--net` was ever given for it
    closed: ClosedNet | None  # the earlier `--net` that decides this run's network
    closing: ClosedNet | None  # what this run asks for, and later ones are to keep
    opens: bool  # this run's `--net` takes an earlier one back


def load(folders: Folders, project: str, options: Options) -> Config:
    top, tables = parse(read_text(folders.config_file), folders.config_file)
    layers, projects, traced = Layers(), _ProjectTables(folders, tables), lineage.trace(folders, project)
    sandbox, variable = Sandbox(Project(project), options.workspace), os.environ.get("AIBOX_NET")

    layers.override(str(folders.config_file), top)
    top_net = layers.get("net")
    projects.apply(layers, project, traced)
    if sandbox.workspace:
        projects.apply_closed_net(layers, Sandbox(sandbox.project))
    usual_net = layers.get("net")
    projects.apply_closed_net(layers, sandbox)
    saved, saved_net = dict(layers.values), layers.get("net")

    for origin, layer in _variables():
        layers.override(origin, layer)
    for closure in projects.closures:
        if variable and closure.variable == variable:
            layers.narrow(closure.origin, {"net": closure.net})
    for origin, layer in _options(options):
        layers.override(origin, layer)

    extra = next((path for path in folders.extra_dockerfiles if path.exists()), None)
    inputs = (folders.config_file, *folders.extra_dockerfiles, *traced.inputs, *projects.inputs)
    hosts = tuple(host for host in layers.get("allow_hosts") if host != INHERITED)  # nothing was inherited
    settings = replace(Settings(**checked(layers.values)), allow_hosts=hosts)
    if problem := _unknown_login(settings.logins, settings.agents):  # the file's own were checked
        raise AiboxError(f"AIBOX_LOGINS: {problem}", "Change or unset that variable.")
    if hide := (*settings.hide, *renamed.patterns(folders.state, project)):
        settings, inputs = replace(settings, hide=hide), (*inputs, renamed.file(folders.state))
    origins = {key: " + ".join(names) for key, names in layers.origins.items()}
    opens = options.net == "open" or (
        options.net == "internet" and (projects.net(project) or top_net) != "open"
    )
    closes = not opens and NETS.index(settings.net) < NETS.index("open" if options.net else saved_net)
    return Config(
        settings,
        origins,
        extra=read_text(extra) if extra else "",
        extra_file=extra,
        inputs=(*dict.fromkeys(map(str, inputs)),),
        tables=tables,
        lineage=traced,
        saved=saved,
        top_net=top_net,
        usual_net=usual_net,
        closed=next((it for it in projects.closures if it.origin == origins.get("net")), None),
        closing=ClosedNet(sandbox, settings.net, projects.net(project), variable) if closes else None,
        opens=opens,
    )


def declared_agents(folders: Folders) -> Mapping[str, Agent]:
    """They are the same for every project, so they are known before the project is."""
    top = toml(read_text(folders.config_file), folders.config_file, _EDIT_HINT)
    tables = {"agents": top["agents"]} if "agents" in top else {}
    return Settings(**validate(tables, str(folders.config_file), _EDIT_HINT)).agents


def parse(text: str, path: Path) -> tuple[Values, dict[str, Values]]:
    """Check a whole config file, and return its top-level values and its project tables."""
    top = toml(text, path, _EDIT_HINT)
    projects = top.pop("projects", {})
    if not isinstance(projects, dict):
        raise AiboxError(
            f"{path}: projects should hold tables", f'Write [projects."~/code/shop"]. {_EDIT_HINT}'
        )
    for name, table in [(None, top), *projects.items()]:
        if name is not None and not (isinstance(table, dict) and name.startswith(("/", "~"))):
            raise AiboxError(
                f"{path}, line {line_of(text, name, []) or line_of(text, name, ['projects'])}: "
                f"projects.{name} should be a table that is named by a full path",
                f'Write [projects."~/code/shop"]. {_EDIT_HINT}',
            )
        if name is not None and (key := next(filter(table.__contains__, FOR_ALL_PROJECTS), None)):
            raise AiboxError(
                f"{path}, line {line_of(text, name, [key])}: all projects share {FOR_ALL_PROJECTS[key]}",
                f"Move it to the top of the file. {_EDIT_HINT}",
            )
        try:
            checked(table)
        except InvalidValue as error:
            where = f"{path}, line {line_of(text, name, error.keys)}"
            raise AiboxError(f"{where}: {error.problem}", _EDIT_HINT) from error
        if unknown := _unknown_login(table.get("logins", ()), top.get("agents", ())):
            raise AiboxError(f"{path}, line {line_of(text, name, ['logins'])}: {unknown}", _EDIT_HINT)
    return top, projects


def _unknown_login(logins: Iterable[str], declared: Iterable[str]) -> str | None:
    known = [*dict.fromkeys([*AGENT_NAMES, *declared])]
    name = next((name for name in logins if name not in known), None)
    return (
        name
        and f"logins should be among {', '.join(known)} (got {name!r}). {did_you_mean(name, known)}".strip()
    )


def parse_value(key: str, text: str) -> Any:
    """A value from a command line or a variable: TOML, or plain text, or a list with commas."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if isinstance(DEFAULTS.get(key), tuple) and not isinstance(value, list):
        return [item.strip() for item in str(value).split(",") if item.strip()]
    return value


def validate(values: Values, origin: str, hint: str, error_class: type[AiboxError] = AiboxError) -> Values:
    try:
        return checked(values)
    except InvalidValue as error:
        raise error_class(f"{origin}: {error.problem}", hint) from error


def _variables() -> Iterator[tuple[str, Values]]:
    for key in DEFAULTS:
        if text := os.environ.get(name := f"AIBOX_{key.upper()}"):
            validate(layer := {key: parse_value(key, text)}, name, "Change or unset that variable.")
            yield name, layer


def _options(options: Options) -> Iterator[tuple[str, Values]]:
    for option, key, value in (
        ("--runtime", "runtime", options.runtime),
        ("--net", "net", options.net),
        ("--share", "share", list(options.share)),
    ):
        if value:
            validate(layer := {key: value}, option, "See `aibox --help`.", UsageError)
            yield option, layer


class _ProjectTables:
    """The `[projects."PATH"]` tables of the config file."""

    def __init__(self, folders: Folders, tables: Mapping[str, Values]) -> None:
        self._folders = folders
        self._tables = [(resolved(name), f'[projects."{name}"]', values) for name, values in tables.items()]
        self.closures: list[ClosedNet] = []  # those that `apply_closed_net` has found
        self.inputs: list[Path] = []  # the files that it read

    def apply(self, layers: Layers, project: str, lineage: Lineage) -> None:
        own = self._of(project)
        # Trusted chains come last, so that their `!` patterns win.
        for chain in sorted(lineage.chains, key=lambda chain: chain.trusted):
            self._inherit(layers, chain, own)
        if original := lineage.original:
            for table in self._of(original):
                layers.override(table.origin, _worktree_defaults(table.values, original))
        for table in own:
            layers.override(table.origin, table.values)

    def apply_closed_net(self, layers: Layers, sandbox: Sandbox) -> None:
        """Apply a sandbox's earlier `--net`, unless its table has got another `net` since."""
        self.inputs.append(closed.file(self._folders, sandbox))
        closure = closed.recall(self._folders, sandbox)
        if closure and self.net(sandbox.project.path) in (None, closure.setting):
            layers.narrow(closure.origin, {"net": closure.net})
            self.closures.append(closure)

    def net(self, folder: str) -> str | None:
        return next((it.values["net"] for it in reversed(self._of(folder)) if "net" in it.values), None)

    def _inherit(self, layers: Layers, chain: Chain, own: list[ProjectTable]) -> None:
        """Among the ancestors the nearest table wins. The result can only narrow the top-level settings."""
        inherited = Layers()
        inherited.override("", {"net": "open"})  # or a closed network that equals the default would be lost
        nearer = [*(table for ancestor in chain.ancestors for table in self._tables_of(ancestor)), *own]
        for ancestor in chain.ancestors:
            for table in self._tables_of(ancestor):
                nearer.remove(table)
                inherited.override(table.origin, inherited_restrictions(table, nearer, trusted=chain.trusted))
            self.apply_closed_net(inherited, Sandbox(Project(ancestor.folder)))
        # An allowlist comes with its hosts, or nothing would work under it.
        if chain.trusted and inherited.get("net") == "allowlist" and "allow_hosts" in inherited.values:
            layers.override(
                inherited.origins["allow_hosts"][0], {"allow_hosts": inherited.values["allow_hosts"]}
            )
        layers.narrow_by(inherited)

    def _of(self, folder: str) -> list[ProjectTable]:
        return self._tables_of(Ancestor(folder, PurePosixPath()))

    def _tables_of(self, ancestor: Ancestor) -> list[ProjectTable]:
        return [
            ProjectTable(origin, values, ancestor.below)
            for folder, origin, values in self._tables
            if folder == ancestor.folder
        ]


def _worktree_defaults(table: Values, folder: str) -> Values:
    """The settings that a linked worktree takes from the table of its main checkout."""
    given = {key: table[key] for key in ("packages", "kits", "allow_hosts", "host_ports") if key in table}
    return given | (
        {"kits": [_absolute_kit(kit, folder) for kit in given["kits"]]} if "kits" in given else {}
    )


def _absolute_kit(kit: str, folder: str) -> str:
    """Resolve a kit's relative path in the main checkout: if git does not track it, a worktree lacks it."""
    is_path = "/" in kit or kit.startswith(".")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(kit))) if is_path else kit


def line_of(text: str, project: str | None, keys: Sequence[str]) -> int | None:
    """The line of a key. TOML parsers drop positions, so this searches the text."""
    lines = text.split("\n")
    start = next((at for at, line in enumerate(lines) if project and re.search(_quoted(project), line)), 0)
    found = None
    for key in keys:
        pattern = rf"^[^#]*?(?<![\w-])[\"']?{re.escape(key)}[\"']?\s*[=.\]]"
        start = next((at for at in range(start, len(lines)) if re.search(pattern, lines[at])), start)
        found = start + 1
    return found


def _quoted(name: str) -> str:
    return rf"^[^#]*[\"'.]{re.escape(name)}[\"'\]]"
