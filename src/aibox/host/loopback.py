"""This machine's own ports."""

import socket
from contextlib import suppress


def is_served(port: int) -> bool:
    """Binding does not tell: macOS lets 127.0.0.1 be bound beside 0.0.0.0, and browsers try ::1 first."""
    for address in ("127.0.0.1", "::1"):
        with suppress(OSError), socket.create_connection((address, port), timeout=1):
            return True
    return False
