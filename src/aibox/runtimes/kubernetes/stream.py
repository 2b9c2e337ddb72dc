"""The streams of a process in a pod: Kubernetes' channels, over a WebSocket. On the warm path."""

import json
import os
import ssl
from collections import deque
from collections.abc import Callable, Iterator
from select import select

from aibox.core.errors import KILLED, AiboxError, Gone
from aibox.host.terminal import POLL_S, in_foreground
from aibox.runtimes.kubernetes.wire import Api, Unreachable, quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wsproto.events import Event

NOT_RUN = "Nothing was run. Run the command again."

_STDIN, _STDOUT, _STDERR, _OUTCOME, _RESIZE, _CLOSE = (bytes([number]) for number in (0, 1, 2, 3, 4, 255))
_PING_EVERY_S = 20  # load balancers drop a connection that is silent
_BLOCK = 1 << 17
_BLOCKED = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Stream:
    def __init__(self, folder: str, pod: str, container: str, argv: list[str], *, tty: bool = False) -> None:
        """With no `argv`, it joins the container's first process. Raises Gone if it cannot."""
        query = f"container={container}&stdin=1&stdout=1&{'tty' if tty else 'stderr'}=1"
        query += "".join(f"&command={quoted(word)}" for word in argv)
        try:
            api = Api.at(folder)
            connection, why = api.upgrade(f"{api.route('pods', pod)}/{'exec' if argv else 'attach'}?{query}")
        except Unreachable as error:
            raise Gone(error.message, error.hint) from error
        if not connection:
            raise Gone(f"cannot enter the pod {pod}: {why}", NOT_RUN)
        from wsproto import events  # only now, while the node starts the process
        from wsproto.connection import CLIENT, Connection

        self._socket, self._tty = connection.socket, tty
        self._frames, self._kinds = Connection(CLIENT, None, connection.unread), events
        self._socket.setblocking(False)
        self._queued: deque[Event] = deque()  # a signal's handler may add one at any moment
        self._arrived = deque(self._frames.events())
        self._sending = self._channel = self._outcome = b""
        self._wake: tuple[int, ...] = os.pipe() if tty else ()
        self._ended = False

    def send(self, data: bytes) -> None:
        self._queue(_STDIN + data)

    def end_input(self) -> None:
        self._queue(_CLOSE + _STDIN)

    def resize(self, rows: int, columns: int) -> None:
        self._queue(_RESIZE + json.dumps({"Width": columns, "Height": rows}).encode())
        for pipe in self._wake[1:]:
            os.write(pipe, b".")

    def pieces(
        self, stdin: int | None = None, typed: Callable[[bytes], bytes] = bytes, silence_s: float = 0
    ) -> Iterator[tuple[bool, bytes]]:
        """Its output, and whether each piece is stdout. It ends with that, or after so long a silence."""
        number = self._socket.fileno()
        while True:
            yield from self._unpack()
            if self._ended:
                return
            self._receive()
            self._flush()
            busy = bool(self._sending or self._queued)
            in_front = stdin is None or in_foreground(stdin)
            sources = [number, *self._wake[:1]]
            sources += [stdin] if stdin is not None and in_front and not busy else []
            pause = silence_s or (_PING_EVERY_S if in_front else 5 * POLL_S)  # each ends in a ping
            seconds = 0 if self._arrived or self._ended else pause
            readable, writable, _ = select(sources, [number] if busy else [], [], seconds)
            if seconds and not (readable or writable):
                if silence_s:
                    return
                self._queued.append(self._kinds.Ping())
            if self._wake and self._wake[0] in readable:
                os.read(self._wake[0], 4096)
            if stdin in readable and not in_foreground(stdin):
                continue  # after Ctrl-Z and `bg`, this is the shell's
            if stdin in readable and (data := _read(stdin)):
                self.send(typed(data) if os.isatty(stdin) else data)
            elif stdin in readable:
                stdin = None
                if not self._tty:
                    self.end_input()

    def exit_code(self) -> int:
        if not self._outcome:
            raise AiboxError(
                "the connection to the cluster was lost while the program ran",
                "Its files and conversations are kept. `aibox status` shows whether it still runs.",
            )
        status = json.loads(self._outcome)
        for cause in status.get("details", {}).get("causes", ()):
            if cause.get("reason") == "ExitCode":
                return int(cause["message"])
        return 0 if status.get("status") == "Success" else KILLED

    def close(self) -> None:
        self._socket.close()
        pipes, self._wake = self._wake, ()
        for pipe in pipes:
            os.close(pipe)

    def _queue(self, data: bytes) -> None:
        self._queued.append(self._kinds.BytesMessage(data))

    def _flush(self) -> None:
        try:
            while (self._sending or self._queued) and self._frames.state.name == "OPEN":
                self._sending = self._sending or self._frames.send(self._queued.popleft())
                self._sending = self._sending[self._socket.send(self._sending) :]
        except _BLOCKED:
            return
        except OSError:  # its output may still be there to read
            self._sending = b""
            self._queued.clear()

    def _receive(self) -> None:
        """Take what has arrived. TLS may hold more than `select` shows, so this reads until it would wait."""
        size = 0
        try:
            while size < _BLOCK or (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
                if not (data := self._socket.recv(_BLOCK)):
                    raise ConnectionResetError
                self._frames.receive_data(data)
                size += len(data)
        except _BLOCKED:
            pass
        except OSError:
            self._ended = True
        self._arrived += self._frames.events()

    def _unpack(self) -> Iterator[tuple[bool, bytes]]:
        while self._arrived:
            event = self._arrived.popleft()
            if isinstance(event, self._kinds.CloseConnection):
                self._ended = True
            elif isinstance(event, self._kinds.Ping):
                self._queued.append(event.response())
            elif isinstance(event, self._kinds.BytesMessage):
                # A message may come in parts, and only its first byte names the channel.
                data = self._channel + event.data
                channel, self._channel = data[:1], b"" if event.message_finished else data[:1]
                if channel == _OUTCOME:
                    self._outcome += data[1:]
                elif data[1:] and channel in (_STDOUT, _STDERR):
                    yield channel == _STDOUT, data[1:]


def _read(stream: int) -> bytes:
    try:
        return os.read(stream, _BLOCK)
    except OSError:  # a closed terminal
        return b""
