"""What goes over a keeper's socket, both ways: messages of a kind, a length and a body."""

import socket
import struct
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import StreamReader

HEADER = struct.Struct("!BI")
SIZE = struct.Struct("!HH")  # rows and columns
LONGEST_TEXT = 1_000_000


class Kind(IntEnum):
    # A client's first message says what it wants.
    PEEK = 1
    SEND = 2
    STOP = 3
    ATTACH = 4  # with its size
    # From an attached client.
    KEYS = 5
    RESIZE = 6
    DETACH = 7
    # From the keeper.
    OUTPUT = 8
    DONE = 9
    REFUSED = 10  # with the reason, and a hint on the next line
    ENDED = 11  # with the exit code


def pack(kind: Kind, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body


async def read(reader: "StreamReader") -> tuple[Kind, bytes]:
    """Raises EOFError if the client has gone."""
    kind, length = HEADER.unpack(await reader.readexactly(HEADER.size))
    return Kind(kind), await reader.readexactly(length)


def receive(connection: socket.socket) -> tuple[Kind, bytes]:
    """Raises ConnectionError if the keeper has gone."""
    kind, length = HEADER.unpack(_exactly(connection, HEADER.size))
    return Kind(kind), _exactly(connection, length)


def _exactly(connection: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data
