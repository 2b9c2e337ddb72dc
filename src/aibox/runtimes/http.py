"""As much of HTTP/1.1 as the warm path needs. Importing a client library takes as long as a whole run."""

from socket import socket


class Http:
    def __init__(self, connected: socket) -> None:
        self.socket = connected
        self.unread = b""

    def exchange(self, request: bytes) -> tuple[int, dict[bytes, bytes]]:
        """Send a request, and return the status and the headers of its reply, in lower case."""
        self.socket.sendall(request)
        status, headers = int(self._line().split()[1]), {}
        while line := self._line():
            name, _, value = line.lower().partition(b":")
            headers[name] = value.strip()
        return status, headers

    def body(self, headers: dict[bytes, bytes]) -> bytes:
        if b"transfer-encoding" in headers:
            return b"".join(iter(self.chunk, b""))
        return self._take(int(headers.get(b"content-length", 0)))

    def chunk(self) -> bytes:
        """The next part of a chunked body. The last one is empty."""
        return self._take(int(self._line(), 16) + 2)[:-2]

    def await_data(self) -> None:
        """Called before each read."""

    def _line(self) -> bytes:
        while b"\r\n" not in self.unread:
            self._fill()
        line, _, self.unread = self.unread.partition(b"\r\n")
        return line

    def _take(self, count: int) -> bytes:
        while len(self.unread) < count:
            self._fill()
        data, self.unread = self.unread[:count], self.unread[count:]
        return data

    def _fill(self) -> None:
        self.await_data()
        if not (data := self.socket.recv(65536)):
            raise ConnectionResetError("the other side closed the connection")
        self.unread += data
