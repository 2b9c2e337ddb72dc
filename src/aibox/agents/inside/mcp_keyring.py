"""The sandbox's side of a record's `[mcp_keyring]`: a keyring whose hosts are learned at run time.

An agent keeps its connections open, and a placeholder that went by one of those would sign it out. So a login
moves only once its hosts lead to the gateway for every process of that agent. For a login to move during a
run, the servers that the settings declare are led there before the agent starts. Any other moves at the end.
"""

import json
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from aibox.agents.inside import settings
from aibox.agents.inside.hooks import Start
from aibox.agents.inside.keyring import MARK, SYNC_HOST, SYNC_PATH, Ask, FileSync, flocked, route
from aibox.agents.inside.login_sync import ask_gateway, connect_to_gateway
from aibox.agents.inside.settings import Json
from aibox.core import inside, processes
from aibox.core.agent import Agent, McpKeyring
from aibox.core.files import write_whole

_WAIT_S = 4  # for a discovery, which then goes on beside the agent
_MOST_DECLARED = 32
_HAS_URL = re.compile(rb"""[uU]rl"?\s*[:=]\s*["']https://""")  # which spares most starts the parsing
_TOKEN = re.compile(rf"(?!.*{MARK})[!-~]{{8,}}")
_OWN_CREDENTIALS = re.compile("'(authorization|bearer_token_env_var|headersHelper)':", re.IGNORECASE)


@dataclass(frozen=True)
class Entry:
    server: str
    issuer: str
    tokens: dict[str, str]  # the real ones
    is_held: bool = False
    token_url: str = ""  # if the agent saves that


class McpSync(FileSync):
    """`notes` is a folder that lasts as long as the sandbox's routes do."""

    def __init__(
        self,
        agent: Agent,
        keyring: McpKeyring,
        start: Start,
        ask: Ask = ask_gateway,
        connect: Callable[[], socket.socket] = connect_to_gateway,
        lead: Callable[[str], bool] | None = None,
        notes: Path = Path(inside.RUN, "mcp"),
    ) -> None:
        super().__init__(start, keyring.file)
        self._agent, self._keyring, self._ask, self._connect = agent, keyring, ask, connect
        self._relay, self._notes = lead or _leads_to_gateway, notes
        self._tried: set[str] = set()
        self._has_held = False

    def begin(self) -> None:
        with suppress(settings.Unreadable):
            saved = self._entries(self._text())
            signed_in = {it.server for it in saved if it.tokens or it.is_held}
            others = [Entry(url, "", {}) for url in sorted({*self._declared()} - signed_in)[:_MOST_DECLARED]]
            self._discover([*(it for it in saved if it.tokens), *others])
            self.sync()
            files = filter(Path.is_file, map(self._hosts_file, others))
            self._lead([host for file in files for host in file.read_text("ascii", "ignore").split()])

    def sync(self) -> None:
        if real := [it for it in self._entries(self._text()) if it.tokens]:
            self._discover(real)
            if any(map(self._can_move, real)):
                self._synced = None
        super().sync()

    def release(self) -> None:
        """Put the real tokens back, for a sandbox without `inject_keys`."""
        with suppress(settings.Unreadable):
            if held := re.findall(rf'"([^"]*{MARK}[^"]*)"', self._text()):
                self._replace(self._ask(SYNC_HOST, {"release": held}, SYNC_PATH)["tokens"])

    def _real_logins(self, text: str) -> Iterator[Json]:
        for entry in self._entries(text):
            if entry.tokens and self._can_move(entry):
                found = self._found(entry)
                yield {"hosts": found["hosts"][:1], "tokens": entry.tokens, "endpoints": found["endpoints"]}

    def _keep(self, new: list[Json], used: list[str]) -> list[Json]:
        self._has_held = self._has_held or bool(new or used)
        if not self._has_held:
            return []
        answer = self._ask(
            SYNC_HOST, {"agent": f"{self._agent.name} mcp", "new": new, "used": used}, SYNC_PATH
        )
        self._lead(answer["hosts"])
        return list(answer["placeholders"])

    def _locking(self) -> AbstractContextManager[None]:
        home, keyring = self._start.home, self._keyring
        if keyring.flock and (home / keyring.flock).exists():
            return flocked(home / keyring.flock)
        return settings.locking(home / keyring.lock.removesuffix(".lock")) if keyring.lock else nullcontext()

    def _entries(self, text: str) -> list[Entry]:
        content = settings.parse(text.encode(), _parse_entries)
        entries = content.get(self._keyring.table) if self._keyring.table else content
        return [*filter(None, map(_entry, _tables(entries)))]

    def _declared(self) -> Iterator[str]:
        """The servers in its settings, less those that have credentials of their own there."""
        for pattern in self._keyring.settings:
            top = self._start.home if pattern.startswith("~/") else Path(self._start.project)
            for path in top.glob(pattern.removeprefix("~/")):
                for server in _servers_in(path):
                    url = server.get("httpUrl") or server.get("url")
                    if isinstance(url, str) and not _OWN_CREDENTIALS.search(str(server)):
                        yield url

    def _discover(self, entries: list[Entry]) -> None:
        """Side by side, once for each start of the sandbox. For a login in later runs too, unawaited."""
        waited = []
        for entry in entries:
            attempt = self._note(f"tried {entry.server} {entry.issuer} {bool(entry.tokens)}")
            if not entry.server.startswith("https://") or attempt.name in self._tried or self._found(entry):
                continue
            self._tried.add(attempt.name)
            if _touch(attempt):
                is_needed = entry.tokens or _touch(self._hosts_file(entry))
                thread = self._begin_discovery(entry)
                waited += [thread] if is_needed else []
            elif entry.tokens:
                self._begin_discovery(entry)
        deadline = time.monotonic() + _WAIT_S
        for thread in waited:
            thread.join(max(deadline - time.monotonic(), 0))

    def _begin_discovery(self, entry: Entry) -> threading.Thread:
        def discover() -> None:
            from aibox.agents.inside import mcp_discovery  # most starts need no HTTP client

            with suppress(mcp_discovery.CannotCarry, OSError, ValueError):
                discovery = mcp_discovery.Discovery(self._connect)
                found = discovery.of(entry.server, entry.issuer, signed_in=bool(entry.tokens))
                write_whole(self._hosts_file(entry), " ".join(found["hosts"]).encode(), sync=False)
                note = self._note(f"server {entry.server} {entry.issuer}")
                write_whole(note, json.dumps(found).encode(), sync=False)

        (thread := threading.Thread(target=discover, daemon=True)).start()
        return thread

    def _hosts_file(self, entry: Entry) -> Path:
        """In the home, so that an agent waits for a declared server only once."""
        return self._start.home / ".aibox/mcp" / self._note(entry.server).name

    def _found(self, entry: Entry) -> Json:
        """What a discovery gave, if one has."""
        notes = (settings.read(self._note(f"server {entry.server} {it}")) for it in (entry.issuer, ""))
        return next((it for it in notes if it and entry.issuer in ("", *it["issuers"])), {})

    def _can_move(self, entry: Entry) -> bool:
        if not (found := self._found(entry)):
            return False
        is_known = entry.token_url.removeprefix("https://") in ("", *found["endpoints"]["token"])
        return is_known and self._lead(found["hosts"])

    def _lead(self, hosts: list[str]) -> bool:
        """Lead these to the gateway. Returns whether all that the agent sends there now goes that way."""
        notes = {host: self._note(f"older {self._agent.name} {host}") for host in hosts}
        if new := [host for host, note in notes.items() if not note.exists()]:
            self._ask(SYNC_HOST, {"hosts": new}, SYNC_PATH)
            for host in filter(self._relay, new):
                write_whole(notes[host], " ".join(_running(self._agent)).encode(), sync=False)
        if not all(note.exists() for note in notes.values()):
            return False
        older = {process for note in notes.values() for process in note.read_text().split()}
        return not older or older.isdisjoint(_running(self._agent))

    def _note(self, about: str) -> Path:
        return self._notes / sha256(about.encode(errors="replace")).hexdigest()


