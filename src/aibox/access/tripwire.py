"""A run's side of the watcher: start it, say when the run begins and ends, and print its notices.

On the warm path, so it imports little. The connection stays open for the run, so a kill ends it too.
"""

import marshal
import os
from contextlib import suppress
from socket import AF_UNIX, socket

from aibox.core.calls import Check
from aibox.core.errors import AiboxError
from aibox.host.launch_cache import stamp
from aibox.host.locks import Lock
from aibox.host.self_command import PYTHON
from aibox.host.terminal import tell
from aibox.runtimes.entry import Run

# A watcher of another installation makes way. `git pull` in a clone may change setup.py alone.
VERSION = stamp(__file__), stamp(f"{os.path.dirname(__file__)}/setup.py")
SOCKET, LOG = "socket", "log"  # beside the projects' folders

_MAX_ADDRESS = 103  # on macOS
_TIMEOUT_S = 300  # the first request walks the whole project
_KEPT_VARIABLES = ("PATH", "HOME", "LANG", "LC_", "TMPDIR", "XDG_", "DOCKER_", "GIT_CONFIG", "PYTHONPATH")


class Tripwire:
    """A companion. `folder` is the project's own in aibox's state."""

    def __init__(self, run: Run, folder: str) -> None:
        self._folder, self._ended = folder, False
        run.on_end.append(self._end)  # so the watcher looks while the other companions do

    def __enter__(self) -> None:
        self._connection, (refusal, notice) = _request("begin", self._folder)
        if notice:
            tell(notice)
        if refusal:
            self._connection.close()
            raise AiboxError(refusal, "Nothing was run. Run `aibox stop`, then try again.")

    def _end(self) -> None:
        if not self._ended:
            _send(self._connection, "end", self._folder)
        self._ended = True

    def __exit__(self, *_: object) -> None:
        try:
            self._end()
            reply = _receive(self._connection)
            self._connection.close()
            if not reply:  # it was killed, or made way for a newer one
                connection, reply = _request("end", self._folder)
                connection.close()
            for text in filter(None, reply):
                tell(text)
        except (AiboxError, OSError) as error:  # the program's exit code matters more
            tell(f"warning: {error}")


def is_current(_: object, folder: str, checks: tuple[Check, ...] = ()) -> bool:
    """A check of the launch cache: whether the sandbox has a shadow of each file that should have one.

    The watcher makes `checks` too, since it has their imports loaded.
    """
    connection, (refusal, _) = _request("check", folder, checks)
    connection.close()
    return not refusal


def note_stop(folder: str) -> None:
    """Have the watcher judge what programs left behind, so that from now on each change is the user's."""
    if os.path.exists(f"{folder}/watched"):
        connection, (_, notice) = _request("end", folder)
        connection.close()
        if notice:
            tell(notice)


def catch_up(folder: str) -> None:
    """After a watcher was killed, have a new one judge while the sandbox's last stop is still on record."""
    if os.path.exists(f"{folder}/watched") and (free := Lock(f"{folder}/../running")).acquire(wait=False):
        free.release()
        note_stop(folder)


def start(folder: str) -> None:
    """Have the watcher load while the sandbox starts."""
    _connect(os.path.dirname(folder)).close()


def _request(verb: str, folder: str, checks: tuple[Check, ...] = ()) -> tuple[socket, tuple[str, str]]:
    place = os.path.dirname(folder)
    for _ in range(3):
        try:
            connection = _connect(place)
        except OSError as error:
            raise AiboxError(f"cannot start the watcher: {error}", "Nothing was run.") from error
        _send(connection, verb, folder, checks)
        if reply := _receive(connection):
            return connection, reply
        connection.close()
    raise AiboxError("the watcher of the project's hooks does not answer", f"Its log is {place}/{LOG}.")


def _send(connection: socket, verb: str, folder: str, checks: tuple[Check, ...] = ()) -> None:
    terminal = ""
    with suppress(OSError):  # it was closed
        terminal = os.ttyname(2) if os.isatty(2) else ""
    with suppress(OSError):  # the watcher has gone, and `_receive` finds that out
        connection.settimeout(_TIMEOUT_S)
        connection.sendall(marshal.dumps((VERSION, verb, folder, checks if verb == "check" else terminal)))  # type: ignore[arg-type]


def _receive(connection: socket) -> tuple[str, str] | None:
    """The reply is a refusal and a notice. Either may be empty."""
    try:
        data = b""
        while not data.endswith(b"\0\0"):
            if not (more := connection.recv(1 << 16)):
                return None
            data += more
    except OSError:
        return None
    refusal, _, notice = data[:-2].decode().partition("\1")
    return refusal, notice


def _connect(place: str) -> socket:
    os.makedirs(place, mode=0o700, exist_ok=True)
    if len(os.fsencode(address := f"{place}/{SOCKET}")) <= _MAX_ADDRESS:
        return _connect_at(place, address)
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir="/tmp") as short:  # by a link, since macOS has no /proc/self/fd
        os.symlink(place, f"{short}/to")
        return _connect_at(place, f"{short}/to/{SOCKET}")


def _connect_at(place: str, address: str) -> socket:
    if (connection := socket(AF_UNIX)).connect_ex(address):
        connection.close()
        with Lock(f"{place}/starting"):
            if (connection := socket(AF_UNIX)).connect_ex(address):
                connection.close()
                _spawn(place, address)
                (connection := socket(AF_UNIX)).connect(address)
    return connection


def _spawn(place: str, address: str) -> None:
    """It inherits the listening socket, so requests can queue while it loads."""
    from subprocess import Popen  # conda's `posix_spawn` cannot start a session

    if os.path.lexists(address):
        os.unlink(address)
    listener = socket(AF_UNIX)
    try:
        listener.bind(address)
        listener.listen(128)
        env = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_VARIABLES)}
        argv = [*PYTHON, "aibox.access.watcher", place]
        with open(os.open(f"{place}/{LOG}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as log:
            watcher = Popen(
                argv, env=env, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True
            )
        with open(f"{place}/pid", "w") as file:
            file.write(str(watcher.pid))
    finally:
        listener.close()
