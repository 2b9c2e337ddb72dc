"""What the gateway holds for one sandbox: its grant, its connections, its log, and who captures it."""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socket import SHUT_RDWR, socket

from aibox.agents.inside.settings import read
from aibox.core.files import write_whole
from aibox.network.inside.messages import Grant, Hook, Json, LogEntry
from aibox.network.inside.policy import listed
from aibox.store import layout

LOG_BYTES = 10 * 10**6  # of each of its two files
MOST_REMEMBERED = 1000  # of the places that were refused
_HTTPS = (443,)


@dataclass(frozen=True)
class Tap:
    """A run's `--capture`."""

    hosts: tuple[str, ...]
    take: Callable[[str, bytes], None]  # gets the path and the body of each model request


class Tenant:
    def __init__(self, store: Path, sandbox: str, grant: Grant) -> None:
        self.store, self.sandbox, self.grant = store, sandbox, grant
        self.taps: dict[str, Tap] = {}  # by the tag that its run's requests have
        self.waited_for: set[int] = set()
        self._connections: set[socket] = set()
        self._refused: dict[tuple[str, int], tuple[float, LogEntry]] = {}  # the latest of each place
        self._rejected: tuple[float, str] | None = None  # a provider, if it refused the latest model request
        self._lock = threading.Lock()

    def secrets_for(self, host: str, port: int, secure: bool) -> dict[str, str]:
        granted = (one for one in self.grant.secrets if _may_go(one.hosts, host, port, secure))
        return {one.placeholder: one.value for one in granted}

    def hooks_for(self, host: str, port: int, secure: bool, *, own: bool = False) -> list[Hook]:
        """aibox's `own` requests reach a hook whose hosts the sandbox has not asked for yet."""

        def applies(hook: Hook) -> bool:
            named = _may_go(hook.hosts, host, port, secure)
            if named and (own or not hook.on_demand):
                return True
            possible = named or (hook.any_host and secure and port in _HTTPS)
            return possible and (_demanded(self.store, self.sandbox) / host).exists()

        return [*filter(applies, self.grant.hooks)]

    def tap_for(self, host: str, port: int, tag: str) -> Tap | None:
        tap = self.taps.get(tag)
        return tap if tap and listed(tap.hosts, host, port) else None

    def opens(self, host: str, port: int, secure: bool, tag: str) -> bool:
        """Whether the gateway looks into what goes there."""
        place = host, port, secure
        return bool(self.secrets_for(*place) or self.hooks_for(*place) or self.tap_for(host, port, tag))

    @contextmanager
    def holding(self, connection: socket) -> Iterator[None]:
        with connection.dup() as handle:  # which outlasts a switch to TLS
            self._connections.add(handle)
            try:
                yield
            finally:
                self._connections.discard(handle)

    @contextmanager
    def unbroken(self) -> Iterator[None]:
        """A gateway that is told to end waits for the block: a token that works once may be on its way."""
        self.waited_for.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self.waited_for.discard(thread)

    def cut(self) -> None:
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(SHUT_RDWR)

    def record(self, logged: LogEntry) -> None:
        folder = self.store / layout.gateway_records(self.sandbox)
        older, current = (folder / name for name in layout.GATEWAY_LOGS)
        with self._lock, suppress(OSError):  # a full disk stops no request
            if logged.refused:
                self._refused.pop(place := (logged.host, logged.port), None)
                self._refused[place] = time.monotonic(), logged
                if len(self._refused) > MOST_REMEMBERED:
                    del self._refused[next(iter(self._refused))]
            with current.open("a") as file:
                print(json.dumps(vars(logged)), file=file)
                if file.tell() > LOG_BYTES:
                    current.replace(older)

    def note_answer(self, provider: str, status: int) -> None:
        self._rejected = (time.monotonic(), provider) if status in (401, 403) else None

    def news(self, seconds: float) -> Json:
        """What went wrong in the last seconds. Empty if nothing did."""
        since = time.monotonic() - seconds
        with self._lock:
            refused = [vars(logged) for when, logged in self._refused.values() if when >= since]
        when, provider = self._rejected or (0, "")
        news = {"refused": refused, "rejected_by": provider if when >= since else ""}
        return {key: value for key, value in news.items() if value}


def demand(store: Path, sandbox: str, owner: str, hosts: Collection[str], *, only: bool = False) -> None:
    """Hooks that are `on_demand` get this sandbox's requests to these hosts, while any owner asks for that.

    With `only`, this owner gives up its others. A host's file names its owners. The caller holds a lock.
    """
    folder = _demanded(store, sandbox)
    for host in {*hosts, *(file.name for file in folder.glob("*") if only)}:
        owners = (read(file := folder / host) or {}).keys()
        if (wanted := owners | {owner} if host in hosts else owners - {owner}) == owners:
            continue
        if wanted:
            write_whole(file, json.dumps(dict.fromkeys(wanted)).encode(), sync=False)
        else:
            file.unlink()


def _demanded(store: Path, sandbox: str) -> Path:
    return store / layout.gateway_records(sandbox) / "demanded"


def _may_go(hosts: Iterable[str], host: str, port: int, secure: bool) -> bool:
    """A secret goes without TLS only to a port that was named for it."""
    return (secure or port not in _HTTPS) and listed(hosts, host, port, _HTTPS if secure else (0,))
