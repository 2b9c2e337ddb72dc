"""Collect a set-up: the files that the agents' records name, and whatever those refer to."""

import os
import posixpath
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from aibox.agents.inside import settings
from aibox.agents.inside.hooks import agent_modules
from aibox.agents.inside.profile import layers, state
from aibox.agents.inside.profile.layers import Setup
from aibox.agents.inside.profile.references import MANIFESTS, SCRIPT_SUFFIXES, Reference, References
from aibox.agents.inside.profile.source import Refused, Source, is_private_name
from aibox.agents.inside.settings import Json, Unreadable
from aibox.agents.inside.transcripts import fields
from aibox.core import calls, redact
from aibox.core.agent import Agent
from aibox.core.errors import AiboxError
from aibox.core.files import beneath
from aibox.core.variables import CA_FILES
from aibox.core.walk import require_shallow, scan

MAX_BYTES, MAX_FILES = 200_000_000, 30_000
SERVER_TABLES = ("mcpServers", "mcp_servers", "mcp")

_MAX_TEXT_BYTES = 1_000_000
_CLOCK_TICK_NS = 2 * 10**9  # of the coarsest file systems
_JUNK = (".git", ".venv", "__pycache__", ".DS_Store", ".system", ".in_use")
_VARIABLE_TABLES = ("env", "environment", "set", "headers", "http_headers", "oauth")
_RULE_TABLES = ("permissions", "sandbox")  # these mostly name what is to be kept from the agent
_DATA_SUFFIXES = (".json", ".yaml", ".yml", ".toml", ".ini", ".conf", ".cfg")
_BUNDLE_SUFFIXES = (".js", ".cjs", ".mjs", ".map")
_MARKETPLACES = (".claude-plugin", ".agents/plugins")
_FOLDER_OPTIONS = ("cwd", "--directory", "--project", "--prefix", "--from", "cd")
_IMPORT = re.compile(r"(?<![\w`])@((?:\\ |[^\s`)])+)")
_REMOTE = re.compile(r"(https?|wss?)://(?!([^/]*[.@])?(localhost|127\.|0\.0\.0\.0|\[::))", re.I)
_LOCAL_PORT = re.compile(r"\b(?:https?|wss?)://(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\]):(\d{2,5})\b")


def collect(source: Source, projects: Sequence[str] = ()) -> Setup:
    """What is for all projects. Or what is for one: `projects` has its folder, and its repository's."""
    found = Collector(source, projects)
    for agent in source.agents:
        if not projects:
            found.add_agent(agent)
        if particular := agent_modules("profile").get(agent.name):
            particular.collect(found, agent, projects)
    return found.finish()


