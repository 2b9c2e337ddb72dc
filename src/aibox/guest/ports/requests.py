"""Just enough HTTP to tell where each of the proxy's requests goes, and where it ends.

Caddy has parsed them and written them anew, so they are well-formed. Every byte is passed on as it is.
"""

from io import BufferedReader
from socket import socket

from aibox.guest.ports import DOMAIN

BLOCK = 1 << 16


class Request:
    def __init__(self, stream: BufferedReader) -> None:
        """Read a head. Raises ConnectionError at the stream's end."""
        self._stream = stream
        lines = [self._line()]
        while lines[-1] != b"\r\n":
            lines.append(self._line())
        self._head = b"".join(lines)
        fields = (line.lower().partition(b":") for line in lines[1:])
        self._headers = {name: value.strip() for name, _, value in fields}
        self.upgrades = b"upgrade" in self._headers
        self.port, self.base = addressee(self._headers.get(b"host", b"").decode("latin-1"))

    def send(self, server: socket) -> None:
        """Pass on the head, and the body as it comes."""
        server.sendall(self._head)
        if b"transfer-encoding" not in self._headers:
            self._pass(int(self._headers.get(b"content-length", 0)), server)
            return
        while size := int(self._pass_line(server), 16):
            self._pass(size + 2, server)
        while self._pass_line(server) != b"\r\n":
            pass  # trailers

    def _line(self) -> bytes:
        if not (line := self._stream.readline()):
            raise ConnectionAbortedError
        return line

    def _pass_line(self, server: socket) -> bytes:
        server.sendall(line := self._line())
        return line

    def _pass(self, size: int, server: socket) -> None:
        while size:
            if not (data := self._stream.read1(min(size, BLOCK))):
                raise ConnectionAbortedError
            server.sendall(data)
            size -= len(data)


def addressee(host: str) -> tuple[int, str]:
    """The port that a host name is for, or 0, and the sandbox's URL base as the browser wrote it."""
    name, domain, proxy_port = host.rpartition(f".{DOMAIN}")
    *front, label = name.split(".")
    port = int(front[-1]) if front and front[-1].isdecimal() and len(front[-1]) <= 5 else 0
    return port, label + domain + proxy_port if domain else ""
