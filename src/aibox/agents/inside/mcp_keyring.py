"""The sandbox's side of a record's `[mcp_keyring]`: a keyring whose hosts are learned at run time.

An agent keeps its connections open, and a placeholder that went by one of those would sign it out. So a login
moves only once its hosts lead to the gateway for every process of that agent: a new one, as the agent ends.
Nothing is done for a server that nobody has signed in to, since its hosts may serve other programs too.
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
from aibox.agents.inside.keyring import MARK, SYNC_HOST, SYNC_PATH, Ask, FileSync, flocked, route, text_of
from aibox.agents.inside.login_sync import ask_gateway, connect_to_gateway
from aibox.agents.inside.settings import Json
from aibox.core import inside, processes
from aibox.core.agent import Agent, McpKeyring
from aibox.core.files import write_whole

_WAIT_S = 4  # for a discovery, which then goes on beside the agent
_KINDS = ("access_token", "refresh_token", "id_token")
_TOKEN = re.compile(rf"(?!.*{MARK})[!-~]{{8,}}")


@dataclass(frozen=True)
class Entry:
    server: str
    issuer: str
    tokens: dict[str, str]  # the real ones
    token_url: str = ""  # if the agent saves that
    client_secret: str = ""  # if it is real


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
        self._tried: set[Path] = set()
        self._owner = f"{agent.name} mcp"
        self._older = notes / agent.name  # for each host, the processes that ran before it was led
        # The gateway remembers hosts for longer than `notes` last, and a sign-out may come between two runs.
        self._has_hosts = start.home / ".aibox/mcp" / agent.name
        if self._has_hosts.exists():
            self._synced = None

    def begin(self) -> None:
        with suppress(settings.Unreadable):
            self.sync()

    def sync(self) -> None:
        if real := [it for it in self._entries(self._text()) if it.tokens or it.client_secret]:
            self._discover(real)
            with flocked(self._start.home):  # or another run could give up a host as this one leads it
                if any(self._real_logins(self._text())):
                    self._synced = None
        super().sync()

    def release(self) -> None:
        """Put the real tokens back, for a sandbox without `inject_keys`."""
        with suppress(settings.Unreadable):
            if held := re.findall(rf'"([^"]*{MARK}[^"]*)"', self._text()):
                self._replace(self._ask(SYNC_HOST, {"release": held}, SYNC_PATH)["tokens"])

    def _real_logins(self, text: str) -> Iterator[Json]:
        return (login for login in self._carriable(text) if self._lead(_hosts_of(login)))

    def _carriable(self, text: str) -> Iterator[Json]:
        """The real logins that can move once their hosts lead to the gateway."""
        for entry in self._entries(text):
            if not (found := self._found(entry)):
                continue
            issuing, revoking = (found["endpoints"][kind] for kind in ("token", "revocation"))
            if entry.token_url.removeprefix("https://") not in ("", *issuing):
                continue
            if entry.tokens:
                # A login that is never refreshed, as GitHub's, leaves the host of its tokens alone.
                endpoints = {"token": issuing * ("refresh_token" in entry.tokens), "revocation": revoking}
                yield {"hosts": [found["host"]], "tokens": entry.tokens, "endpoints": endpoints}
            if entry.client_secret:  # kept by itself, since it also serves the next sign-in
                endpoints = {"token": issuing, "revocation": revoking}
                yield {"hosts": [], "tokens": {"client_secret": entry.client_secret}, "endpoints": endpoints}

    def _keep(self, text: str, new: list[Json], used: list[str]) -> list[Json]:
        """The gateway also gives up the hosts that no login of this agent needs now."""
        if not (new or used or self._has_hosts.exists()):
            return []
        real = [host for login in self._carriable(text) for host in _hosts_of(login)]
        answer = self._ask(
            SYNC_HOST, {"agent": self._owner, "new": new, "used": used, "real": real}, SYNC_PATH
        )
        self._lead(hosts := answer["hosts"])
        for note in {*self._older.glob("*")} - {self._older / _digest(host) for host in hosts}:
            note.unlink()  # from now on a connection there may go past the gateway
        if not hosts:
            self._has_hosts.unlink(missing_ok=True)
        return list(answer["placeholders"])

    def _locking(self) -> AbstractContextManager[None]:
        home, keyring = self._start.home, self._keyring
        if keyring.flock and (home / keyring.flock).exists():
            return flocked(home / keyring.flock)
        if not keyring.lock:
            return nullcontext()
        (home / keyring.lock).parent.mkdir(parents=True, exist_ok=True)
        return settings.locking(home / keyring.lock.removesuffix(".lock"))

    def _files(self) -> list[Path]:
        """Copies of a token come first, since one that a kill left real would name no server."""
        if not self._path.is_dir():
            return super()._files()
        files = sorted(self._path.glob("*.json"))
        return sorted(files, key=lambda path: _head(path) in files)

    def _text(self) -> str:
        """A folder reads as one file would, less the copies of a token, which outlast a sign-out."""
        if not self._path.is_dir():
            return super()._text()
        entries: dict[str, Json] = {}
        for path in (files := self._files()):
            if (head := _head(path)) in files:
                entries.setdefault(head.name, {}).update(settings.parse(text_of(path).encode()))
        return json.dumps(entries)

    def _entries(self, text: str) -> list[Entry]:
        content = settings.parse(text.encode(), _parse_entries)
        entries = content.get(self._keyring.table) if self._keyring.table else content
        return [*filter(None, map(_entry, _tables(entries)))]

    def _discover(self, entries: list[Entry]) -> None:
        """Side by side. After one that failed or was slow, the next for that server delays nothing."""
        waited = []
        for entry in entries:
            note = self._note(entry)
            if not entry.server.startswith("https://") or note in self._tried or self._found(entry):
                continue
            self._tried.add(note)
            failed = self._start.home / ".aibox/mcp" / note.name
            thread = threading.Thread(target=self._find, args=(entry, note, failed), daemon=True)
            waited += [] if failed.exists() else [(thread, note, failed)]
            thread.start()
        deadline = time.monotonic() + _WAIT_S
        for thread, note, failed in waited:
            thread.join(max(deadline - time.monotonic(), 0))
            if not note.exists():
                write_whole(failed, b"", sync=False)

    def _find(self, entry: Entry, note: Path, failed: Path) -> None:
        from aibox.agents.inside import mcp_discovery  # most starts need no HTTP client

        with suppress(mcp_discovery.CannotCarry, OSError, ValueError):
            found = mcp_discovery.Discovery(self._connect).of(entry.server, entry.issuer)
            write_whole(note, json.dumps(found).encode(), sync=False)
            failed.unlink(missing_ok=True)

    def _found(self, entry: Entry) -> Json:
        """What a discovery gave, if one has."""
        return settings.read(self._note(entry)) or {}

    def _lead(self, hosts: list[str]) -> bool:
        """Lead these to the gateway. Returns whether all that the agent sends there now goes that way."""
        notes = {host: self._older / _digest(host) for host in hosts}
        if new := [host for host, note in notes.items() if not note.exists()]:
            write_whole(self._has_hosts, b"", sync=False)
            self._ask(SYNC_HOST, {"agent": self._owner, "hosts": new}, SYNC_PATH)
            for host in filter(self._relay, new):
                write_whole(notes[host], " ".join(_running(self._agent)).encode(), sync=False)
        if not all(note.exists() for note in notes.values()):
            return False
        older = {process for note in notes.values() for process in note.read_text().split()}
        return not older or older.isdisjoint(_running(self._agent))

    def _note(self, entry: Entry) -> Path:
        return self._notes / _digest(f"server {entry.server} {entry.issuer}")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()


def _entry(saved: Json) -> Entry | None:
    """Each agent spells the fields in its own way, and has some a level down."""
    pairs = (pair for table in (*_tables(saved), saved) for pair in table.items())
    fields = {key.lower().replace("_", ""): value for key, value in pairs if isinstance(value, str)}
    if not (server := fields.get("serverurl") or fields.get("mcpserverurl")):
        return None
    tokens = {kind: fields.get(kind.replace("_", ""), "") for kind in _KINDS}
    issuer = fields.get("authorizationserverurl") or fields.get("issuer", "")
    real = {kind: token for kind, token in tokens.items() if _TOKEN.fullmatch(token)}
    # Agents register as soon as a server asks for a login, which nobody may ever give.
    secret = fields.get("clientsecret", "") if any(tokens.values()) else ""
    secret = secret if _TOKEN.fullmatch(secret) else ""
    return Entry(server, issuer.rstrip("/"), real, fields.get("tokenurl", ""), secret)


def _head(path: Path) -> Path:
    """The file that names the server of this one."""
    return path.with_name(f"{path.name.partition('.')[0]}.json")


def _hosts_of(login: Json) -> list[str]:
    return [*login["hosts"], *(url.partition("/")[0] for urls in login["endpoints"].values() for url in urls)]


def _tables(parent: Any) -> list[Json]:
    return [it for it in parent.values() if isinstance(it, dict)] if isinstance(parent, dict) else []


def _parse_entries(text: str) -> object:
    return dict(enumerate(content)) if isinstance(content := json.loads(text), list) else content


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
