"""The sandbox's side of a record's `[keyring]`: move each token in the agent's file to the gateway."""

import fcntl
import json
import os
import re
import time
from abc import ABC, abstractmethod
from binascii import crc32
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from aibox.agents.inside import settings
from aibox.agents.inside.hooks import Start, hooks_of
from aibox.agents.inside.login_sync import ask_gateway
from aibox.agents.inside.settings import Json
from aibox.core import inside
from aibox.core.agent import Agent, Keyring

Ask = Callable[[str, Json, str], Json]

MARK = "aibox-kept-"
PLACEHOLDER = re.compile(rf"{MARK}(?P<name>[0-9a-f]{{24}})-(?P<kind>[a-z_]+)")
SYNC_HOST, SYNC_PATH = "keyring.aibox.invalid", "/.aibox/keyring"  # which the gateway answers itself

# The fields of an entry, and their names in a token reply.
_KINDS = {"access": "access_token", "refresh": "refresh_token", "key": "key", "token": "token"}
# Not a variable's name, a command or a template, which pi takes in place of a key, and no placeholder.
_TOKEN = re.compile(r"(?![A-Z_]+$|!|.*\$|.*aibox-(kept|login|placeholder)-)[!-~]{8,}")
_ROUTE_TIMEOUT_S = 10


class FileSync(ABC):
    """For one file of logins, in one run of an agent."""

    def __init__(self, start: Start, file: str) -> None:
        self._start, self._path = start, start.home / file
        self._synced: str | None = ""

    def sync(self) -> None:
        """Raises Unreadable while the agent is writing its file."""
        if self._text() == self._synced:
            return
        # One at a time, or a run that read the file earlier would sign out what another has just kept.
        with flocked(self._start.home):
            self._hand_over(self._text())

    def end(self) -> None:
        with suppress(OSError, settings.Unreadable):
            self.sync()

    @abstractmethod
    def begin(self) -> None:
        """Before the agent connects, since a connection that it kept would not pass the gateway."""

    @abstractmethod
    def _real_logins(self, text: str) -> Iterator[Json]:
        """Those that the gateway is to take now."""

    @abstractmethod
    def _keep(self, text: str, new: list[Json], used: list[str]) -> list[Json]:
        """Tell the gateway what the file has. Returns the placeholders of each new login."""

    def _locking(self) -> AbstractContextManager[None]:
        return settings.locking(self._path)

    def _opened(self, saved: str) -> str:
        return saved

    def _closed(self, saved: str, text: str) -> str:
        return text

    def _hand_over(self, saved: str) -> None:
        text = self._opened(saved)
        new = list(self._real_logins(text))
        answers = self._keep(text, new, sorted({found["name"] for found in PLACEHOLDER.finditer(text)}))
        if new:
            pairs = zip((login["tokens"] for login in new), answers, strict=True)
            self._replace({real[kind]: placeholders[kind] for real, placeholders in pairs for kind in real})
        else:
            self._synced = saved

    def _replace(self, values: dict[str, str]) -> None:
        with self._locking():
            for path in self._files():
                text = current = self._opened(saved := text_of(path))
                for old, new in values.items():
                    text = text.replace(json.dumps(old), json.dumps(new))
                if text != current:
                    settings.write_text(path, self._closed(saved, text))

    def _files(self) -> list[Path]:
        return [self._path]

    def _text(self) -> str:
        return text_of(self._path)


class KeyringSync(FileSync):
    def __init__(self, agent: Agent, keyring: Keyring, start: Start, ask: Ask = ask_gateway) -> None:
        super().__init__(start, keyring.file)
        self._agent, self._keyring, self._ask, self._hooks = agent, keyring, ask, hooks_of(agent.name)

    def begin(self) -> None:
        hosts = self._keyring.all_hosts
        with suppress(settings.Unreadable):
            self.sync()
        self._ask(hosts[0], {"hosts": hosts}, SYNC_PATH)
        route(hosts)

    def _keep(self, text: str, new: list[Json], used: list[str]) -> list[Json]:
        message = {"agent": self._agent.name, "new": new, "used": used}
        return list(self._ask(self._keyring.all_hosts[0], message, SYNC_PATH)["placeholders"])

    def _opened(self, saved: str) -> str:
        return self._hooks.open_keyring(saved)

    def _closed(self, saved: str, text: str) -> str:
        return self._hooks.close_keyring(saved, text)

    def _real_logins(self, text: str) -> Iterator[Json]:
        """Less those that the agent sends to a server which the record does not know."""
        content = settings.parse(text.encode(), settings.parse_jsonc)
        entries = content.get(self._keyring.table) if self._keyring.table else content
        elsewhere = self._hooks.own_servers(self._start)
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            hosts = next((it for key, it in self._keyring.hosts.items() if fnmatchcase(name, key)), None)
            if not (hosts and isinstance(entry, dict)) or name in elsewhere or entry.get("enterpriseUrl"):
                continue
            found = {kind: entry.get(field) for field, kind in _KINDS.items()}
            if tokens := {
                kind: it for kind, it in found.items() if isinstance(it, str) and _TOKEN.fullmatch(it)
            }:
                yield {"hosts": list(hosts), "tokens": tokens}


def text_of(path: Path) -> str:
    try:
        text = path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise settings.Unreadable(error) from error
    if not text.strip():
        raise settings.Unreadable("it is empty")
    return text


@contextmanager
def flocked(path: Path) -> Iterator[None]:
    handle = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)


def route(hosts: list[str]) -> None:
    """Have the relay lead these to the gateway, as aibox-enter does."""
    names = " ".join(hosts)
    checksum, deadline = f"{crc32(names.encode()):08x}", time.monotonic() + _ROUTE_TIMEOUT_S
    if (done := Path(inside.RUN, f"routes.{checksum}")).exists():
        return
    with open(os.open(f"{inside.RUN}/relay", os.O_RDWR), "w") as requests:
        requests.write(f"{checksum}\t{names}\n")
    while not done.exists():
        if time.monotonic() > deadline:
            raise TimeoutError("the sandbox's relay does not answer")
        time.sleep(0.005)
