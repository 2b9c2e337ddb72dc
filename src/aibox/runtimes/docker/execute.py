"""One `docker exec`: create it, carry its streams, and get its exit code."""

import os
import time
from contextlib import suppress
from select import select
from socket import SHUT_WR
from socket import socket as Socket

from aibox.core import debug, inside
from aibox.core.errors import KILLED, AiboxError, Gone
from aibox.host.terminal import POLL_S, in_foreground, show
from aibox.runtimes.docker.wire import BLOCK, Connection, read
from aibox.runtimes.entry import UNFILTERED, Filters

_NOT_RUN = "Nothing was run. Run the command again."
_COVER_S = 5  # the watcher pauses a sandbox while it renews a mount
_ABANDON_S = 5


class Target:
    """A Docker entrance, taken apart. `sidecars` are the containers that must be running beside it."""

    def __init__(
        self, socket: str, context: str, container: str, user: str, folder: str, *sidecars: str
    ) -> None:
        self.socket, self.context, self.container = socket, context, container
        self.user, self.folder, self.sidecars = user, folder, sidecars

    def connect(self) -> Connection:
        return Connection(self.socket, self.context)

    def program(self, argv: list[str], env: dict[str, str], terminal: tuple[int, int] | None) -> "Exec":
        return Exec(self, argv, env, terminal, wake=True)

    def as_root(self, argv: list[str]) -> "Exec":
        return Exec(Target(self.socket, self.context, self.container, "0", "/"), argv, {})

    def require_sidecars(self) -> list[str]:
        """Returns their names."""
        names = []
        for sidecar in self.sidecars:
            about = _inspect(self.socket, self.context, f"/containers/{sidecar}/json")
            names.append(name := str(about.get("Name")))
            alive = ("running", "paused") if name.endswith(".nested") else ("running",)
            if not isinstance(state := about.get("State"), dict) or state["Status"] not in alive:
                raise Gone("a container that the sandbox relies on has stopped", _NOT_RUN)
        return names

    def ran_out_of_memory(self) -> bool:
        """Whether the kernel has killed a process in it for that, since it started."""
        try:
            state = _inspect(self.socket, self.context, f"/containers/{self.container}/json").get("State")
        except Gone:
            return False
        return isinstance(state, dict) and bool(state.get("OOMKilled"))