def _entry(saved: Json) -> Entry | None:
    """Each agent spells the fields in its own way, and has some a level down."""
    pairs = (pair for table in (*_tables(saved), saved) for pair in table.items())
    fields = {key.lower().replace("_", ""): value for key, value in pairs if isinstance(value, str)}
    if not (server := fields.get("serverurl") or fields.get("mcpserverurl")):
        return None
    tokens = {kind: fields.get(kind.replace("_", ""), "") for kind in ("access_token", "refresh_token")}
    issuer = fields.get("authorizationserverurl") or fields.get("issuer", "")
    real = {kind: token for kind, token in tokens.items() if _TOKEN.fullmatch(token)}
    return Entry(server, issuer.rstrip("/"), real, MARK in str(tokens), fields.get("tokenurl", ""))


def _touch(path: Path) -> bool:
    """Returns whether it is new."""
    if is_new := not path.exists():
        write_whole(path, b"", sync=False)
    return is_new


def _tables(parent: Any) -> list[Json]:
    return [it for it in parent.values() if isinstance(it, dict)] if isinstance(parent, dict) else []


def _servers_in(path: Path) -> Iterator[Json]:
    content = None
    with suppress(OSError, settings.Unreadable):
        if path.is_file() and _HAS_URL.search(data := path.read_bytes()):
            content = settings.parse(data, _parse_toml if path.suffix == ".toml" else settings.parse_jsonc)
    for scope in (content, *_tables(content.get("projects"))) if content else ():
        bare = scope if path.name == ".mcp.json" else None  # as in a plugin
        yield from _tables(scope.get("mcpServers") or scope.get("mcp_servers") or bare)


def _parse_entries(text: str) -> object:
    return dict(enumerate(content)) if isinstance(content := json.loads(text), list) else content


def _parse_toml(text: str) -> Json:
    import tomllib

    return tomllib.loads(text)


def _leads_to_gateway(host: str) -> bool:
    """The relay cannot if a server of the user's has its port."""
    route([host])
    if inside.GATEWAY_ADDRESS in os.environ.get("https_proxy", ""):
        return True
    return f"{inside.GATEWAY_ADDRESS} {host}\n".encode() in Path("/etc/hosts").read_bytes()


def _running(agent: Agent) -> Iterator[str]:
    """Its processes, also those of a copy that an editor has brought."""
    for process in processes.table():
        with suppress(OSError):
            command = process.command_line()
            is_named = os.path.basename(command.partition(" ")[0]) == agent.name
            if is_named or f"{inside.AGENTS}/{agent.folder}/" in command:
                yield f"{process.pid}/{process.started}"
