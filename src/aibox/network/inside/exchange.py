"""A request and its reply, as the gateway and its hooks see them, and their way over a socket."""

import json
import select
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from socket import socket
from typing import Self

import h11

from aibox.network.inside.messages import Json, Refusal

MAX_BODY_BYTES = 100 * 10**6  # of one that is held whole. Most only pass through
_MAX_HEAD_BYTES = 256 * 1024
_BLOCK = 1 << 16


class Headers:
    """In their order and spelling. Names match in any case."""

    def __init__(self, fields: Iterable[tuple[str, str]] = ()) -> None:
        self.fields = list(fields)

    @classmethod
    def of(cls, event: h11.Request | h11.Response | h11.InformationalResponse) -> Self:
        return cls((name.decode(), value.decode("latin-1")) for name, value in event.headers.raw_items())

    def get(self, name: str) -> str:
        """Empty if there is none."""
        return ", ".join(value for other, value in self.fields if other.lower() == name.lower())

    def set(self, name: str, value: str) -> None:
        names = [other.lower() for other, _ in self.fields]
        place = names.index(name.lower()) if name.lower() in names else len(names)
        self.remove(name)
        self.fields.insert(place, (name, value))

    def remove(self, *names: str) -> None:
        unwanted = [name.lower() for name in names]
        self.fields = [(name, value) for name, value in self.fields if name.lower() not in unwanted]

    def framing(self, body: "Body") -> list[tuple[bytes, bytes]]:
        """For h11, with the length of a body that is known whole."""
        framed = Headers(self.fields)
        if body.whole is not None:
            framed.remove("transfer-encoding")
            framed.set("Content-Length", str(len(body.whole)))
        elif framed.get("transfer-encoding"):
            framed.remove("content-length")
        return [(name.encode(), value.encode("latin-1")) for name, value in framed.fields]


class Body:
    """It streams, and can do so once, unless it is `read`."""

    def __init__(self, source: bytes | Iterable[bytes] = b"") -> None:
        self.whole = source if isinstance(source, bytes) else None
        self._pieces = iter(() if isinstance(source, bytes) else source)

    def read(self, most_bytes: int = MAX_BODY_BYTES) -> bytes:
        if self.whole is None:
            whole = bytearray()
            for piece in self._pieces:
                whole += piece
                if len(whole) > most_bytes:
                    raise Refusal(413, f"the body is over {most_bytes // 10**6} MB")
            if not whole:
                return b""  # it keeps its headers: the reply to HEAD has a length, and no body
            self.whole = bytes(whole)
        return self.whole

    def __iter__(self) -> Iterator[bytes]:
        return self._pieces if self.whole is None else iter((self.whole,))


@dataclass
class Request:
    store: Path
    sandbox: str  # its id
    method: str
    host: str  # where it really goes, whatever its Host header said
    port: int
    secure: bool
    target: str  # the path and the query, as they were sent
    headers: Headers
    body: Body
    # By placeholder. They are swapped into the headers as it is sent, and out of the reply.
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    timeout: float | None = None  # in seconds, for each wait on the server
    receipt: Path | None = None  # where the reply is saved, even if the gateway dies. See courier.py

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"


@dataclass
class Reply:
    status: int
    headers: Headers
    body: Body
    reason: str = ""

    @classmethod
    def of(cls, status: int, content: Json | bytes) -> Self:
        if isinstance(content, bytes):
            return cls(status, Headers(), Body(content))
        headers = Headers([("Content-Type", "application/json")])
        return cls(status, headers, Body(json.dumps(content).encode()))


Send = Callable[[Request], Reply]
# A hook's function. It gets the hook's options last, and may block, and send any number of requests.
Handler = Callable[[Request, Send, Json], Reply]


class Peer:
    """One side of an HTTP connection."""

    def __init__(self, connection: socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket, self.http = connection, h11.Connection(role, _MAX_HEAD_BYTES)
        self.read_bytes = self.written_bytes = 0
        self.listener: socket | None = None  # a client whose hanging up ends each wait for this peer

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            if self.listener and speaks_first(self.listener, self.socket):
                raise ConnectionAbortedError
            self.http.receive_data(data := self.socket.recv(_BLOCK))
            self.read_bytes += len(data)
        return event

    def body(self) -> Iterator[bytes]:
        """Raises if it is cut short, so that the other side sees that too."""
        if self.http.they_are_waiting_for_100_continue and self.http.our_role is h11.SERVER:
            self.send(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(event := self.receive(), h11.Data):
            yield bytes(event.data)

    def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            self.socket.sendall(data)
            self.written_bytes += len(data)

    def send_body(self, pieces: Iterable[bytes]) -> None:
        for piece in filter(None, pieces):
            self.send(h11.Data(piece))
        self.send(h11.EndOfMessage())

    def recycle(self) -> bool:
        """Get ready for another request, if the connection can take one."""
        if done := self.http.our_state is self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return done


def speaks_first(one: socket, other: socket) -> bool:
    """Wait until either has something to say."""
    poller = select.poll()
    for connection in (one, other):
        poller.register(connection, select.POLLIN)
    return [number for number, _ in poller.poll()] == [one.fileno()]
