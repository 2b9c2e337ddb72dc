"""Just enough HTTP to run a program and to look at the engine. The SDK's import costs a whole warm run."""

import os
from _json import encode_basestring_ascii, make_scanner
from _socket import AF_UNIX, SOCK_STREAM, socket, socketpair

API = "1.45"  # Engine 26, the first with volume subpaths
PATIENCE = 600  # seconds, for a request that is no program

_carriers: set[int] = set()  # the clients that carry connections


def client(context: str) -> list[str]:
    """The `docker` command for the same engine."""
    return ["docker", "--context", context] if context else ["docker"]


def dial(path: str, context: str) -> socket:
    """Connect to the engine's socket. Without one (ssh, TLS), the `docker` client carries the connection."""
    if path:
        connection = socket(AF_UNIX, SOCK_STREAM)
        try:
            connection.connect(path)
        except OSError:
            connection.close()
            raise
        return connection
    ours, theirs = socketpair()
    streams: list[tuple[object, ...]] = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), stream) for stream in (0, 1)]
    streams.append((os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0))
    argv = [*client(context), "system", "dial-stdio"]
    _reap()
    _carriers.add(os.posix_spawnp("docker", argv, os.environ, file_actions=streams, setpgroup=0))
    theirs.close()
    return ours


def _reap() -> None:
    """`ports forward` makes connections for days, and each would leave a zombie."""
    for pid in list(_carriers):
        try:
            ended = os.waitpid(pid, os.WNOHANG)[0]
        except ChildProcessError:  # another thread was quicker, or this is a forked child
            ended = pid
        _carriers.discard(ended)


class Connection:
    def __init__(self, path: str, context: str) -> None:
        self.socket = dial(path, context)
        self.unread = b""

    def ask(self, method: str, route: str, body: object = None) -> tuple[int, dict[str, object]]:
        """Make a request, and return the status and the JSON object of its reply. A list comes as `items`."""
        status, headers = self._send(method, route, body, "")
        return status, self._body(headers)

    def upgrade(self, route: str, body: object) -> tuple[int, dict[str, object]]:
        """The same, but after status 101 or 200 the socket is a plain stream that starts with `unread`."""
        status, headers = self._send("POST", route, body, "Connection: Upgrade\r\nUpgrade: tcp\r\n")
        return status, {} if status in (101, 200) else self._body(headers)

    def _send(self, method: str, route: str, body: object, extra: str) -> tuple[int, dict[bytes, bytes]]:
        text = "" if body is None else _encode(body)
        head = (
            f"{method} /v{API}{route} HTTP/1.1\r\nHost: docker\r\nContent-Type: application/json\r\n{extra}"
        )
        self.socket.sendall(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        status = int(self._line().split()[1])
        headers = {}
        while line := self._line():
            name, _, value = line.lower().partition(b":")
            headers[name] = value.strip()
        return status, headers

    def _body(self, headers: dict[bytes, bytes]) -> dict[str, object]:
        data = self._take(int(headers.get(b"content-length", 0)))
        while b"transfer-encoding" in headers:
            chunk = self._take(int(self._line(), 16) + 2)[:-2]
            data += chunk
            if not chunk:
                break
        text = data.decode(errors="replace")
        if not text.startswith(("{", "[")):
            return {"message": text}
        reply = _scan(text, 0)[0]
        return reply if isinstance(reply, dict) else {"items": reply}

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
        if not (data := self.socket.recv(65536)):
            raise ConnectionResetError("the engine closed the connection")
        self.unread += data


# The `json` package imports `re`, which costs a tenth of a warm run. Its C half does the work alone.
class _JsonDefaults:
    strict, object_hook, object_pairs_hook = True, None, None
    parse_float, parse_int, parse_constant = float, int, float


_scan = make_scanner(_JsonDefaults())  # type: ignore[arg-type]


def _encode(value: object) -> str:
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, dict):
        return "{" + ",".join(f"{_encode(key)}:{_encode(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_encode, value)) + "]"
    return str(value).lower()
