"""Run a program in a pod."""

import os
import time
from collections.abc import Callable

from aibox.core import debug, inside
from aibox.core.errors import KILLED, AiboxError, Gone
from aibox.host.terminal import show, tell
from aibox.runtimes import foreground
from aibox.runtimes.entry import UNFILTERED, Filters, Gate, Streams
from aibox.runtimes.kubernetes.stream import NOT_RUN, Stream
from aibox.runtimes.kubernetes.wire import Api, is_up

CONTAINER = "sandbox"
_LAUNCHER = "lib/aibox/runtimes/kubernetes/inside/launcher.py"  # in the toolbox
_WAS_OUT_OF_MEMORY = "grep -qs '^oom_kill [1-9]' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/*oom*"
_OUT_OF_MEMORY = "the program was killed, and this sandbox has run out of memory. Raise the `memory` setting."
_REPORT_TIMEOUT_S = 5  # for a node to report that a container has ended


def run(
    entrance: tuple[str, ...],
    argv: list[str],
    env: dict[str, str],
    streams: Streams | None,
    started: Callable[[], None],
    filters: Filters,
    gate: Gate,
) -> int:
    target, argv = Target(*entrance), [inside.ENTER, *argv]
    if streams is None:
        if (code := foreground.run(target, argv, env, started, filters, gate)) == KILLED:
            target.explain_kill()
        return code
    command = target.program(argv, env, None)
    command.start()
    command.await_announcement()
    command.carry(*streams)
    return command.wait()


class Target:
    """An entrance, taken apart. Meets `protocol.ExecTarget`."""

    def __init__(self, cluster: str, pod: str, toolbox: str, user: str, folder: str) -> None:
        self.cluster, self.pod, self.toolbox, self.user, self.folder = cluster, pod, toolbox, user, folder

    def program(self, argv: list[str], env: dict[str, str], terminal: tuple[int, int] | None) -> "Exec":
        return Exec(self, argv, env, terminal)

    def as_root(self, argv: list[str]) -> "Exec":
        return Exec(Target(self.cluster, self.pod, self.toolbox, "0:0", "/"), argv, {}, None)

    def explain_kill(self) -> None:
        """The cluster tells of memory only once the container has ended. Until then, its cgroup does."""
        with open(os.devnull, "wb") as nowhere:
            try:
                look = self.as_root(["/bin/sh", "-c", _WAS_OUT_OF_MEMORY])
                look.start()
                look.carry(None, nowhere.fileno(), nowhere.fileno())
                warning = "" if look.wait() else _OUT_OF_MEMORY
            except AiboxError:
                warning = self._why_ended()
        if warning:
            tell(f"warning: {warning}")

    def _why_ended(self) -> str:
        api, deadline = Api.at(self.cluster), time.monotonic() + _REPORT_TIMEOUT_S
        while True:
            status, pod = api.ask("GET", api.route("pods", self.pod))
            if "OOMKilled" in str(pod.get("status")):
                return _OUT_OF_MEMORY
            if status == 404 or (status == 200 and not is_up(pod)):
                return "the sandbox's pod has ended. Its files are kept, and the next run brings it back."
            if time.monotonic() > deadline:
                return ""
            time.sleep(0.3)


class Exec:
    """An exec has no user, folder or variables, and audit logs keep its command. So all goes by stdin."""

    def __init__(
        self, target: Target, argv: list[str], env: dict[str, str], terminal: tuple[int, int] | None
    ) -> None:
        self._target, self._terminal = target, terminal
        settings = [f"{name}={value}" for name, value in env.items()]
        size = "{} {}".format(*terminal) if terminal else ""
        farewell = os.urandom(12).hex()  # the launcher may write this and the exit code, to end each stream
        self._farewell, self._code = farewell.encode(), -1
        fields = os.fsencode("\0".join([target.user, target.folder, size, farewell, *settings, "", *argv]))
        self._request = len(fields).to_bytes(4) + fields
        self._early: list[tuple[bool, bytes]] = []  # output that came with the announcement
        self._announcements = 0

    def start(self) -> None:
        at = self._target
        launcher = [f"{at.toolbox}/libexec/python3", "-I", "-S", f"{at.toolbox}/{_LAUNCHER}"]
        self._stream = Stream(at.cluster, at.pod, CONTAINER, launcher, tty=bool(self._terminal))
        if self._terminal:
            self._await(1)  # or the terminal would echo the request, and act on its keys
        self._stream.send(self._request)  # it leaves only once output is awaited, and so after the gate

    def await_announcement(self) -> None:
        self._await(2)
        debug.log("the program has started")

    def abandon(self) -> None:
        self._stream.close()

    def resize(self, rows: int, columns: int) -> None:
        self._stream.resize(rows, columns)

    def carry(self, stdin: int | None, stdout: int, stderr: int, filters: Filters = UNFILTERED) -> None:
        (typed, shown), streams = filters, 1 if self._terminal else 2
        try:
            self._await(2)
            for pieces in (self._early, self._stream.pieces(stdin, typed)):
                for is_stdout, data in pieces:
                    data, ended, code = data.partition(self._farewell)
                    show(stdout if is_stdout else stderr, data, shown)
                    if ended and code[:3].isdigit() and not (streams := streams - 1):
                        self._code = int(code[:3])
                        return
        finally:
            self._stream.close()

    def wait(self) -> int:
        return self._code if self._code >= 0 else self._stream.exit_code()

    def _await(self, count: int) -> None:
        """The launcher prints a NUL once it listens, and another as the program begins."""
        pieces = self._stream.pieces()
        while self._announcements < count:
            if not (piece := next(pieces, None)):
                self._stream.close()
                said = b"".join(data for _, data in self._early).decode(errors="replace")
                raise Gone("the sandbox stopped before the program began", NOT_RUN, log=said)
            is_stdout, data = piece
            while is_stdout and data.startswith(b"\0") and self._announcements < 2:
                self._announcements, data = self._announcements + 1, data[1:]
            self._early.append((is_stdout, data))
