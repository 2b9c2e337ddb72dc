"""Copy between two sockets until they are done. Every sandbox's relay holds this, so it imports little."""

from select import POLLERR, POLLHUP, POLLIN, POLLOUT, poll
from socket import SHUT_WR, socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_BLOCK = 1 << 17


class Flow:
    """One direction. `first` goes ahead of what is read, and `change` gets each piece, then an empty one."""

    def __init__(
        self,
        source: socket,
        sink: socket,
        first: bytes = b"",
        change: "Callable[[bytes], bytes] | None" = None,
    ) -> None:
        self.source, self.sink, self._change = source, sink, change
        self.waiting = memoryview(change(first) if change and first else first)
        self.open, self.moved = True, 0
        self._buffer = memoryview(bytearray(_BLOCK))

    def step(self) -> None:
        if not self.waiting:
            self.waiting = self._buffer[: self.source.recv_into(self._buffer)]
            self.open = bool(self.waiting)
            if self._change:
                self.waiting = memoryview(self._change(bytes(self.waiting)))
        if self.waiting:
            self.moved += (sent := self.sink.send(self.waiting))
            self.waiting = self.waiting[sent:]
        if not (self.open or self.waiting):
            if type(self.sink) is not socket:
                raise ConnectionAbortedError  # TLS cannot close one direction alone
            self.sink.shutdown(SHUT_WR)


def pump(*flows: Flow, not_ready: tuple[type[OSError], ...] = ()) -> None:
    """In one thread, since two may not share a TLS socket. `not_ready` are that socket's ways to say so."""
    for flow in flows:
        flow.source.setblocking(False)
    blocked: tuple[type[OSError], ...] = (BlockingIOError, *not_ready)
    try:
        while live := [flow for flow in flows if flow.open or flow.waiting]:
            stuck = 0
            for flow in live:
                try:
                    flow.step()
                except blocked:
                    stuck += 1
            if stuck == len(live) and not _wait(flows):
                return
    except OSError:
        return  # one side has gone


def _wait(flows: tuple[Flow, ...]) -> bool:
    """False once a side that has nothing more to say has hung up."""
    finished = {flow.source.fileno(): 0 for flow in flows if not (flow.open or flow.waiting)}
    wanted, poller = dict(finished), poll()
    for flow in flows:
        if flow.open or flow.waiting:
            side, event = (flow.sink, POLLOUT) if flow.waiting else (flow.source, POLLIN)
            wanted[side.fileno()] = wanted.get(side.fileno(), 0) | event
    for number, events in wanted.items():
        poller.register(number, events)
    return not any(number in finished and events & (POLLHUP | POLLERR) for number, events in poller.poll())


def receive_exactly(connection: socket, count: int) -> bytes:
    data = b""
    while len(data) < count:
        if not (more := connection.recv(count - len(data))):
            raise ConnectionResetError
        data += more
    return data
