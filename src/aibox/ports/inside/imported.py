"""Listen on the sandbox's loopback for ports of the host, which is at the other end of stdin and stdout.

usage: aibox-guest ports.imported PORT...

The first line of output is empty once all of them listen, or else a port and why it cannot.
"""

import errno
import signal
import socket
import time
from threading import Thread

from aibox.core.inside import OWN_BACKLOG
from aibox.core.sockets import listen_on_loopback
from aibox.ports.inside.multiplex import Multiplexer

_HANDOVER_S = 2  # the last holder of a port may be just ending


def main(args: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # on bubblewrap it inherits the host's blocked TERM
    listeners = []
    for port in map(int, args):
        try:
            listeners += _listen(port)
        except OSError as error:
            print(port, errno.errorcode.get(error.errno or 0))
            return 1
    print(flush=True)
    with open(0, "rb") as frames, open(1, "wb") as output:
        multiplexer = Multiplexer(output)
        for listener in listeners:
            Thread(target=_accept, args=(listener, multiplexer), daemon=True).start()
        multiplexer.serve(frames, lambda _: None)
    return 0


def _listen(port: int) -> list[socket.socket]:
    deadline = time.monotonic() + _HANDOVER_S
    while True:
        try:
            return listen_on_loopback(port, OWN_BACKLOG)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise
        time.sleep(0.05)


def _accept(listener: socket.socket, multiplexer: Multiplexer) -> None:
    while True:
        try:
            multiplexer.open(listener.accept()[0], listener.getsockname()[1])
        except (OSError, RuntimeError):  # out of files or threads, for now
            time.sleep(0.1)
