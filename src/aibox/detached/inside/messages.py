"""The messages on the pty host's socket. Apart from terminal.py, since its clients need no asyncio."""

import socket
import struct
from enum import IntEnum

from aibox.core.pump import receive_exactly

HEADER = struct.Struct("!BI")  # of a message: its kind and its length
SIZE = struct.Struct("!HH")  # rows and columns
MAX_TEXT_BYTES = 1_000_000  # for `send`


class Kind(IntEnum):
    # A client's first message says what it wants.
    PEEK = 1
    SEND = 2
    STOP = 3
    ATTACH = 4  # with its size
    PRESS = 12  # as SEND, with no Enter
    # From an attached client.
    KEYS = 5
    RESIZE = 6
    DETACH = 7
    # From the pty host.
    OUTPUT = 8
    DONE = 9
    REFUSED = 10  # with the reason, and a hint on the next line
    ENDED = 11  # with the exit code


def pack(kind: Kind, body: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(body)) + body


def receive(connection: socket.socket) -> tuple[Kind, bytes]:
    """Raises ConnectionError if the pty host has gone."""
    kind, length = HEADER.unpack(receive_exactly(connection, HEADER.size))
    return Kind(kind), receive_exactly(connection, length)