class Exec:
    def __init__(
        self,
        target: Target,
        argv: list[str],
        env: dict[str, str],
        terminal: tuple[int, int] | None = None,
        *,
        wake: bool = False,
    ) -> None:
        """`terminal` is its size, if the program is to have one. `wake` starts a stopped container."""
        self._early: list[tuple[bool, bytes]] = []  # output that came with the announcement
        self._target, self._tty = target, terminal is not None
        self._gated = inside.GATE in env
        self._options: dict[str, object] = {"Tty": True, "ConsoleSize": terminal} if terminal else {}
        # Values travel in this request alone: no command line or `docker inspect` shows them.
        request = self._options | {
            "Cmd": argv,
            "Env": [f"{name}={value}" for name, value in env.items()],
            "User": target.user,
            "WorkingDir": target.folder,
            **dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True),
            # The engine holds back Ctrl-P to see if Ctrl-Q follows, unless it has other keys to wait for.
            "DetachKeys": ",".join(["ctrl-^", "ctrl-@", "ctrl-_", "ctrl-]"] * 4),
        }
        try:
            self._control = target.connect()
            if not self._gated:
                target.require_sidecars()
            container = f"/containers/{target.container}"
            status, reply = self._control.ask("POST", f"{container}/exec", request)
            deadline = time.monotonic() + _COVER_S
            while status == 409 and "is paused" in str(reply) and time.monotonic() < deadline:
                time.sleep(0.05)
                status, reply = self._control.ask("POST", f"{container}/exec", request)
            # A nested sidecar would stay in the network of the sandbox's last run.
            if status == 409 and wake and not any(it.endswith(".nested") for it in target.require_sidecars()):
                self._control.ask("POST", f"{container}/start")
                status, reply = self._control.ask("POST", f"{container}/exec", request)
        except OSError as error:
            raise _unreachable(error) from error
        if status != 201:
            raise Gone(f"the sandbox is not running: {reply.get('message')}", _NOT_RUN)
        self._route = f"/exec/{reply['Id']}"

    def start(self) -> None:
        self._stream = self._target.connect()
        status, reply = self._stream.upgrade(f"{self._route}/start", self._options)
        if status not in (101, 200):
            raise Gone(f"the sandbox is not running: {reply.get('message')}", _NOT_RUN)

    def await_announcement(self) -> None:
        """Wait for the NUL that the command prints once it runs, and raise Gone if it never does.

        The engine writes its own errors to the same stdout, with an exit code that a program could have.
        """
        if self._gated:
            with suppress(OSError):  # it has failed, and its output says why
                self._stream.socket.sendall(inside.GO)
        if not self._cut(b"\0"):
            said = b"".join(data for _, data in self._early).decode(errors="replace")
            raise Gone("the sandbox stopped before the program began", _NOT_RUN, log=said)
        if self._gated and self._tty:
            self._cut(inside.GO.replace(b"\n", b"\r\n"))  # its echo
        debug.log("the program has started")

    def abandon(self) -> None:
        """Wait for its end, or a cold launch would take it for a program, and leave the sandbox as it is."""
        with self._stream.socket as stream, self._control.socket, suppress(OSError):
            stream.settimeout(_ABANDON_S)
            stream.sendall(inside.NO_GO)
            while stream.recv(BLOCK):
                pass

    def resize(self, rows: int, columns: int) -> None:
        connection = self._target.connect()
        connection.ask("POST", f"{self._route}/resize?h={rows}&w={columns}")
        connection.socket.close()

    def carry(self, stdin: int | None, stdout: int, stderr: int, filters: Filters = UNFILTERED) -> None:
        """Copy both ways until the program's output ends. BrokenPipeError means that its reader left."""
        socket, outgoing = self._stream.socket, b""
        typed, shown = filters
        socket.setblocking(False)
        try:
            while True:
                pieces, self._early = self._early + self._unpack(), []
                for is_stdout, data in pieces:
                    show(stdout if is_stdout else stderr, data, shown)
                sources, sinks = [socket.fileno()], [socket.fileno()] if outgoing else []
                in_front = stdin is None or in_foreground(stdin)
                sources += [stdin] if stdin is not None and in_front and not outgoing else []
                readable, writable, _ = select(sources, sinks, [], None if in_front else POLL_S)
                if stdin in readable and not in_foreground(stdin):
                    pass  # after Ctrl-Z and `bg`, this is the shell's
                elif stdin in readable and (data := read(stdin)):
                    outgoing = typed(data) if os.isatty(stdin) else data
                elif stdin in readable:
                    stdin = None
                    if not self._tty:  # with a terminal, the engine would take that for the end of it all
                        _end_input(socket)
                if writable:
                    try:
                        outgoing = outgoing[socket.send(outgoing) :]
                    except BlockingIOError:
                        pass
                    except OSError:  # the program is done with its input
                        stdin, outgoing = None, b""
                if socket.fileno() in readable:
                    if not (data := read(socket.fileno())):
                        return
                    self._stream.unread += data
        finally:
            socket.close()

    def wait(self) -> int:
        """The exit code. A program can close its output long before it ends."""
        try:
            return self._exit_code()
        except OSError as error:
            raise AiboxError(
                "the Docker engine went away while the program ran",
                "Its files and conversations are kept. Start the engine, and run the command again.",
            ) from error
        finally:
            self._control.socket.close()

    def _exit_code(self) -> int:
        pause = 0.001
        while True:
            status, reply = self._control.ask("GET", f"{self._route}/json")
            if status != 200:
                return KILLED  # the container stopped or was removed under it
            if not reply["Running"] and isinstance(code := reply["ExitCode"], int):
                return code
            time.sleep(pause)
            pause = min(pause * 2, 0.1)

    def _cut(self, mark: bytes) -> bool:
        """Wait for `mark` in stdout, and take it out. False if the output ends without it."""
        while True:
            self._early += self._unpack()
            if self._tty:
                self._early = [(True, b"".join(data for _, data in self._early))]
            for at, (is_stdout, data) in enumerate(self._early):
                if is_stdout and mark in data:
                    self._early[at] = True, data.replace(mark, b"", 1)
                    return True
            self._stream.await_data()
            if not (data := read(self._stream.socket.fileno())):
                return False
            self._stream.unread += data

    def _unpack(self) -> list[tuple[bool, bytes]]:
        """Take the output that has arrived, and whether each piece is stdout."""
        if not self._tty:
            return self._stream.take_frames()
        data, self._stream.unread = self._stream.unread, b""
        return [(True, data)]


def image_id(_: object, socket: str, context: str, name: str) -> object:
    """A check of the launch cache: the user may have built or pulled their `image` again."""
    return _inspect(socket, context, f"/images/{name}/json").get("Id")


def _inspect(socket: str, context: str, route: str) -> dict[str, object]:
    try:
        connection = Connection(socket, context)
        with connection.socket:
            return connection.ask("GET", route)[1]
    except OSError as error:
        raise _unreachable(error) from error


def _unreachable(error: OSError) -> Gone:
    return Gone(f"cannot reach the Docker engine: {error}", "Start it, and try again.")


def _end_input(stream: Socket) -> None:
    try:
        stream.shutdown(SHUT_WR)
    except OSError:
        return  # macOS refuses once the program has ended, and its output is still to be read
