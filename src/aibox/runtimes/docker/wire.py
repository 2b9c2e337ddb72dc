"""A small HTTP client for the engine's API. Importing the SDK takes as long as a whole warm run."""

import os
from select import select
from socket import AF_UNIX, SOCK_STREAM, socket, socketpair

from aibox.core import debug
from aibox.core.errors import AiboxError
from aibox.runtimes.http import Http

TYPE_CHECKING = False  # on the warm path, where `typing` is too slow to import
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

BLOCK = 1 << 18
API = "1.45"  # Engine 26, the first with volume subpaths
SLOW_S = 1.8  # after this wait for a reply we ping the engine, and after this wait for the ping we say so
GIVE_UP_S = 25  # Docker Desktop takes some seconds to wake from its Resource Saver

_ESCAPES = {char: f"\\u{ord(char):04x}" for char in ("\\", '"', *map(chr, range(32)))}

_carriers: set[int] = set()  # the pids of the `docker` clients that carry connections
_silent: dict[str, bool] = {}  # the engines that answer no ping, and whether we have given up on each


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


class Connection(Http):
    def __init__(self, path: str, context: str) -> None:
        super().__init__(dial(path, context))
        self._engine = path, context

    def ask(self, method: str, route: str, body: object = None) -> tuple[int, dict[str, object]]:
        """Make a request, and return the status and the JSON object of its reply. A list comes as `items`."""
        status, read_reply = self.begin(method, route, body)
        return status, read_reply()

    def begin(
        self, method: str, route: str, body: object = None
    ) -> "tuple[int, Callable[[], dict[str, object]]]":
        """The same, for a reply whose body comes long after its status."""
        status, headers = self._send(method, route, body, "")
        return status, lambda: self._body(headers)

    def upgrade(self, route: str, body: object) -> tuple[int, dict[str, object]]:
        """The same, but after status 101 or 200 the socket is a plain stream that starts with `unread`."""
        status, headers = self._send("POST", route, body, "Connection: Upgrade\r\nUpgrade: tcp\r\n")
        return status, {} if status in (101, 200) else self._body(headers)

    def take_frames(self) -> list[tuple[bool, bytes]]:
        """Take from `unread` the whole frames of a stream with no terminal, and whether each is stdout."""
        data, start, frames = self.unread, 0, []
        while len(data) >= (end := start + 8 + int.from_bytes(data[start + 4 : start + 8])):
            frames.append((data[start] == 1, data[start + 8 : end]))
            start = end
        self.unread = data[start:]
        return frames

    def frames(self) -> "Iterator[tuple[bool, bytes]]":
        """The same, as they come, until the stream ends."""
        while True:
            yield from self.take_frames()
            if not (data := read(self.socket.fileno())):
                return
            self.unread += data

    def _send(self, method: str, route: str, body: object, extra: str) -> tuple[int, dict[bytes, bytes]]:
        if isinstance(body, bytes):
            kind, data = "x-tar", body
        else:
            kind, data = "json", b"" if body is None else _json_of(body).encode(errors="backslashreplace")
        head = f"{method} /v{API}{route} HTTP/1.1\r\nHost: docker\r\n{extra}"
        head += f"Content-Type: application/{kind}\r\nContent-Length: {len(data)}\r\n\r\n"
        with logged(method, route) as call:
            status, headers = self.exchange(head.encode() + data)
            call.result = status
        return status, headers

    def _body(self, headers: dict[bytes, bytes]) -> dict[str, object]:
        text = self.body(headers).decode(errors="replace")
        if not text.startswith(("{", "[")):
            return {"message": text}
        if text.startswith('{"Id":"') and text.count('"') == 4:  # of a new exec, before `json` has loaded
            return {"Id": text.split('"')[3]}
        import json

        reply = json.loads(text)
        return reply if isinstance(reply, dict) else {"items": reply}

    def await_data(self) -> None:
        """Wait for as long as the engine answers pings. A suspended one still accepts connections."""
        path, context = self._engine
        engine = f"at {path}" if path else f"of the context {context}" if context else "at DOCKER_HOST"
        while not _readable([self.socket], SLOW_S):
            with dial(path, context) as ping:
                ping.sendall(b"GET /_ping HTTP/1.0\r\n\r\n")
                if _readable([self.socket, ping], SLOW_S):
                    _silent.pop(engine, None)
                    continue
                if engine not in _silent:
                    _silent[engine] = False
                    os.write(
                        2, os.fsencode(f"The Docker engine {engine} is not answering. Waiting for it...\n")
                    )
                if _silent[engine] or not _readable([self.socket, ping], GIVE_UP_S):
                    _silent[engine] = True
                    raise AiboxError(
                        f"the Docker engine {engine} does not answer",
                        "If it is paused or its machine is asleep, resume it. Otherwise restart it.",
                    )


def _json_of(value: object) -> str:
    """`json` takes 5 ms to import, with `re`. This way, that happens while the engine starts the program."""
    match value:
        case str():
            for char, escape in _ESCAPES.items():
                value = value.replace(char, escape)
            return f'"{value}"'
        case dict():
            return "{" + ",".join(f"{_json_of(key)}:{_json_of(item)}" for key, item in value.items()) + "}"
        case list() | tuple():
            return "[" + ",".join(map(_json_of, value)) + "]"
        case int() | float():
            return str(value).lower()
        case None:
            return "null"
    raise TypeError(f"JSON has no {type(value).__name__}")


def logged(method: str, route: str) -> debug.Timed:
    parts = route.partition("?")[0].split("/")
    path = "/".join(part[:12] if len(part) == 64 and part.isalnum() else part for part in parts)  # short ids
    return debug.Timed(f"engine: {method} {path}")


def read(stream: int) -> bytes:
    try:
        return os.read(stream, BLOCK)
    except OSError:  # a closed terminal, or a peer that left input unread
        return b""


def _readable(sockets: list[socket], seconds: float) -> bool:
    return bool(select(sockets, [], [], seconds)[0])
