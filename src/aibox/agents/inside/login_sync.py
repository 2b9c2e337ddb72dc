"""The sandbox's side of a login that the gateway holds: keep the placeholders in the home up to date."""

import json
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from aibox.agents.inside import settings
from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.login_files import SYNC_PATH, Files, get, tokens_in, with_part
from aibox.agents.inside.settings import Json
from aibox.core import inside
from aibox.core.agent import Agent, Login
from aibox.core.errors import AiboxError

_TIMEOUT_S = 90  # another sandbox's refresh may have to end first
_RESTART_S = 10  # for a gateway that has died
_WRITE_S = 1


def connect_to_gateway() -> socket.socket:
    connection, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + _RESTART_S
    while connection.connect_ex(f"{inside.GATEWAY}/socket") and time.monotonic() < deadline:
        time.sleep(0.05)
    connection.settimeout(_TIMEOUT_S)
    return connection


def ask_gateway(host: str, message: Json, path: str = SYNC_PATH) -> Json:
    """By hand, since importing an HTTP client would take longer than all else at an agent's start."""
    body = json.dumps(message).encode()
    head = f"POST https://{host}{path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    with connect_to_gateway() as connection, connection.makefile("rb") as replies:
        connection.sendall(head.encode() + body)
        reply = settings.parse(replies.read().partition(b"\r\n\r\n")[2])
    if "state" not in reply:
        raise ConnectionError(get(reply, "error message") or "the gateway hung up")
    return reply


class LoginSync:
    """For one run of an agent."""

    def __init__(
        self, agent: Agent, login: Login, start: Start, ask: Callable[[str, Json], Json] = ask_gateway
    ) -> None:
        self._agent, self._login, self._start, self._ask = agent, login, start, ask
        self._synced: Files | None = None
        self.state = "none"  # as the gateway last gave it
        self._at_start: Files | None = None
        self.signed_out = False  # the agent has deleted the shared login from this home

    def begin(self) -> None:
        """Also takes from the home what it had while the shared folder was mounted."""
        for place in self._login.files.values():
            path = self._start.home / place
            if path.is_symlink() and path.readlink().parent == Path(self._agent.login_folder):
                path.unlink()
            with suppress(FileNotFoundError):  # Codex writes in place, and may have been killed at it
                if not (facts := path.stat()).st_size and facts.st_mtime < time.time() - _WRITE_S:
                    path.unlink()
            path.with_name(f"{path.name}.replaced").unlink(missing_ok=True)
        hooks = hooks_of(self._agent.name)
        with suppress(settings.Unreadable):  # the agent's own set-up names the file
            hooks.unshare_login(self._start)
            self.sync(servers=hooks.mcp_servers(self._start))
        self._at_start = self._synced

    def sync(self, *, final: bool = False, servers: list[str] | None = None) -> None:
        """Raises Unreadable while the agent is writing a file."""
        login, files = self._login, self._read()
        tokens = tokens_in(login, files)
        if self._synced is not None and tokens == tokens_in(login, self._synced) and self.state != "new":
            return
        self.signed_out = not tokens and (self.signed_out or self.state == "shared")
        message = {"files": files, "final": final, "signed_out": self.signed_out, "servers": servers}
        reply = self._ask(login.hosts[0], message)
        self._synced, self.state = files, reply["state"]
        if "files" in reply and self._read() == files:
            self._synced = reply["files"]
            for name, place in login.files.items():
                with settings.editing(self._start.home / place, locked=bool(login.keys)) as content:
                    wanted = with_part(login, content, reply["files"].get(name, {}))
                    content.clear()
                    content |= wanted
                if not wanted:  # to Codex, an empty object is a damaged login
                    (self._start.home / place).unlink(missing_ok=True)
        if "mcp" in reply:
            name, _, key = login.mcp.partition(" ")
            with settings.editing(self._start.home / login.files[name]) as content:
                content[key] = reply["mcp"] | settings.table(content, key)
            self._ask(login.hosts[0], {"files": self._read()})  # from now on it gets no more

    def end(self) -> None:
        """Bring up what only the user can decide."""
        with suppress(OSError, settings.Unreadable):
            self.sync(final=True)
        if not (self.signed_out or self.state == "undecided"):
            return
        from aibox.runtimes.inside import channel

        signed_in = self._synced != self._at_start
        try:
            channel.ask("login", name=self._agent.name, signed_out=self.signed_out, signed_in=signed_in)
        except AiboxError:
            limit = "is signed out until its next start" if self.signed_out else "has this login only here"
            way = " ".join(["aibox run", self._agent.name, *self._login.sign_out * self.signed_out])
            print(f"aibox: {self._agent.title} {limit}. For all projects: {way}", file=sys.stderr)

    def _read(self) -> Files:
        files = {}
        for name, place in self._login.files.items():
            try:
                files[name] = self._login.part(settings.parse_login((self._start.home / place).read_bytes()))
            except FileNotFoundError:
                files[name] = {}
        return files