class Collector:
    def __init__(self, source: Source, projects: Sequence[str]) -> None:
        self.source, self.setup, self._projects = source, Setup(), projects
        self.tables: dict[str, Json] = {}  # the settings by their places, as a sandbox gets them
        self.originals: dict[str, Json] = {}
        self._packages: deque[tuple[Path, str, bool]] = deque()  # last, so that a limit spares all else
        self._pending: deque[tuple[Path, str]] = deque()
        self._seen: set[str] = set()
        self._size = 0
        self._references = References(source)
        self._installed = [place for agent in source.agents for place in agent.setup_plugins]
        self._notes = [agent.note for agent in source.agents]
        # What an agent's module adds for one project may lie among the conversations.
        self._memories = [place for agent in source.agents for place in agent.history if projects]

    def add_agent(self, agent: Agent) -> None:
        for path, place in self._matches(agent, agent.setup_settings):
            self.setup.inputs.add(str(path))
            self.add_settings(agent, place, self._table(path))
        for path, place in self._matches(agent, agent.setup_files):
            self.add(agent, path, place)
        for place in agent.setup_plugins:
            self._packages.append((path := self.source.path_of(agent, place), place, True))
            if _has_contents(self.source.trusted.probe(path)):
                self._note_kind(agent, "plugins")

    def add(self, agent: Agent, path: Path, place: str) -> None:
        """A file or a folder, which need not exist."""
        if _has_contents(self.source.trusted.probe(path)) and (path, place) not in self._pending:
            self._note_kind(agent, path.name)
        self._pending.append((path, place))

    def add_state(self, agent: Agent, path: Path, place: str, keys: state.Keys) -> None:
        since = time.time_ns() - _CLOCK_TICK_NS
        picked = state.pick(self._table(path), keys)
        check = calls.to(state.unchanged, str(path), keys, state.checksum(picked), since)
        self.setup.checks.append((check, True))
        self.add_settings(agent, place, picked)

    def add_settings(self, agent: Agent, place: str, table: Json) -> None:
        self._seen.add(place)
        self.originals[place] = table
        if cleaned := self._cleaned(table, (), agent, place):
            self.tables[place] = cleaned
            if not beneath(place, map(posixpath.dirname, agent.setup_plugins)):
                self._note_kind(agent, "settings")

    def servers(self, place: str, key: str) -> Iterator[tuple[Json, list[str]]]:
        """Each MCP server that is a command, with the secrets that were left out of its `env`."""
        for name, server in fields(self.tables.get(place, {}).get(key)).items():
            if "command" in fields(server):
                before = fields(self.originals[place][key][name].get("env"))
                yield server, [it for it in before if it not in server["env"] and not _is_the_hosts(it)]

    def finish(self) -> Setup:
        while self._pending:
            path, place = self._pending.popleft()
            with self._or_left_out(path):
                for real, below in self._files(path, place):
                    self._take(real, below, path / posixpath.relpath(below, place))
        for path, place, installed in self._packages:
            with self._or_left_out(path):
                for real, below in self._files(path, place, installed=installed, package=not installed):
                    self._take(real, below, None)
        for place, table in self.tables.items():
            self.setup.files[layers.name_of(place)] = settings.dump(place, table)
        self.setup.inputs.add(str(self.source.trusted.stamp))
        if held := self.source.trusted.held_back():
            self.setup.left_out.append(held)
        self.setup.left_out = [*dict.fromkeys(self.setup.left_out)]
        self.setup.digests = {name: layers.digest(data) for name, data in self.setup.files.items()}
        return self.setup

    def leave_out(self, what: Path | str, why: object) -> None:
        self.setup.left_out.append(f"{self._short(what)}: {why}")

    def _matches(self, agent: Agent, patterns: Sequence[str]) -> Iterator[tuple[Path, str]]:
        for pattern in patterns:
            path = self.source.path_of(agent, pattern)
            names = [path.name]
            if "*" in path.name:
                names = state.matching(None, str(path))
                self.setup.checks.append((calls.to(state.matching, str(path)), names))
                earlier = state.matching(None, str(self.source.trusted.probe(path.parent) / path.name))
                names = sorted({*names, *earlier})
            yield from (
                (path.parent / name, posixpath.join(posixpath.dirname(pattern), name)) for name in names
            )

    # Settings

    def _table(self, path: Path) -> Json:
        with self._or_left_out(path):
            data = self.source.read(self.source.resolve(path, private=True))
            try:
                return settings.parse(data, settings.parser_for(path.name))
            except Unreadable:
                self.setup.whole = False
                raise
        return {}

    def _cleaned(self, value: Any, keys: tuple[str, ...], agent: Agent, place: str, before: str = "") -> Any:
        """A setting as a sandbox can use it, or None. `before` is the item before it in a list."""
        where, key, table = f"{'.'.join(keys)} in ~/{place}", *("", "", *keys)[:-3:-1]
        skipped = any(fnmatchcase(".".join(keys), pattern) for pattern in agent.setup_skip)
        if skipped or (table in _VARIABLE_TABLES and _is_the_hosts(key)):
            if key != "projects":
                self.leave_out(where, layers.HOST_ONLY)
            return None
        if isinstance(value, list):
            pairs = zip(["", *value], value, strict=False)
            items = (self._cleaned(item, keys, agent, place, str(last)) for last, item in pairs)
            return [item for item in items if item is not None]
        if isinstance(value, dict):
            if table in SERVER_TABLES and _starts_with_secret(value):
                self.leave_out(where, "its address or arguments hold a secret. Move that to a variable")
                return None
            if value and (kind := "hooks" if key == "hooks" else "MCP servers" * (key in SERVER_TABLES)):
                self._note_kind(agent, kind)
            members = {name: self._cleaned(it, (*keys, name), agent, place) for name, it in value.items()}
            return {name: member for name, member in members.items() if member is not None}
        if not isinstance(value, str):
            return value
        if (redact.is_secret_variable if table in _VARIABLE_TABLES else redact.is_secret_setting)(key, value):
            self.leave_out(where, "it looks like a secret" + f". Pass it with -e {key}" * (table == "env"))
            return None
        if (text := redact.from_setting(value)) != value:
            self.leave_out(f"a part of {where}", "it looks like a secret")
        if keys[0] in _RULE_TABLES:
            return text
        if keys == ("env", key):
            self.setup.variables[key] = text
        self.setup.ports |= {port for port in map(int, _LOCAL_PORT.findall(text)) if 1 < port < 65536}
        if key.lower().endswith("url") and _REMOTE.match(text):
            self.setup.urls.append(text)
            if key.lower().endswith("base_url"):
                self.setup.base_urls.setdefault(agent.name, []).append(text)
        return self._references.in_setting(text, lambda it: self._in_setting(it, before or key, keys))

    # References

    def _in_setting(self, named: Reference, before: str, keys: tuple[str, ...]) -> str:
        """Bring what a setting names. Returns how the setting should name it."""
        path, place, word = named.path, named.place, named.previous_word or before
        own = self.source.in_agents_folder(place)
        server = not set(keys).isdisjoint(SERVER_TABLES)
        if beneath(str(path), self._projects):
            return named.written
        if named.is_program:
            return named.by_name
        if named.is_script:
            self.setup.inputs.add(str(path))
            package = server and self._package_around(path, place)
            brought = self._bring_package(*package) if package else self._bring(path, place)
        elif os.path.isdir(named.probe):
            markers = (*_MARKETPLACES, *MANIFESTS * (word in _FOLDER_OPTIONS))
            brought = any(self.source.exists(path / name) for name in markers) and self._bring_package(
                path, place
            )
        else:
            wanted = own or path.suffix in (".md", *SCRIPT_SUFFIXES)
            brought = wanted and not word.endswith(">") and self._bring(path, place)
        if server and named.in_home and not (brought or own):
            self.leave_out(path, "an MCP server names it, and it is no script. `mounts` can share it")
        elif keys[0] in ("hooks", "statusLine") and not (brought or own):
            self._name_data(named, "a hook or the status line")
        return named.inside if brought or own else named.written

    def _in_file(self, named: Reference, script: str | None) -> str:
        own = self.source.in_agents_folder(named.place)
        if own and os.path.isfile(named.probe) and "cache" not in named.path.name:
            self._bring(named.path, named.place)
        brought = own or (
            not self.source.confined and named.is_script and self._bring(named.path, named.place)
        )
        if script and not brought:
            self._name_data(named, script)
        return named.inside if brought else named.written

    def _name_data(self, named: Reference, user: str) -> None:
        """It may be a secret, so it does not come. But a guard without its rules may let everything pass."""
        if named.in_home and os.path.isfile(named.probe) and not named.previous_word.endswith(">"):
            how = "dotfiles" if named.written == named.inside else "mounts"
            self.leave_out(named.path, f"{user} names it, and it is no script. `{how}` can share it")

    def _bring(self, path: Path, place: str) -> bool:
        if is_private_name(path.name) or beneath(place, self._installed):
            return False
        self._pending.append((path, place))
        return self.source.exists(path) and self._note_named(path, place)

    def _bring_package(self, path: Path, place: str) -> bool:
        if not beneath(place, self._installed):
            self._packages.append((path, place, False))
        return self._note_named(path, place)

    def _package_around(self, path: Path, place: str) -> tuple[Path, str] | None:
        """A server's script needs the modules and libraries of its package."""
        for folder, its in list(zip(path.parents, Path(place).parents, strict=False))[:3]:
            if not its.parts or any(str(its) in agent.secrets for agent in self.source.agents):
                break
            if any(self.source.exists(folder / name) for name in MANIFESTS):
                return folder, str(its)
        return None

    def _bring_imports(self, text: str, path: Path, real: Path, place: str) -> str:
        def bring(match: re.Match[str]) -> str:
            written = match[1].partition("#")[0].rstrip(".,;:")
            if absolute := self._references.at_start(written):
                target, its = absolute.path, absolute.place
            else:
                name = written.replace("\\ ", " ")
                target = Path(os.path.normpath(path.parent / name))
                target = target if self.source.exists(target) else real.parent / name
                its = posixpath.normpath(posixpath.join(posixpath.dirname(place), name))
            if its.startswith(("..", "/")) or not self.source.is_file(target):
                return match[0]
            if self._bring(target, its) and absolute:
                return match[0].replace(absolute.written, absolute.inside, 1)
            return match[0]

        return _IMPORT.sub(bring, text)

    def _bring_neighbours(self, text: str, real: Path, place: str) -> None:
        """What a script loads from its own folder, as in `import rules` or `. "$HERE/lib/log.sh"`."""
        words, own = set(re.findall(r"[\w.-]+", text)), self.source.in_agents_folder(place)
        words |= {word.partition(".")[0] for word in words}
        for other in (real.parent / name for name in self.source.trusted.names(real.parent)):
            its = posixpath.join(posixpath.dirname(place), other.name)
            if other.suffix in SCRIPT_SUFFIXES:
                wanted = other.stem in words
            else:
                wanted = own and place.count("/") > 1 and other.name in words
                if not own and other.name in words and other.suffix in (".txt", *_DATA_SUFFIXES):
                    wanted = "/" in place and not redact.is_secret_name(other.stem)
            if wanted and "cache" not in other.name:
                self._bring(other, its)

    # Files

    def _files(
        self, path: Path, place: str, *, installed: bool = False, package: bool = False
    ) -> Iterator[tuple[Path, str]]:
        """The real path and the place of each file at or below `path`."""

        def skip(below: str, _: bool) -> bool:
            name = below.rpartition("/")[2]
            hidden = (
                package and below.startswith(".") and not below.startswith((".claude-", ".agents", ".mcp"))
            )
            return hidden or name in _JUNK or is_private_name(name)

        def failed(below: str, error: OSError) -> None:
            self.leave_out(real / below, error.strerror)

        tops: list[tuple[Path, str, tuple[Path, ...]]] = [
            (path, place, ())
        ]  # with the folders that led there
        while tops:
            link, place, above = tops.pop()
            if place in self._seen:
                continue
            self.setup.inputs.add(str(link))
            with self._or_left_out(link):
                real = self.source.resolve(link, private=beneath(place, self._memories))
                if not (source := self.source.trusted.source(real)).is_dir():
                    yield real, place
                    continue
                self._seen.add(place)
                if any(folder.is_relative_to(real) for folder in above):
                    continue  # a link to a folder above itself
                if source != real:
                    self._meet_new_files(real, skip)
                for item in scan(source, skip, failed):
                    require_shallow(below := f"{place}/{item.path}", "~")
                    # A package manager changes these by whole folders, so a warm launch looks no deeper.
                    if not ("node_modules/" in item.path or (installed and item.path.count("/") > 2)):
                        self.setup.inputs.add(f"{real}/{item.path}")
                    if item.is_file:
                        yield real / item.path, below
                    elif not item.folder_info:
                        tops.append((real / item.path, below, (*above, (real / item.path).parent)))

    def _meet_new_files(self, folder: Path, skip: Callable[[str, bool], bool]) -> None:
        """They do not come, since a sandbox could have made them. But they are named."""
        with suppress(OSError):
            for item in islice(scan(folder, skip), MAX_FILES):
                if not item.folder_info:
                    self.source.trusted.source(folder / item.path)

    def _take(self, real: Path, place: str, path: Path | None) -> None:
        """With its `path` as written, what the file refers to comes too."""
        if place in self._seen or (place in self._notes and place.endswith("/aibox.md")):
            return
        if self._size > MAX_BYTES or len(self.setup.files) >= MAX_FILES:
            raise Refused("the rest of it would take the profile past 200 MB or 30,000 files")
        self._seen.add(place)
        with self._or_left_out(real):
            data, name = self.source.read(real), layers.name_of(place)
            if len(data) > _MAX_TEXT_BYTES or b"\0" in data or "/node_modules/" in place:
                data = self._searched(data, place)
            else:
                text = self._adapted(data.decode(errors="surrogateescape"), real, place, path)
                data = text.encode(errors="surrogateescape")
            self._size += len(data)
            self.setup.files[name] = data
            if self.source.trusted.probe(real).stat().st_mode & 0o100:
                self.setup.programs.add(name)

    def _searched(self, data: bytes, place: str) -> bytes:
        """Less its secrets. These files are large or many, so each version is searched once."""
        if data.startswith(b"\xff\xfe") and not len(data) % 2:  # as PowerShell saves text
            plain = data[2:].decode("utf-16-le", "surrogatepass").encode(errors="surrogatepass")
            text = self._searched(plain, place).decode(errors="surrogatepass")
            return data[:2] + text.encode("utf-16-le", "surrogatepass")
        kind = _kind(data, place)
        if (spans := self.source.searched.get(key := f"{kind} {layers.digest(data)}")) is None:
            spans = redact.find(data, kind)
        self.setup.searched[key] = spans
        if spans:  # libraries' tests have many, so those take one line
            where = "".join(place.partition("/node_modules/")[:2]) if kind == "library" else place
            self.leave_out(f"a part of ~/{where}", "it looks like a secret")
        return redact.cut(data, spans)

    def _adapted(self, original: str, real: Path, place: str, path: Path | None) -> str:
        without_secrets = redact.from_data if place.endswith(_DATA_SUFFIXES) else redact.from_text
        if (text := without_secrets(original)) != original:
            # A marketplace's pages are full of sample passwords, so those take one line.
            pages = [it for it in self._installed if place.endswith(".md") and beneath(place, [it])]
            where = f"the Markdown in ~/{pages[0]}" if pages else f"~/{place}"
            self.leave_out(f"a part of {where}", "it looks like a secret")
        if place in self._notes:
            text = settings.without_note(text)
        if path is None or beneath(place, self._memories):
            return text
        script = None
        if place.endswith(".md"):
            text = self._bring_imports(text, path, real, place)
        elif text.startswith("#!") or place.endswith(SCRIPT_SUFFIXES):
            self._bring_neighbours(text, real, place)
            script = self._short(path)
        return self._references.in_file(text, lambda it: self._in_file(it, script))

    @contextmanager
    def _or_left_out(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            if os.path.islink(path) and not os.path.exists(path):
                self.leave_out(path, "it is a link to nothing")
        except (OSError, Unreadable) as error:
            self.leave_out(path, getattr(error, "strerror", None) or error)
        except AiboxError as error:
            self.leave_out(path, error.message)

    def _note_kind(self, agent: Agent, kind: str) -> None:
        if kind not in (kinds := self.setup.kinds.setdefault(agent.title, [])):
            kinds.append(kind)

    def _note_named(self, path: Path, place: str) -> bool:
        if not self.source.in_agents_folder(place) and self._short(path) not in self.setup.named:
            self.setup.named.append(self._short(path))
        return True

    def _short(self, path: Path | str) -> str:
        return str(path).replace(f"{self.source.home}/", "~/")


def _kind(data: bytes, place: str) -> str:
    """How to search a file. In node_modules, tools write the user's settings under hidden names."""
    _, installed, below = place.rpartition("/node_modules/")
    if installed and not re.match(r"\.(?!bin/)|.*/\.npmrc$", below):
        return "library"
    if b"\0" in data:
        return "binary"
    if not installed and place.endswith(_BUNDLE_SUFFIXES):
        return "bundle"
    return "data" if not installed and place.endswith(_DATA_SUFFIXES) else "text"


def _is_the_hosts(variable: str) -> bool:
    """Whether it describes the host's system or network. A sandbox has its own value."""
    return variable in (*CA_FILES, "PATH", "HOME", "SHELL") or variable.upper().endswith(("_PROXY", "TMPDIR"))


def _has_contents(path: Path) -> bool:
    try:
        return any(name not in _JUNK for name in os.listdir(path))
    except OSError:
        return os.path.isfile(path)


def _starts_with_secret(server: Json) -> bool:
    parts = [server.get(key) for key in ("command", "args", "url", "httpUrl")]
    line = " ".join(str(word) for part in parts for word in (part if isinstance(part, list) else [part]))
    return redact.from_setting(line) != line or any(redact.is_opaque(str(url)) for url in parts[2:])
