"""The watcher: one process on the host, for as long as any sandbox of a real folder runs.

usage: watcher FOLDER, with the listening socket as stdin. Each project has a thread, in guard.py.
"""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from aibox.access import tripwire
from aibox.access.guard import Guard, Request
from aibox.host.launch_cache import identity
from aibox.host.locks import Lock

_LINGER_S = 10  # a first launch starts it before the sandbox
_REQUEST_S = 5


def main(place: Path) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # a run on bubblewrap blocks them
    os.chdir("/")
    listener, address = socket.socket(fileno=0), str(place / tripwire.SOCKET)
    listener.settimeout(_LINGER_S)
    own = identity(address)
    with Lock(place / "running"):  # until the one that it replaces has ended
        guards = {str(mark.parent): Guard(mark.parent) for mark in place.glob("*/watched")}
        while True:
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                guards = {folder: guard for folder, guard in guards.items() if guard.is_alive()}
                if not guards or identity(address) != own:
                    break
                continue
            with suppress(OSError, ValueError, EOFError, TypeError):
                connection.settimeout(_REQUEST_S)
                version, verb, folder, detail = marshal.loads(connection.recv(1 << 16))
                # Or the runs of two installations that end together would replace each other's watcher.
                if version != tripwire.VERSION and verb != "end":
                    break
                request = Request(connection, verb, **{"checks" if verb == "check" else "terminal": detail})
                while folder not in guards or not guards[folder].submit(request):
                    guards[folder] = Guard(Path(folder))
        for guard in guards.values():
            guard.pause_for_good()
        os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
